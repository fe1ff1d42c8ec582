// Small pieces that many screens share.

import { el, joined, quoted } from "../dom.js";
import { lastMoment, when } from "../words.js";
import { icon } from "./icons.js";

export function heading(title, lead, ...actions) {
  return el("div.heading", el("div", el("h1", title), lead && el("p.muted", lead)), el("div.buttons", actions));
}

/** `entries` are [label, address, whether it is the one shown]. Switching leaves no step for Back. */
export function tabs(label, entries) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    location.replace(event.currentTarget.href);
  };
  const tab = ([text, href, isShown]) => el("a", { href, onclick, "aria-current": isShown && "true" }, text);
  return el("div.tabs", { role: "group", "aria-label": label }, entries.map(tab));
}

export function withSize(label, size) {
  return [label, " ", el("span.size", size.toLocaleString())];
}

/** A link to the person, for a key that may open it. */
export function personName(view, name, query) {
  return view.can("manage") ? el("a", { href: view.link("person", { name, ...query }) }, quoted(name)) : quoted(name);
}

/** `until` has the end of each watch that ends by itself. */
export function watchlistTags(watchlists, until = {}) {
  const end = (name) => Object.hasOwn(until, name) && el("span.until", ` until ${lastMoment(until[name])}`);
  return watchlists.map((name) => el("span.tag", el("span.unseen", "On the watchlist "), quoted(name), end(name)));
}

export function whereAndWhen({ camera, seen_at }) {
  return joined([camera && quoted(camera), seen_at && when(seen_at)], " · ");
}

/** `rows` are [term, value] pairs; one with no value is left out. */
export function facts(rows) {
  const shown = rows.filter(([, value]) => value !== null && value !== undefined && value !== false);
  return el(
    "dl.facts",
    shown.map(([term, value]) => el("div", el("dt", term), el("dd", value))),
  );
}

/** What the sender said of a face. A `ref` is only ever text: it may name anything. */
export function senderFacts({ id, ref, tags }) {
  const own = Object.entries(tags ?? {}).filter(([name]) => name !== "watchlist");
  return [["ID", quoted(id)], ["Source", ref && quoted(ref)], ...own.map((pair) => pair.map(quoted))];
}

/** A tick, a warning or a cross, for "ok", "warn" and "fail". */
export function levelMark(level) {
  const meanings = { ok: "Fine", warn: "Needs attention", fail: "Not working" };
  return el(`span.level.${level}`, { role: "img", "aria-label": meanings[level] }, icon(level));
}
