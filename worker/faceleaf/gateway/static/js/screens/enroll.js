// Adding a person, or more photos of one.

import { ApiError } from "../api.js";
import { confirmingPerson, spellPerson } from "../dialogs/confirm.js";
import { button, el, fill, focusOn, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { form, nameField, submitButton } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { heading, personName } from "../parts/labels.js";
import { photoPicker, photosAreOff, previewOf, sizeProblem } from "../parts/photo-picker.js";
import { personPicture } from "../parts/pictures.js";
import { notice } from "../parts/states.js";
import { count } from "../words.js";

export function enrollScreen(view) {
  const title = heading("Add a person", "Three to five clear photos of one person, alone, work best.");
  if (!view.gallery.photos) return [title, photosAreOff(view)];
  const name = nameField(view, "Name", view.query.name);
  const chosen = new Map(); // file -> its row
  const rows = el("ul.chosen-photos");
  const outcome = el("div", { "aria-live": "polite" });

  function take(files) {
    fill(outcome);
    for (const file of files) {
      const remove = () => {
        chosen.get(file).remove();
        chosen.delete(file);
        focusOn(rows);
      };
      chosen.set(file, photoRow(view, file, remove));
      rows.append(chosen.get(file));
    }
  }

  async function submit() {
    const [typed, files] = [name.read(), [...chosen.keys()]];
    fill(outcome);
    checkPhotos(view, files);
    const person = await spellPerson(view, typed);
    if (!person || (person === typed && person !== view.query.name && !(await isMeant(view, person)))) return;
    const result = await enroll(view, person, files);
    if (!result) return;
    fill(outcome, report(view, result, files, outcome));
    if (!stored(result)) return;
    chosen.clear();
    fill(rows);
    name.input.value = ""; // or the next person's photos would go under this name
  }

  const fields = [name.element, photoPicker(view, { multiple: true, take }), rows];
  return [title, outcome, el("div.card.narrow", form(submit, fields, submitButton("Add")))];
}

function photoRow(view, file, remove) {
  const frame = el("span.picture", icon("photo"));
  previewOf(file, "").then((image) => image && frame.append(image));
  const problem = sizeProblem(view, file);
  const removal = button("Remove", remove, "quiet");
  removal.ariaLabel = `Remove ${file.name}`;
  return el("li", frame, el("div.grow", quoted(file.name), problem && el("p.small.wrong", problem)), removal);
}

function checkPhotos(view, files) {
  const { photos, form_bytes } = view.session.limits;
  const problem =
    (!files.length && "Choose at least one photo.") ||
    (files.length > photos && `Add at most ${photos} photos at a time.`) ||
    (files.some((file) => sizeProblem(view, file)) && "Remove the photos that are too large.") ||
    (files.reduce((sum, file) => sum + file.size, 0) > form_bytes &&
      "These photos are too large together. Add fewer at a time.");
  if (problem) throw new ApiError(400, "photos", problem);
}

/** Two people who share a name would become one. */
async function isMeant(view, person) {
  const known = view.can("manage") && (await view.api.findPerson(person));
  if (!known) return true;
  const text = ["There is already a ", el("strong", quoted(person)), `, with ${count(known.total, "face")}. `];
  return ask({
    title: "Is this the same person?",
    body: el("div.beside", personPicture(view, person), el("p", text, "If this is someone else, use another name.")),
    agree: "Yes, add the photos",
    action: () => true,
  });
}

function enroll(view, person, files, readmit = false) {
  const body = new FormData();
  body.append("person", person);
  if (readmit) body.append("readmit", "true");
  for (const file of files) body.append("photo", file);
  return confirmingPerson((confirm) => {
    if (confirm) body.set("confirm", "true");
    return view.api.post("/enroll", body);
  });
}

function stored(result) {
  return result.new + result.changed + result.unchanged;
}

function report(view, result, files, outcome) {
  const added = result.new + result.changed;
  const readmit = () =>
    ask({
      title: "Bring back erased photos?",
      body: el(
        "p",
        "These photos were erased on purpose, perhaps at the person's own request. Go on only if they may be stored again.",
      ),
      agree: "Store them again",
      dangerous: true,
      async action() {
        const again = await enroll(view, result.person, files, true);
        if (again) fill(outcome, report(view, again, files, outcome));
      },
    });
  const summary = stored(result)
    ? [`${count(added, "photo")} added for `, personName(view, result.person), "."]
    : "No photo was added.";
  return notice(
    stored(result) === files.length ? "ok" : stored(result) ? "warn" : "fail",
    el("p", el("strong", summary)),
    result.unchanged > 0 && el("p", `${count(result.unchanged, "photo was", "photos were")} there already.`),
    result.erased > 0 && el("p", `${count(result.erased, "photo was", "photos were")} erased earlier, and kept out.`),
    result.notes.length > 0 &&
      el(
        "ul.bullets",
        result.notes.map((note) => el("li", quoted(note))),
      ),
    result.erased > 0 && view.can("manage") && button("Bring them back…", readmit),
  );
}
