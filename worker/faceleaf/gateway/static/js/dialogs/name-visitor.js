// Naming a group of unknown faces.

import { ApiError } from "../api.js";
import { el, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { faceChoice } from "../parts/face-choice.js";
import { nameField } from "../parts/suggestions.js";
import { toast } from "../parts/toast.js";
import { count } from "../words.js";
import { confirmingPerson, spellPerson } from "./confirm.js";

export function nameVisitor(view, { ids }, suggested) {
  const name = nameField(view, "Name", suggested);
  const choice = faceChoice(view, ids, async (ids) => (await view.api.post("/search", { op: "get", ids })).faces);
  return ask({
    title: "Who is this?",
    body: [name.element, el("p.muted", "If the name is already in use, the faces join that person."), choice.element],
    agree: "Save the name",
    async action() {
      const chosen = choice.keep(ids);
      if (!chosen.length) throw new ApiError(400, "no_faces", "Tick at least one face.");
      const person = await spellPerson(view, name.read());
      const send = (confirm) => view.api.post("/visitors/name", { ids: chosen, person, confirm });
      const named = person && (await confirmingPerson(send));
      if (!named) return false;
      const { labelled, skipped } = named;
      const missed = skipped.length > 0 && ` ${count(skipped.length, "face was", "faces were")} gone or already named.`;
      toast([`${count(labelled, "face")} named `, quoted(person), ".", missed], { style: missed ? "urgent" : "plain" });
    },
  });
}
