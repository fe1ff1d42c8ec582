// Fields, and forms that wait for the gateway.

import { el, fill } from "../dom.js";
import { failure } from "./states.js";

const TYPING_PAUSE_MS = 300;
const SUGGESTIONS = 10;
let lists = 0;

export function field(label, control, ...rest) {
  return el("label.field", el("span", label), control, rest);
}

export function textInput(attributes) {
  return el("input", { type: "text", autocomplete: "off", spellcheck: "false", dir: "auto", ...attributes });
}

export function requiredInput(attributes) {
  return textInput({ required: true, pattern: ".*\\S.*", title: "Type at least one character.", ...attributes });
}

/** `options` are [value, label] pairs. */
export function select(options, chosen, attributes = {}) {
  return el(
    "select",
    attributes,
    options.map(([value, label]) => el("option", { value, selected: value === chosen }, label)),
  );
}

export function checkbox(label, attributes) {
  const input = el("input", { type: "checkbox", ...attributes });
  return { input, element: el("label.check", input, el("span", label)) };
}

/** Gives the input a list of suggestions. Put `element` beside it, and call `offer` with the texts. */
export function suggestionsFor(input) {
  const element = el("datalist", { id: `suggestions-${++lists}` });
  input.setAttribute("list", element.id);
  return {
    element,
    offer: (texts) =>
      fill(
        element,
        texts.map((value) => el("option", { value })),
      ),
  };
}

export function afterTyping(input, react) {
  let timer;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && react(), TYPING_PAUSE_MS);
  });
}

/** A field for a person's name. It suggests known names, so that a second spelling does not make a second person. */
export function nameField(view, label, value) {
  const input = requiredInput({ value });
  const suggestions = suggestionsFor(input);
  // A stored name may start or end with a space, so the one that was filled in is kept as it is.
  const read = () => (input.value === value ? value : input.value.trim());
  afterTyping(input, async () => {
    if (!view.can("manage") || !read()) return;
    const found = await view.api.get("/people", { query: read(), limit: SUGGESTIONS }).catch(() => ({ people: [] }));
    suggestions.offer(found.people.map(({ person }) => person));
  });
  return { input, read, element: field(label, input, suggestions.element) };
}

/** A form that runs `submit` once at a time, and shows its error above `buttons`. */
export function form(submit, fields, buttons) {
  const problem = el("div.problem");
  const element = el("form.stack", { onsubmit }, fields, problem, el("div.buttons", buttons));

  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await submit();
    } catch (error) {
      fill(problem, failure(error));
    } finally {
      element.ariaBusy = null;
    }
  }

  return element;
}

export function submitButton(label, style = "primary") {
  return el(`button.button.${style}`, { type: "submit" }, label);
}
