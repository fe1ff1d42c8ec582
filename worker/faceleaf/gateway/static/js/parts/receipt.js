// What an erasure removed, and where copies remain.

import { button, el, fill, joined, quoted } from "../dom.js";
import { count, fullTime, sentence } from "../words.js";
import { downloadJson } from "./download.js";
import { facts, heading } from "./labels.js";
import { forEngineers, notice } from "./states.js";
import { table, tableRow } from "./table.js";

const FACE_HEADINGS = ["Face", "Source", "Camera and time"];
const COPY_HEADINGS = ["Place", "Holds", "Until"];
const FACES_ON_SCREEN = 100;

export function saveReceipt(erased) {
  downloadJson(`erasure-${erased.erased_at.slice(0, 19).replaceAll(":", "")}.json`, erased);
}

export function receipt(view, erased) {
  const { gallery, person, erased_at, faces, watchlists, kept, remaining, alerts, exclusions, already_erased } = erased;
  const faceRow = ({ id, ref, camera, seen_at }) =>
    tableRow(FACE_HEADINGS, [
      quoted(id),
      ref ? quoted(ref) : "–",
      camera || seen_at ? joined([camera && quoted(camera), seen_at && fullTime(seen_at)]) : "–",
    ]);
  const copyRow = ({ place, holds, until, removal }) =>
    tableRow(COPY_HEADINGS, [place, sentence(holds), until ? fullTime(until) : removal]);
  const faceRows = el("tbody");
  const copies = forEngineers(table(COPY_HEADINGS, el("tbody", remaining.map(copyRow))));
  function layOut(isForPaper) {
    fill(faceRows, faces.slice(0, isForPaper ? undefined : FACES_ON_SCREEN).map(faceRow));
    copies.open = isForPaper;
  }
  layOut(false);
  addEventListener("beforeprint", () => layOut(true), { signal: view.signal });
  addEventListener("afterprint", () => layOut(false), { signal: view.signal });

  return [
    heading(
      "Erasure receipt",
      el("span.screen-only", "Save or print it now. Faceleaf keeps no copy."),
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
        ["Look-alikes erased", exclusions > 0 && count(exclusions, "face")],
        ["Taken off", watchlists.length > 0 && joined(watchlists.map(quoted))],
        ["Kept", kept.length > 0 && `${count(kept.length, "similar face")}, named by someone meanwhile`],
      ]),
    ),
    faces.length > 0 && [
      el(
        "div",
        el("h2", "The faces"),
        el("p.muted", "A source names the photo that a face came from. Delete those photos where you keep them."),
        faces.length > FACES_ON_SCREEN &&
          el("p.muted.screen-only", `These are the first ${FACES_ON_SCREEN}. Print or save to get all.`),
      ),
      table(FACE_HEADINGS, faceRows),
    ],
    el(
      "div",
      el("h2", "Copies that remain"),
      el("p.muted", "Backups and logs hold copies for a while. Pass this receipt to whoever looks after Faceleaf."),
    ),
    copies,
  ];
}
