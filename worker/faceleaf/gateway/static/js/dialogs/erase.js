// Erasing a person: first what would go, then the question.

import { button, el, fill, joined, quoted } from "../dom.js";
import { ask, open } from "../parts/dialog.js";
import { faceChoice } from "../parts/face-choice.js";
import { checkbox } from "../parts/forms.js";
import { failure, loading, notice } from "../parts/states.js";
import { closeness, count } from "../words.js";

/** Resolves to the receipt, if the person was erased. */
export async function erasePerson(view, person) {
  const title = () => ["Erase ", quoted(person), "?"];
  const preview = await readPreview(view, person, title());
  if (!preview) return null;
  const { faces, watchlists, compared, similar, alerts } = preview;
  const described = new Map(
    similar.map(({ face, distance }) => [face.id, { ...face, note: closeness(view.gallery, distance) }]),
  );
  const ids = [...described.keys()];
  const choice = faceChoice(view, ids, (ids) => ids.map((id) => described.get(id)));
  const alsoSimilar = checkbox("Also erase the unnamed faces that look like them", {
    checked: true,
    onchange: (event) => (choice.element.hidden = !event.target.checked),
  });
  return ask({
    title: title(),
    body: [
      el(
        "p",
        `This erases their ${count(faces, "stored face")} and ${alerts === null ? "past alerts" : count(alerts, "alert")}`,
        watchlists.length > 0 && [", and takes them off ", joined(watchlists.map(quoted))],
        ". ",
        el("strong", "It cannot be undone."),
      ),
      similar.length > 0 && [alsoSimilar.element, choice.element],
      !compared &&
        notice(
          "warn",
          "This gallery has no limit for a match, so unnamed faces of this person cannot be found, and stay.",
        ),
    ],
    agree: "Erase for good",
    dangerous: true,
    action: () =>
      view.api.post("/person/erase", { person, similar: alsoSimilar.input.checked ? choice.keep(ids) : [] }),
  });
}

async function readPreview(view, name, title) {
  const area = el("div", loading("Looking for their faces…"));
  const dialog = open(
    title,
    el(
      "div.stack",
      area,
      el(
        "div.buttons",
        button("Cancel", () => dialog.close()),
      ),
    ),
  );
  try {
    const preview = await view.api.get("/person/erasure", { name });
    if (!dialog.open) return null;
    dialog.close();
    return preview;
  } catch (error) {
    fill(area, failure(error));
    return null;
  }
}
