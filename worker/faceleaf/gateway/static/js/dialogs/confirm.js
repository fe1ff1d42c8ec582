// Questions before a name or a list is used in a way that may not be meant.

import { button, el, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { sentence } from "../words.js";

const ADVICE_TO_PROGRAMS = /; nothing was changed\. If this is meant[^;]*$/;

/**
 * Calls `send(false)`. If the gateway doubts that the faces are that person's, asks, and then calls `send(true)`.
 * Resolves to the answer, or to undefined if the user backed out.
 */
export async function confirmingPerson(send) {
  try {
    return await send(false);
  } catch (error) {
    if (error.code !== "conflict") throw error;
    return ask({
      title: "Is this really them?",
      body: [
        el("p", quoted(sentence(error.message.replace(ADVICE_TO_PROGRAMS, "")))),
        el("p", "If you go on, a camera that sees this face takes it for the person whom you named."),
      ],
      agree: "Yes, it is them",
      dangerous: true,
      action: () => send(true),
    });
  }
}

/** Resolves to the name to use, or to undefined. `replacing` is a name that is about to go. */
export async function spellPerson(view, typed, replacing) {
  if (!view.can("manage")) return typed;
  const [{ people }, { watched }] = await Promise.all(
    ["/people", "/watchlists"].map((path) => view.api.get(path, { like: typed })),
  );
  const known = [...people, ...watched].map(({ person }) => person).filter((person) => person !== replacing);
  return chooseSpelling(typed, known, "person");
}

export async function spellList(view, typed) {
  const known = (await view.api.get("/lists", { like: typed })).lists.map(({ name }) => name);
  return chooseSpelling(typed, known, "list");
}

async function chooseSpelling(typed, known, kind) {
  if (!known.length || known.includes(typed.normalize())) return typed;
  let chosen = known[0];
  const keepTyped = (event) => {
    chosen = typed;
    event.target.closest("form").requestSubmit();
  };
  return ask({
    title: ["Did you mean ", quoted(known[0]), "?"],
    body: [
      el("p", `That ${kind} exists already. What you typed differs only in capitals, accents or spacing.`),
      el("div.buttons", button(`No, make a second ${kind}`, keepTyped, "quiet")),
    ],
    agree: `Yes, use that ${kind}`,
    action: () => chosen,
  });
}
