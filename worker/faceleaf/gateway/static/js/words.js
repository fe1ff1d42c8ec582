// Numbers, times and errors in plain words.

import { el } from "./dom.js";

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
const DAY_AND_CLOCK = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const RELATIVE = new Intl.RelativeTimeFormat("en");
const UNITS = [
  ["day", 86_400_000],
  ["hour", 3_600_000],
  ["minute", 60_000],
];
const TICK_MS = 20_000;

const ERRORS = {
  unreachable: "Faceleaf cannot be reached. Check your connection.",
  unauthorized: "You are not signed in.",
  forbidden: "Your key does not allow this.",
  no_gallery: "This gallery does not exist any more.",
  rate_limited: "Too many requests. Wait a moment, then try again.",
  too_large: "That is too large.",
  timeout: "No answer came in time. The search service may be stopped.",
  stale: "Faceleaf is catching up. Try again in a moment.",
  overloaded: "Faceleaf is busy. Try again in a moment.",
  unavailable: "Part of Faceleaf is not working. Tell whoever looks after it.",
  setup: "Faceleaf is not set up for this. Tell whoever looks after it.",
  proxy: "Something between this screen and Faceleaf refused. Reload the page, or tell whoever looks after it.",
  not_found: "That is no longer there.",
  internal: "Something went wrong in Faceleaf.",
};
const REFUSED = "Faceleaf could not accept that. Check what you entered.";

/** A plain sentence, and then the gateway's own words for an engineer, if they say more. */
export function explain(error) {
  const whole = sentence(error.message);
  const plain = ERRORS[error.code] ?? (error.code ? sentence(plainPart(error.message)) || REFUSED : ERRORS.internal);
  return [plain, plain === whole ? "" : whole];
}

/** The gateway's message up to the first clause that names a command or a field, which it sets in backticks. */
export function plainPart(message) {
  const clauses = message.split("; ");
  const end = clauses.findIndex((clause) => clause.includes("`"));
  return clauses.slice(0, end < 0 ? undefined : end).join("; ");
}

export function sentence(text) {
  return text && text[0].toUpperCase() + text.slice(1) + (/[.!?]$/.test(text) ? "" : ".");
}

export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString()} ${number === 1 ? one : many}`;
}

export function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => 1000 * seconds >= size) ?? ["second", 1000];
  const style = { style: "unit", unit, unitDisplay: "long", maximumFractionDigits: 1 };
  return ((1000 * seconds) / size).toLocaleString("en", style);
}

/** Not a percentage, which would be read as the chance that the match is right. */
export function closeness(gallery, distance) {
  return gallery.metric === "cosine"
    ? `Similarity ${(1 - distance).toFixed(2)}`
    : `Distance ${Number(distance.toPrecision(3))}`;
}

export function matchRule(gallery) {
  if (gallery.max_distance === null) return null;
  const limit = closeness(gallery, gallery.max_distance).toLowerCase();
  return `A match needs ${limit} or ${gallery.metric === "cosine" ? "more" : "less"}.`;
}

export function fullTime(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? "An unknown time" : DAY_AND_CLOCK.format(date);
}

export function dayInWords(time) {
  return DAY.format(time);
}

/** For the end of a ban. One that ends at midnight is told by its last day. */
export function lastMoment(time) {
  return new Date(time).setHours(0, 0, 0, 0) === time ? dayInWords(time - 1) : fullTime(time);
}

/** "Today, 14:05:09", or with its date. */
export function when(time) {
  return timeElement("when", time);
}

/** "5 minutes ago". */
export function ago(time) {
  return timeElement("ago", time);
}

const WORDINGS = {
  when: (time) =>
    new Date(time).toDateString() === new Date().toDateString() ? `Today, ${CLOCK.format(time)}` : fullTime(time),
  ago(time) {
    const passed = Date.now() - time;
    const [unit, size] = UNITS.find(([, size]) => passed >= size) ?? [];
    return unit ? RELATIVE.format(-Math.floor(passed / size), unit) : "just now";
  },
};

function timeElement(wording, time) {
  return el("span", { "data-time": time, "data-wording": wording, title: fullTime(time) }, WORDINGS[wording](time));
}

/** A desk leaves the page open for days. */
export function keepTimesCurrent() {
  setInterval(() => {
    for (const element of document.querySelectorAll("[data-time]")) {
      element.textContent = WORDINGS[element.dataset.wording](Number(element.dataset.time));
    }
  }, TICK_MS);
}
