// What stands in a screen's place while it loads, is empty or has failed.

import { button, el, fill } from "../dom.js";
import { explain } from "../words.js";

const RETRY_MS = 3000;

export function loading(text = "Loading…") {
  return el("div.state.loading", { role: "status" }, el("span.spinner"), text);
}

export function empty(title, hint, action) {
  return el("div.state", el("p.state-title", title), hint && el("p", hint), action);
}

/** After an error that may pass, `retry` is also called unasked, for as long as the notice is on the page. */
export function failure(error, retry) {
  const [plain, detail] = explain(error);
  const willRetry = Boolean(retry && error.mayPass);
  const text = el(
    "div",
    el("p", el("strong", plain)),
    willRetry && el("p", "This screen keeps trying."),
    detail !== "" && forEngineers(el("p", detail)),
  );
  const element = el("div.notice.fail", { role: "alert" }, text, retry && button("Try again", () => retry()));
  if (willRetry) setTimeout(() => element.isConnected && retry(), RETRY_MS);
  return element;
}

/** Folds away what only whoever looks after Faceleaf can use. */
export function forEngineers(...content) {
  return el("details.engineers", el("summary", "Technical details"), el("div.stack", content));
}

/** `level` is "ok", "warn", "fail" or "info". */
export function notice(level, ...content) {
  return el(`div.notice.${level}`, el("div", content));
}

/** Fills `area` with what `draw` gives. If several are under way for one area, the one begun last wins. */
export async function show(area, draw, waiting) {
  const placeholder = loading(waiting);
  fill(area, placeholder);
  let content;
  try {
    content = await draw();
  } catch (error) {
    if (error.status === undefined) reportError(error); // a fault of this page, not the gateway's answer
    content = failure(error, () => show(area, draw, waiting));
  }
  if (placeholder.parentNode === area) fill(area, content);
}
