// Renaming a person. If the new name is taken that is a merge, which is asked about apart.

import { el, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { nameField } from "../parts/suggestions.js";
import { captioned, personPicture } from "../parts/pictures.js";
import { toast } from "../parts/toast.js";
import { count } from "../words.js";
import { spellPerson } from "./confirm.js";

/** Resolves to the new name, if there is one. */
export async function renamePerson(view, { person, total }) {
  const name = nameField(view, "New name", person);
  const rename = (to) => view.api.post("/person/rename", { person, to });
  const question = ask({
    title: ["Rename ", quoted(person)],
    body: [name.element, el("p.muted", "If this person is here twice, give the other name to merge the two.")],
    agree: "Rename",
    async action() {
      const typed = name.read().normalize();
      const to = typed === person ? typed : await spellPerson(view, typed, person);
      if (!to) return false;
      const other = to !== person && (await view.api.findPerson(to));
      if (to !== person && !other) await rename(to);
      return { to, other };
    },
  });
  name.input.select();
  const { to, other } = (await question) ?? {};
  if (!to || to === person) return null;
  if (other && !(await confirmMerge(view, { person, total }, other, () => rename(to)))) return null;
  toast([quoted(person), other ? " was merged into " : " is now ", quoted(to), "."]);
  return to;
}

function confirmMerge(view, source, target, action) {
  const described = ({ person, total }) => [el("strong", quoted(person)), ` (${count(total, "face")})`];
  return ask({
    title: "Merge two people?",
    body: [
      el(
        "div.pair",
        [source, target].map(({ person }) => captioned(personPicture(view, person), quoted(person))),
      ),
      el("p", described(source), " becomes part of ", described(target), ", and their watchlists go along."),
      el("p", "This cannot be undone."),
    ],
    agree: "Merge",
    dangerous: true,
    action,
  });
}
