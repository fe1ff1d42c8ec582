// Adding a person, or more photos of one.

import { ApiError, photoForm } from "../api.js";
import { confirmingPerson, spellPerson } from "../dialogs/confirm.js";
import { watchPerson } from "../dialogs/watch.js";
import { button, el, fill, focusOn, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { form, submitButton } from "../parts/forms.js";
import { icon } from "../parts/icons.js";
import { heading, personName } from "../parts/labels.js";
import { photoPicker, photosAreOff, previewOf, sizeProblem } from "../parts/photo-picker.js";
import { personPicture } from "../parts/pictures.js";
import { notice } from "../parts/states.js";
import { nameField } from "../parts/suggestions.js";
import { toast, toastError } from "../parts/toast.js";
import { count, plainPart } from "../words.js";

export function enrollScreen(view) {
  const title = heading("Add a person", "Three to five clear photos of one person, alone, work best.");
  if (!view.gallery.photos) return [title, photosAreOff(view)];
  // The form outlasts the screen while it has photos, or a result that nobody has seen.
  const key = `enrolment of ${view.query.name ?? ""}`;
  const draft = view.memory.get(key) ?? enrolmentForm(view);
  view.memory.set(key, draft);
  view.signal.addEventListener("abort", () => draft.hasPhotos() || view.memory.delete(key));
  fill(draft.picker, photoPicker(view, draft.take));
  return [title, draft.outcome, draft.element];
}

function enrolmentForm(view) {
  const name = nameField(view, "Name", view.query.name);
  const chosen = new Map(); // file -> its row
  const [picker, rows, outcome] = [el("div"), el("ul.chosen-photos"), el("div", { "aria-live": "polite" })];

  function remove(file) {
    chosen.get(file)?.remove();
    chosen.delete(file);
  }

  function take(files) {
    for (const file of files) {
      const row = photoRow(view, file, () => {
        remove(file);
        focusOn(rows);
      });
      chosen.set(file, row);
      rows.append(row);
    }
  }

  async function add() {
    const [typed, files] = [name.read(), [...chosen.keys()]];
    fill(outcome);
    checkPhotos(view, files);
    const person = await spellPerson(view, typed);
    if (!person || (person === typed && person !== view.query.name && !(await isMeant(view, person)))) return;
    const result = await enroll(view, person, files);
    if (!result) return;
    fill(outcome, report(view, result, files, outcome));
    if (!outcome.isConnected) toast(summaryOf(view, result), { style: stored(result) ? "plain" : "urgent" });
    if (!stored(result)) return;
    files.forEach(remove);
    // Or the next person's photos would go under this name. Photos or a name that came meanwhile stay.
    if (!chosen.size && name.read() === typed) name.input.value = "";
  }

  async function submit() {
    const askFirst = (event) => event.preventDefault(); // closing the page would end the upload
    addEventListener("beforeunload", askFirst);
    try {
      await add();
    } catch (error) {
      if (!outcome.isConnected) toastError(error, "The photos were not added.");
      throw error;
    } finally {
      removeEventListener("beforeunload", askFirst);
    }
  }

  const element = el("div.card.narrow", form(submit, [name.element, picker, rows], submitButton("Add")));
  return { element, picker, outcome, take, hasPhotos: () => chosen.size > 0 };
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
  return confirmingPerson((confirm) => view.api.post("/enroll", photoForm(files, { person, readmit, confirm })));
}

function summaryOf(view, result) {
  if (!stored(result)) return "No photo was added.";
  return [`${count(result.new + result.changed, "photo")} added for `, personName(view, result.person), "."];
}

function stored(result) {
  return result.new + result.changed + result.unchanged;
}

function report(view, result, files, outcome) {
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
  return notice(
    stored(result) === files.length ? "ok" : stored(result) ? "warn" : "fail",
    el("p", el("strong", summaryOf(view, result))),
    result.unchanged > 0 && el("p", `${count(result.unchanged, "photo was", "photos were")} there already.`),
    result.erased > 0 && el("p", `${count(result.erased, "photo was", "photos were")} erased earlier, and kept out.`),
    result.notes.length > 0 &&
      el(
        "ul.bullets",
        result.notes.map((note) => el("li", quoted(plainPart(note) || note))),
      ),
    stored(result) > 0 && el("p", "They raise alerts only while they are on a watchlist."),
    stored(result) > 0 && view.can("manage") && button("Watch…", () => watchPerson(view, { person: result.person })),
    result.erased > 0 && view.can("manage") && button("Bring them back…", readmit),
  );
}
