// Questions that must be answered before anything else.

import { button, el } from "../dom.js";
import { form, submitButton } from "./forms.js";

/**
 * Runs `action` when the user agrees, and stays open with its error if it fails. Resolves to what `action` gave, or to
 * undefined if the user backed out. It also stays open if `action` gives false, as when the user backed out of a further
 * question. A dangerous question starts on "Cancel", so that a stray Enter does no harm.
 */
export function ask({ title, body, agree, action, dangerous = false }) {
  return new Promise((resolve) => {
    let result;
    const cancel = button("Cancel", () => question.ariaBusy || dialog.close());
    const submit = async () => {
      const given = await action();
      if (given === false) return;
      result = given ?? true;
      dialog.close();
      resolve(result); // also if the dialog was closed meanwhile: what was done must be told
    };
    const question = form(submit, body, [submitButton(agree, dangerous ? "danger" : "primary"), cancel]);
    const dialog = open(title, question);
    dialog.addEventListener("cancel", (event) => question.ariaBusy && event.preventDefault());
    dialog.addEventListener("close", () => question.ariaBusy || resolve(result));
    if (dangerous) cancel.focus({ preventScroll: true });
  });
}

export function open(title, ...content) {
  const dialog = el("dialog", { onclose: () => dialog.remove() }, el("h2", title), content);
  dialog.ariaLabel = dialog.firstChild.textContent;
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
