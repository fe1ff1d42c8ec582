// What an erasure removed, and where copies remain.

import { button, el, joined, quoted } from "../dom.js";
import { count, fullTime, sentence } from "../words.js";
import { downloadJson } from "./download.js";
import { facts, heading } from "./labels.js";
import { notice } from "./states.js";
import { table, tableRow } from "./table.js";

const HEADINGS = ["Place", "Holds", "Until"];

export function saveReceipt(erased) {
  downloadJson(`erasure-${erased.erased_at.slice(0, 19).replaceAll(":", "")}.json`, erased);
}

export function receipt(erased) {
  const { gallery, person, erased_at, faces, watchlists, kept, remaining, alerts, already_erased } = erased;
  const copyRow = ({ place, holds, until, removal }) =>
    tableRow(HEADINGS, [place, sentence(holds), until ? fullTime(until) : removal]);
  return [
    heading(
      "Erasure receipt",
      "Save or print it now. It cannot be shown again.",
      button("Save", () => saveReceipt(erased), "primary"),
      button("Print", () => print()),
    ),
    notice("ok", el("h2", quoted(person), already_erased ? " was erased already" : " was erased")),
    el(
      "div.card",
      facts([
        ["Gallery", gallery],
        ["Time", fullTime(erased_at)],
        ["Erased", !already_erased && count(faces.length, "face")],
        ["Alerts erased", alerts > 0 && count(alerts, "alert")],
        ["Taken off", watchlists.length > 0 && joined(watchlists.map(quoted))],
        ["Kept", kept.length > 0 && `${count(kept.length, "similar face")}, named by someone meanwhile`],
      ]),
    ),
    el("div", el("h2", "Copies that remain"), el("p.muted", "Pass this list to whoever looks after Faceleaf.")),
    table(HEADINGS, el("tbody", remaining.map(copyRow))),
  ];
}
