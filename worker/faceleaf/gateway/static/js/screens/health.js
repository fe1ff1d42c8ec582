// Could an alert arrive? The answer first, then each thing that it depends on, and last the figures for engineers.

import { el, fill, link, named, quoted } from "../dom.js";
import { facts, heading, levelMark } from "../parts/labels.js";
import { failure, forEngineers, loading, notice } from "../parts/states.js";
import { table, tableRow } from "../parts/table.js";
import { ago, duration, sentence } from "../words.js";

const WORKER_HEADINGS = ["Worker", "Role", "State", "Index"];
const NOT_CONNECTED = {
  title: "This screen",
  level: "fail",
  blocks: true,
  text: "It has lost its connection, and is trying again.",
};

export function healthScreen(view) {
  const { health, feed, signal } = view;
  const [answer, about, technical] = [el("div.stack", loading()), el("div"), el("div.stack")];
  const details = forEngineers(technical);
  let drawn;

  function draw() {
    const { status, error } = health;
    details.hidden = !status;
    if (!status && !error) return;
    const checks = feed.state === "lost" ? [NOT_CONNECTED, ...health.checks] : health.checks;
    const gist = JSON.stringify([checks, health.level, error?.message]);
    if (gist !== drawn) fill(answer, error ? cannotTell(error) : verdict(view, checks));
    drawn = gist;
    fill(about, status && aboutGallery(status));
    fill(technical, status && figures(status));
  }

  for (const source of [health, feed]) source.addEventListener("change", draw, { signal });
  details.hidden = true;
  health.check();
  return [
    heading("Health", "Whether an alert would reach you. This page keeps itself up to date."),
    answer,
    about,
    details,
  ];
}

function cannotTell(error) {
  return [notice("fail", el("h2", "Faceleaf cannot tell whether alerts can arrive")), failure(error)];
}

function verdict(view, checks) {
  const isBlocked = checks.some((check) => check.blocks);
  const level = isBlocked ? "fail" : view.health.level;
  const headline =
    (isBlocked && "No alert can arrive") ||
    (level === "fail" && "Something is not working") ||
    (checks.some((check) => check.isUnsure) && "Faceleaf cannot tell whether alerts can arrive") ||
    (level === "warn" ? "Alerts can arrive, but something needs attention" : "Everything is working");
  const mayOpen = (screen) => screen && (screen !== "watchlists" || view.can("manage"));
  const row = ({ title, level, blocks, text, screen }) =>
    el(
      "li.beside",
      levelMark(blocks ? "fail" : level),
      el("div.grow", el("h3", quoted(title)), el("p.muted", quoted(text))),
      mayOpen(screen) && named(link("Open", view.link(screen), "quiet"), `Open ${screen}`),
    );
  return [notice(level, el("h2", { role: "status" }, headline)), el("ul.card.checks", checks.map(row))];
}

function aboutGallery({ faces, last_export_at, settings }) {
  const { thumbnails, unnamed_lifetime, alert_cooldown } = settings;
  return el(
    "div.card.stack",
    el("h2", "This gallery"),
    facts([
      ["Stored faces", faces.toLocaleString()],
      ["Pictures", thumbnails ? "Kept" : "Not kept"],
      ["Unknown faces", unnamed_lifetime ? `Kept for ${duration(unnamed_lifetime)}` : "Kept until deleted"],
      [
        "Repeat alerts",
        alert_cooldown ? `After ${duration(alert_cooldown)}, for one person at one camera` : "Every time",
      ],
      ["Last backup", last_export_at ? ago(1000 * last_export_at) : "Never"],
    ]),
  );
}

function figures({ problems, workers, lag, rebuilding, settings }) {
  return [
    problems.length > 0 &&
      el(
        "ul.bullets",
        problems.map(({ text }) => el("li", sentence(text))),
      ),
    facts([
      ["Workers ready", `${workers.filter((worker) => worker.ready).length} of ${workers.length}`],
      ["Events waiting", lag.toLocaleString()],
      ["Face model", settings.model && quoted(settings.model)],
      ["Search index", rebuilding && "Being rebuilt; searches go on"],
    ]),
    workers.length > 0 && table(WORKER_HEADINGS, el("tbody", workers.map(workerRow))),
  ];
}

function workerRow({ name, role, ready, doing, recall }) {
  const state = ready ? "Ready" : ["Not ready", doing && `: ${doing}`];
  const found =
    typeof recall === "number" ? `Finds ${(100 * recall).toFixed(1)}% of what a full search does` : "Not measured yet";
  return tableRow(WORKER_HEADINGS, [quoted(name), role, state, found]);
}
