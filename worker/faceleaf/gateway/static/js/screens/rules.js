// Who raises an alert, where and when.

import { editRule, removeRule } from "../dialogs/rule.js";
import { button, el, joined, link, named, quoted } from "../dom.js";
import { isBlind } from "../health-checks.js";
import { facts, heading } from "../parts/labels.js";
import { empty } from "../parts/states.js";
import { daysInWords } from "../weekdays.js";
import { count, duration, matchRule } from "../words.js";

const LISTS_NAMED = 20;

export async function rulesScreen(view) {
  const [{ rules }, lists, { cameras }] = await Promise.all([
    view.api.get("/rules"),
    view.api.lists(),
    view.api.get("/cameras"),
  ]);
  const site = { rules, lists, cameras };
  const withoutRule = lists.filter(({ name }) => !rules.some((rule) => rule.watchlist === name));
  const names = withoutRule.slice(0, LISTS_NAMED).map(({ name }) => el("span.tag", quoted(name)));
  return [
    heading(
      "Rules",
      "Who raises an alert, where and when. A list with rules alerts only by them.",
      view.can("manage") &&
        button(
          "Add a rule…",
          thenReload(view, () => editRule(view, site)),
          "primary",
        ),
    ),
    rules.length
      ? el(
          "ul.cards",
          rules.map((rule) => ruleCard(view, site, rule)),
        )
      : empty("No rules", "A rule can keep a list to certain cameras or hours, silence it, or alert on strangers."),
    withoutRule.length > 0 &&
      el(
        "div.card.stack",
        el("div", el("h2", "Lists without a rule"), el("p.muted", "These raise alerts at every camera and hour.")),
        el("div.title-row", names, withoutRule.length > LISTS_NAMED && `and ${withoutRule.length - LISTS_NAMED} more`),
      ),
  ];
}

function thenReload(view, change) {
  return async () => {
    if (!(await change())) return;
    view.health.check();
    view.reload();
  };
}

function ruleCard(view, site, rule) {
  const { name, silent, alerts, wrong_share } = rule;
  const isListEmpty = rule.watchlist !== null && !site.lists.some((list) => list.name === rule.watchlist);
  const doubt =
    (isListEmpty && "Nobody is on this list, so the rule does nothing for now.") ||
    (isBlind(rule, site.cameras) && "None of its cameras is working.");
  const states = { active: ["ok", "On"], learning: ["warn", "Learning"], silent: ["off", "Silent"] };
  const [style, state] = states[rule.state];
  const action = (label, change) => named(button(`${label}…`, thenReload(view, change), "quiet"), `${label} ${name}`);
  return el(
    "li.card.stack.rule",
    el(
      "div.heading",
      el("div", el("div.title-row", el("h2", quoted(name)), el(`span.tag.${style}`, state)), el("p", purpose(rule))),
      el(
        "div.buttons",
        alerts > 0 &&
          named(link("Alerts", view.link("alerts", { show: "all", rule: name }), "quiet"), `Alerts of ${name}`),
        view.can("manage") && action("Change", () => editRule(view, site, rule)),
        view.can("manage") && action("Remove", () => removeRule(view, site, rule)),
      ),
    ),
    doubt && el("p.nearer", doubt),
    !silent &&
      facts([
        ["Where", rule.cameras.length ? joined(rule.cameras.map(quoted)) : "Every camera"],
        ["When", hoursOf(rule)],
        ["Matching", strictness(view.gallery, rule)],
        ["Repeats", rule.cooldown !== null && (rule.cooldown ? `After ${duration(rule.cooldown)}` : "Every time")],
        [
          "So far",
          [count(alerts, "alert"), wrong_share > 0 && `, ${Math.ceil(100 * wrong_share)}% of them marked as false`],
        ],
      ]),
  );
}

function purpose({ watchlist, unknown_to, silent }) {
  const strong = (name) => el("strong", quoted(name));
  if (watchlist === null) return ["Alerts for anyone who is not on ", joined(unknown_to.map(strong), " or "), "."];
  return [silent ? "No alerts for people on " : "Alerts for people on ", strong(watchlist), "."];
}

function hoursOf({ days, hours, timezone }) {
  if (!days && !hours) return "Always";
  return `${daysInWords(days)}, ${hours?.replace("-", " to ") ?? "all day"} (${timezone} time)`;
}

function strictness(gallery, { false_alert_rate, state, threshold, faces_learnt }) {
  if (!false_alert_rate) return matchRule({ ...gallery, max_distance: threshold });
  const aim = `Aims at one false alert in ${Math.round(1 / false_alert_rate).toLocaleString()} passers-by.`;
  if (state !== "learning") return aim;
  return `${aim} It is still learning (${count(faces_learnt, "face")} so far), and uses the usual limit meanwhile.`;
}
