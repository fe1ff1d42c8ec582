// What was sent to the gallery and refused, and why.

import { button, el, quoted } from "../dom.js";
import { heading } from "../parts/labels.js";
import { empty } from "../parts/states.js";
import { pagedTable } from "../parts/table.js";
import { sentence, when } from "../words.js";

const PAGE = 50;
const CAUSES = {
  malformed: "The message could not be read",
  bad_field: "A detail is missing or wrong",
  bad_vector: "The face's data is damaged or of the wrong size",
  wrong_model: "It comes from another face model",
  low_quality: "The face's quality is too low",
  too_large: "The message is too large",
  conflict: "Its ID belongs to someone else's face",
  erased: "This face was erased, and is kept out",
};

export function rejectionsScreen(view) {
  const list = pagedTable(["When", "Cause", "Face ID", "From"], {
    async read(cursor) {
      const page = await view.api.get("/rejections", { cursor, limit: PAGE });
      return { items: page.rejections, cursor: page.cursor };
    },
    row: ({ at, code, message, id, topic, partition, offset, camera, key }) => [
      when(at),
      [el("strong", CAUSES[code] ?? "It was refused"), el("p.muted.small", quoted(sentence(message)))],
      id ? quoted(id) : "–",
      [
        quoted(camera ?? key ?? topic),
        el("p.muted.small", key ? ["With the key ", quoted(key)] : `${topic}, partition ${partition}, offset ${offset}`),
      ],
    ],
    whenEmpty: () => empty("Nothing was refused", "All that was sent recently has been accepted."),
  });
  const lead = "What cameras and programs sent and Faceleaf refused, newest first.";
  return [
    heading(
      "Rejections",
      lead,
      button("Refresh", () => list.restart()),
    ),
    list.element,
  ];
}
