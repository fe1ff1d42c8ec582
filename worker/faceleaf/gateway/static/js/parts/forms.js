// Fields, and forms that wait for the gateway.

import { el, fill } from "../dom.js";
import { failure } from "./states.js";

const TYPING_PAUSE_MS = 300;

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

/** Tick boxes under one name. `options` are [value, label] pairs, and `read()` gives the ticked values. */
export function checkboxes(legend, options, ticked) {
  const boxes = options.map(([value, label]) => checkbox(label, { value, checked: ticked.includes(value) }));
  return {
    element: group(
      legend,
      el(
        "div.choices",
        boxes.map((box) => box.element),
      ),
    ),
    read: () => boxes.filter(({ input }) => input.checked).map(({ input }) => input.value),
  };
}

export function group(legend, ...controls) {
  return el("fieldset.group", el("legend", legend), controls);
}

/** The day of `time` on this computer's calendar, as a date field has it. */
export function dayOf(time) {
  return new Date(time - 60_000 * new Date(time).getTimezoneOffset()).toISOString().slice(0, "YYYY-MM-DD".length);
}

/** The midnight that ends this day, which is not always 24 hours after its start. */
export function endOfDay(day) {
  return new Date(`${day}T00:00`).setHours(24);
}

export function afterTyping(input, react) {
  let timer;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && react(), TYPING_PAUSE_MS);
  });
}

/** A form that runs `submit` once at a time, and shows its error above `buttons`. */
export function form(submit, fields, buttons) {
  const problem = el("div.problem");
  const element = el(
    "form.stack",
    { onsubmit, oninput: () => fill(problem) },
    fields,
    problem,
    el("div.buttons", buttons),
  );

  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await submit();
    } catch (error) {
      fill(problem, failure(error)).scrollIntoView({ block: "center" });
    } finally {
      element.ariaBusy = null;
    }
  }

  return element;
}

export function submitButton(label, style = "primary") {
  return el(`button.button.${style}`, { type: "submit" }, label);
}
