// Could an alert arrive? One check for each thing that it depends on, in words for a guard.

import { count, matchRule } from "./words.js";

const LEVELS = ["ok", "warn", "fail"];
const LAGGING_MS = 3000; // as in the gateway's own findings
const NAMED = 3;
const TELL = "Tell whoever looks after Faceleaf.";

/** A camera's level, and its state in a few words. */
export function cameraState({ state, lag_ms }) {
  if (state === "up") return lag_ms > LAGGING_MS ? ["warn", `${Math.round(lag_ms / 1000)} s late`] : ["ok", "Working"];
  return { down: ["fail", "No picture"], silent: ["fail", "Not answering"], stopped: ["warn", "Switched off"] }[state];
}

export function worst(levels) {
  return LEVELS[Math.max(0, ...levels.map((level) => LEVELS.indexOf(level)))];
}

/**
 * Each check has a `title`, a `level`, a `text`, and perhaps the `screen` that says more. With `blocks`, no alert at all
 * can be raised, and with `isUnsure`, nobody can tell. `lists` is null if they could not be read.
 */
export function checksOf(status, lists) {
  return [
    { title: "Faceleaf", ...services(status) },
    { title: "Cameras", screen: "cameras", ...cameras(status) },
    { title: "Watching", screen: "rules", ...watching(status, lists) },
    { title: "Matching", ...matching(status) },
    ...status.destinations.map((each) => ({ title: `Alerts to ${each.name}`, ...destination(each) })),
  ];
}

export function hasAlertingWorker({ workers }) {
  return workers.some(({ ready, role }) => ready && role !== "ingest");
}

function services(status) {
  if (!hasAlertingWorker(status)) {
    return { level: "fail", blocks: true, text: `The part that checks faces is not running. ${TELL}` };
  }
  if (status.waiting_sightings) {
    return { level: "fail", text: `Faces from the cameras are waiting to be checked, so alerts are late. ${TELL}` };
  }
  const own = status.problems.filter(({ text }) => !/^(Cameras|Delivery):/.test(text));
  const level = worst(own.map((problem) => problem.level));
  const texts = {
    ok: "It is running.",
    warn: `It is running, but needs some care. ${TELL}`,
    fail: `Part of Faceleaf is not working. ${TELL}`,
  };
  return { level, text: texts[level] };
}

function cameras({ cameras }) {
  if (!cameras.length) {
    return { level: "warn", isUnsure: true, text: "No camera has reported, so nothing shows that one is working." };
  }
  const troubled = cameras.filter((camera) => cameraState(camera)[0] !== "ok");
  if (!troubled.length) return { level: "ok", text: `${count(cameras.length, "camera is", "cameras are")} working.` };
  const names = troubled.slice(0, NAMED).map((each) => `${each.camera} (${cameraState(each)[1].toLowerCase()})`);
  const which = `${names.join(", ")}${troubled.length > NAMED ? " and others" : ""}`;
  if (!cameras.some(isUp)) return { level: "fail", blocks: true, text: `No camera is working: ${which}.` };
  return {
    level: worst(troubled.map((camera) => cameraState(camera)[0])),
    text: `${count(troubled.length, "camera needs", "cameras need")} attention: ${which}.`,
  };
}

function watching({ settings, cameras }, lists) {
  if (!lists) return { level: "warn", isUnsure: true, text: "The watchlists cannot be read just now." };
  const rules = settings.rules ?? [];
  const withoutRule = lists.filter(({ name }) => !rules.some((rule) => rule.watchlist === name));
  const isFilled = (rule) => rule.unknown_to?.length || lists.some(({ name }) => name === rule.watchlist);
  const loud = rules.filter((rule) => !rule.silent && isFilled(rule));
  if (!withoutRule.length && !loud.length) {
    if (lists.length) return { level: "warn", blocks: true, text: "Every watchlist is silent." };
    return { level: "warn", blocks: true, screen: "watchlists", text: "Nobody is on a watchlist." };
  }
  const blind = loud.filter((rule) => isBlind(rule, cameras));
  if (blind.length) {
    const blocks = !withoutRule.length && blind.length === loud.length;
    return { level: "warn", blocks, text: `No camera of the rule “${blind[0].name}” is working.` };
  }
  const ofStrangers = loud.filter((rule) => !rule.watchlist).length;
  const alerting = withoutRule.length + new Set(loud.map((rule) => rule.watchlist).filter(Boolean)).size;
  const parts = [alerting > 0 && `people on ${count(alerting, "watchlist")}`, ofStrangers > 0 && "strangers"];
  return { level: "ok", text: `Alerts are raised for ${parts.filter(Boolean).join(", and for ")}.` };
}

/** Whether the rule is for certain cameras only, and none of them works although some camera does. */
export function isBlind(rule, cameras) {
  const working = cameras.filter(isUp).map(({ camera }) => camera);
  const covers = (pattern) => working.some((name) => name === pattern || fitsShellPattern(name, pattern));
  return rule.cameras?.length > 0 && working.length > 0 && !rule.cameras.some(covers);
}

function fitsShellPattern(name, pattern) {
  const part = (text) => {
    if (text[0] === "*") return ".*";
    if (text.length > 1) return text.replace("[!", "[^").replaceAll("\\", "\\\\");
    return text === "?" ? "." : text.replace(/[$()+.[\\\]^{|}]/, "\\$&");
  };
  try {
    return new RegExp(`^${pattern.replace(/\*+|\[!?[^\]]+\]|./gs, part)}$`, "s").test(name);
  } catch {
    return false; // a range such as [z-a] fits nothing
  }
}

function isUp({ state }) {
  return state === "up";
}

function matching({ settings }) {
  const text = matchRule(settings);
  if (text) return { level: "ok", text };
  return { level: "warn", blocks: true, text: `No limit for a match is set, so this gallery cannot alert. ${TELL}` };
}

function destination({ state, backlog, latest_set_aside }) {
  const waiting = `${count(backlog, "alert is", "alerts are")} waiting.`;
  if (state === "late") return { level: "warn", text: `They arrive late. ${waiting}` };
  if (state !== "ok")
    return { level: "fail", text: `Alerts are not getting through to a receiver. ${waiting} ${TELL}` };
  const wasRefusedToday = Date.now() / 1000 - latest_set_aside.at(-1)?.at < 86_400;
  if (wasRefusedToday) return { level: "warn", text: `It refused an alert in the last day. ${TELL}` };
  return { level: "ok", text: "They are getting through." };
}
