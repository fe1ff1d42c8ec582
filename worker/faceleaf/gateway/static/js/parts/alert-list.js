// A page of alerts that keeps itself current, and can be worked through by keyboard.

import { el } from "../dom.js";
import { paced, pause } from "../pacing.js";
import { alertCard, alertTime, cardKey } from "./alert-card.js";
import { PagedList } from "./paged-list.js";
import { toast } from "./toast.js";

const PAGE = 20;
const LOOKED_AHEAD = 8; // alerts beyond a page, for any that belong on its cards
const REFRESH_PAUSE_MS = 1000;
const LINGER_MS = 30_000; // a handled card stays in the inbox for so long, to show who handled it and to allow Undo
const POINTER_REST_MS = 600;
const LONGEST_HOLD_MS = 3000;

/** `wanted` are the filters of GET /alerts. `onDrawn(page)` gets the cards' alerts as `items`, and the `total`. */
export function alertList(view, wanted, { whenEmpty, onDrawn }) {
  const { feed, signal } = view;
  const rows = el("ul.cards.alerts");
  let shown = { cursor: null, alerts: [] };
  let leftAt = new Map(); // by id, when each lingering alert left the page
  let lingerTimer;

  async function read(cursor) {
    await feed.started;
    const [unfiled, askedAt] = [cursor ? [] : [...feed.unfiled.values()], performance.now()];
    const before = shown.cursor === cursor ? shown.alerts : [];
    const page = await readPage(view, wanted, cursor).catch((error) => {
      if (!error.mayPass) throw error;
      return { alerts: before, error }; // live alerts must show even while the history cannot be read
    });
    const live = page.error || page.lag ? unfiled.filter((alert) => fits(alert, wanted)).slice(-PAGE) : [];
    const listed = distinct([...page.alerts, ...live]).sort(newestFirst);
    const alerts = page.error ? listed.slice(0, PAGE) : [...listed, ...(await lingering(before, listed))];
    shown = { cursor, alerts: alerts.map((alert) => judged(alert, askedAt)).sort(inOrderOf(before)) };
    return { ...page, items: onCards(shown.alerts), size: page.alerts.length };
  }

  /** Those that have just left the page by being handled, with their verdicts. */
  async function lingering(before, listed) {
    const gone = wanted.verdict ? before.filter((alert) => !listed.some(hasIdOf(alert))) : [];
    leftAt = new Map(gone.map(({ alert_id }) => [alert_id, leftAt.get(alert_id) ?? performance.now()]));
    const recent = gone.filter(({ alert_id }) => performance.now() - leftAt.get(alert_id) < LINGER_MS);
    if (!recent.length) return [];
    const period = { since: alertTime(recent.at(-1)), until: alertTime(recent[0]) };
    const { alerts } = await view.api.get("/alerts", { ...wanted, ...period, verdict: null, limit: 5 * PAGE });
    clearTimeout(lingerTimer);
    lingerTimer = setTimeout(refresh, LINGER_MS / 3);
    return alerts.filter((alert) => alert.verdict && recent.some(hasIdOf(alert))).slice(0, PAGE);
  }

  /** A verdict that was heard of after the page was asked for is newer than the page's. */
  function judged(alert, askedAt) {
    const heard = feed.verdicts.get(alert.alert_id);
    return heard?.heardAt > askedAt ? { ...alert, verdict: heard.verdict } : alert;
  }

  const list = new PagedList({
    place: view.place,
    rows,
    read,
    keyOf: ([alert]) => cardKey(alert),
    row: (alerts) => alertCard(view, alerts),
    update: (card, alerts) => card.update(alerts),
    whenEmpty,
    onDrawn,
  });
  const pointerRests = watchPointer(rows);
  const refresh = paced(() => pointerRests().then(() => signal.aborted || list.refresh()), REFRESH_PAUSE_MS, signal);
  feed.addEventListener("outdated", refresh, { signal });
  addEventListener("keydown", (event) => onKey(event, rows), { signal });
  return list;
}

/** A page is made longer where its end would part the alerts of one card. */
async function readPage(view, wanted, cursor) {
  const read = (cursor, limit) => view.api.get("/alerts", { ...wanted, cursor, limit });
  const page = await read(cursor, PAGE);
  if (!page.cursor) return page;
  const keys = new Set(page.alerts.map(cardKey));
  const parted = 1 + (await read(page.cursor, LOOKED_AHEAD)).alerts.findLastIndex((alert) => keys.has(cardKey(alert)));
  return parted ? read(cursor, PAGE + parted) : page;
}

function hasIdOf({ alert_id }) {
  return (other) => other.alert_id === alert_id;
}

function distinct(alerts) {
  return alerts.filter((alert, place) => alerts.findIndex(hasIdOf(alert)) === place);
}

function newestFirst(one, other) {
  return alertTime(other) - alertTime(one);
}

/** Newest first, and alerts of the same moment as they stood before, so that no card jumps. */
function inOrderOf(before) {
  return (one, other) => newestFirst(one, other) || before.findIndex(hasIdOf(one)) - before.findIndex(hasIdOf(other));
}

function onCards(alerts) {
  const cards = new Map();
  for (const alert of alerts) cards.set(cardKey(alert), [...(cards.get(cardKey(alert)) ?? []), alert]);
  return [...cards.values()];
}

function fits(alert, { since, until, verdict, ...names }) {
  const { match, sighting, rule } = alert;
  const actual = { person: match?.person, watchlist: match?.tags?.watchlist, camera: sighting.camera, rule };
  const isInPeriod = alertTime(alert) >= (since ?? 0) && alertTime(alert) <= (until ?? Infinity);
  const hasNames = Object.entries(names).every(([name, value]) => !value || value.normalize() === actual[name]);
  return isInPeriod && hasNames && (!verdict || verdict === "none");
}

/** A card that moved just as someone aimed at its button would get another's verdict, so changes wait a moment. */
function watchPointer(rows) {
  let movedAt = -Infinity;
  rows.addEventListener("pointermove", () => (movedAt = performance.now()));
  return async () => {
    const latest = performance.now() + LONGEST_HOLD_MS;
    while (performance.now() < Math.min(movedAt + POINTER_REST_MS, latest)) await pause(POINTER_REST_MS / 4);
  };
}

/** J and K choose a card. A letter then presses the button that has it, on that card or in its enlarged view. */
function onKey(event, rows) {
  const isTyping = event.target.closest("input:not([type=checkbox]), select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !/^[a-z]$/i.test(event.key)) return;
  const [key, chosen] = [event.key.toUpperCase(), event.target.closest(".alert, dialog")];
  const shortcut = `[aria-keyshortcuts="${key}"]`;
  if (key === "J" || key === "K") {
    if (chosen?.matches("dialog")) return;
    const next = chosen ? (key === "J" ? chosen.nextSibling : chosen.previousSibling) : rows.firstChild;
    next?.focus({ preventScroll: true });
    next?.scrollIntoView({ block: "nearest" });
  } else if (!event.repeat) {
    // A new alert may have just taken the top place, so a letter never chooses a card by itself.
    if (!chosen && rows.querySelector(shortcut)) toast("Press J to choose an alert first.");
    const control = chosen?.querySelector(shortcut);
    if (control) event.preventDefault();
    control?.click();
  }
}
