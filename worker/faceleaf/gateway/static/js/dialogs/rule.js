// Adding, changing and removing an alert rule.

import { ApiError } from "../api.js";
import { el, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { checkboxes, field, group, requiredInput, select, textInput } from "../parts/forms.js";
import { listFinder, suggestingField } from "../parts/suggestions.js";
import { toast } from "../parts/toast.js";
import { dayName, daysIn, WEEKDAYS } from "../weekdays.js";
import { spellList } from "./confirm.js";

const KINDS = [
  ["list", "Alerts for people on a list"],
  ["strangers", "Alerts for strangers"],
  ["silent", "Keeps a list silent"],
];
const MOST_CHOICES = 60;

/** `site` has the gallery's `rules`, `lists` and `cameras`. Without `old`, it adds a rule. */
export function editRule(view, site, old) {
  const rule = old ?? { watchlist: "", unknown_to: [], cameras: [] };
  const name = requiredInput({ value: rule.name, readonly: Boolean(old), placeholder: "Such as Back door at night" });
  const kind = select(KINDS, (rule.silent && "silent") || (rule.watchlist === null ? "strangers" : "list"));
  const list = requiredInput({ value: rule.watchlist });
  const known = nameChoice(
    "A stranger is anyone who is not on",
    site.lists.map((each) => each.name),
    rule.unknown_to,
  );
  const [where, when, match] = [cameraChoice(site, rule), timeChoice(rule), matchChoice(view.gallery, rule)];

  const parts = [
    [["list", "silent"], el("fieldset", suggestingField("Watchlist", list, listFinder(view)))],
    [["strangers"], known.element],
    [["list", "strangers"], el("fieldset.stack", where.element, when.element, match.element)],
  ];
  function showParts() {
    for (const [kinds, part] of parts) part.hidden = part.disabled = !kinds.includes(kind.value);
    match.allowRate(kind.value === "list");
  }
  kind.addEventListener("change", showParts);
  showParts();

  async function whom() {
    if (kind.value === "strangers") {
      if (!known.read().length)
        refuse("Tick the lists of the people who belong here. If there is none, make one first.");
      return { unknown_to: known.read() };
    }
    const watchlist = await spellList(view, list.value.trim());
    return watchlist && { watchlist };
  }

  return ask({
    title: old ? ["Change ", quoted(old.name)] : "Add a rule",
    body: [field("Name", name), field("What it does", kind), parts.map(([, part]) => part)],
    agree: "Save the rule",
    async action() {
      const given = old?.name ?? name.value.trim().normalize();
      if (!old && site.rules.some((each) => each.name === given)) refuse("Another rule has this name.");
      const details = kind.value === "silent" ? { silent: true } : { ...where.read(), ...when.read(), ...match.read() };
      const people = await whom();
      if (!people) return false;
      const { warnings } = await view.api.post("/rules", { name: given, ...people, ...details });
      const note = warnings.length > 0 && ` But ${warnings.join(", and ")}.`;
      toast(["The rule ", quoted(given), " is saved.", note], { style: note ? "urgent" : "plain" });
    },
  });
}

export function removeRule(view, site, { name, watchlist }) {
  const isLast = watchlist !== null && site.rules.filter((rule) => rule.watchlist === watchlist).length === 1;
  return ask({
    title: ["Remove the rule ", quoted(name), "?"],
    body: el(
      "p",
      isLast
        ? ["Everyone on ", quoted(watchlist), " then raises alerts at every camera and hour."]
        : "It raises no more alerts.",
    ),
    agree: "Remove",
    dangerous: true,
    action: () => view.api.post("/rules/remove", { name }),
  });
}

function refuse(message) {
  throw new ApiError(400, "rule", message);
}

function nameChoice(legend, names, ticked) {
  const offered = [...new Set([...names.slice(0, MOST_CHOICES), ...ticked])];
  return checkboxes(
    legend,
    offered.map((name) => [name, quoted(name)]),
    ticked,
  );
}

function cameraChoice({ cameras }, rule) {
  const listed = nameChoice(
    "Only at these cameras (none for all)",
    cameras.map(({ camera }) => camera),
    rule.cameras,
  );
  const other = textInput({ placeholder: "Another camera, or several such as back-*", "aria-label": "Another camera" });
  listed.element.append(other);
  return { element: listed.element, read: () => ({ cameras: [...listed.read(), other.value.trim()].filter(Boolean) }) };
}

function timeChoice(rule) {
  const clock = (text) => text?.replace("24:00", "00:00").padStart("00:00".length, "0");
  const [start, end] = rule.hours?.split("-").map(clock) ?? [];
  const [from, to] = [start, end].map((value) => el("input", { type: "time", value }));
  const days = checkboxes(
    "On these days",
    WEEKDAYS.map((day) => [day, dayName(day)]),
    daysIn(rule.days),
  );
  const timezone = rule.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone;
  function read() {
    if (!days.read().length) refuse("Tick at least one day.");
    if (!from.value !== !to.value) refuse("Give both times, or neither for the whole day.");
    const hours = from.value ? `${from.value}-${to.value === "00:00" ? "24:00" : to.value}` : null;
    const some = days.read().length < WEEKDAYS.length ? days.read().join() : null;
    return { hours, days: some, timezone: hours || some ? timezone : null };
  }
  const hours = group(
    `Only between these hours (${timezone} time)`,
    el("div.two", field("From", from), field("To", to)),
  );
  return { element: [hours, days.element], read };
}

function matchChoice(gallery, rule) {
  const isCosine = gallery.metric === "cosine";
  const shown = (distance) => Number((isCosine ? 1 - distance : distance).toPrecision(10));
  const number = (value, attributes) => el("input", { type: "number", step: "any", value, ...attributes });
  const hasOwnLimit = typeof rule.max_distance === "number";
  const ways = [
    ["usual", "By the gallery's usual limit"],
    ["limit", "By a limit of its own"],
    ["rate", "By how often a false alert is acceptable"],
  ];
  const way = select(ways, (rule.false_alert_rate && "rate") || (hasOwnLimit ? "limit" : "usual"));
  const limit = number(shown(rule.max_distance ?? gallery.max_distance), {
    required: true,
    min: 0,
    max: isCosine && 1,
  });
  const oneIn = number(Math.round(1 / (rule.false_alert_rate ?? 0.001)), { required: true, min: 10, max: 1e6 });
  const minutes = number(typeof rule.cooldown === "number" && rule.cooldown / 60, { min: 0, placeholder: "As usual" });
  const fields = {
    limit: field(isCosine ? "Least similarity" : "Greatest distance", limit),
    rate: field("One false alert in this many passers-by", oneIn),
  };
  function showField() {
    for (const [name, each] of Object.entries(fields)) each.hidden = each.control.disabled = name !== way.value;
  }
  way.addEventListener("change", showField);
  return {
    element: el(
      "details",
      { open: way.value !== "usual" || minutes.value !== "" },
      el("summary", "Matching and repeats"),
      el(
        "div.stack",
        field("Match", way),
        fields.limit,
        fields.rate,
        field("Minutes before an alert repeats", minutes),
      ),
    ),
    allowRate(isAllowed) {
      way.querySelector("[value=rate]").disabled = !isAllowed;
      if (!isAllowed && way.value === "rate") way.value = "usual";
      showField();
    },
    read: () => ({
      [isCosine ? "min_similarity" : "max_distance"]: way.value === "limit" ? limit.valueAsNumber : null,
      false_alert_rate: way.value === "rate" ? 1 / oneIn.valueAsNumber : null,
      cooldown: minutes.value ? 60 * minutes.valueAsNumber : null,
    }),
  };
}
