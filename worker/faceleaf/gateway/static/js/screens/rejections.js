// What was sent to the gallery and refused, and why.

import { button, el, quoted } from "../dom.js";
import { facts, heading } from "../parts/labels.js";
import { PagedList } from "../parts/paged-list.js";
import { empty, forEngineers } from "../parts/states.js";
import { sentence, when } from "../words.js";

const PAGE = 30;
const SENT = {
  malformed: "a message that could not be read",
  bad_field: "something with a detail missing or wrong",
  bad_vector: "a face that is damaged or of the wrong size",
  wrong_model: "a face of the wrong model",
  low_quality: "a face whose picture is too poor",
  too_large: "a message that is too large",
  conflict: "a face under an ID that is someone else's",
  erased: "a face that was erased, and is kept out",
};

export function rejectionsScreen(view) {
  const list = new PagedList({
    place: view.place,
    async read(cursor) {
      const page = await view.api.get("/rejections", { cursor, limit: PAGE });
      return { items: page.rejections, cursor: page.cursor };
    },
    row: rejectionCard,
    whenEmpty: () => empty("Nothing was refused", "All that was sent recently has been accepted."),
  });
  const lead = "What cameras and programs sent and Faceleaf refused, newest first.";
  const refresh = button("Refresh", () => list.restart());
  return [heading("Rejections", lead, refresh), list.element];
}

function rejectionCard({ at, code, message, id, topic, partition, offset, camera, key }) {
  const name = camera ?? key;
  const sender = name ? [camera ? "The camera " : "The holder of the key ", el("strong", quoted(name))] : "A program";
  return el(
    "li.card.rejection",
    el("p", sender, ` sent ${SENT[code] ?? "something that was refused"}.`),
    el("p.muted.small", when(at)),
    forEngineers(
      facts([
        ["Cause", quoted(sentence(message))],
        ["Face ID", id && quoted(id)],
        key ? ["Key", quoted(key)] : ["Record", `${topic}, partition ${partition}, offset ${offset}`],
      ]),
    ),
  );
}
