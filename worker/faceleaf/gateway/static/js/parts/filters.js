// The filters above a list. Their values are in the screen's address.

import { ApiError } from "../api.js";
import { button, el, joined, quoted } from "../dom.js";
import { dayInWords } from "../words.js";
import { dayOf, endOfDay, field, form, group, select, submitButton, textInput } from "./forms.js";
import { cameraFinder, suggestingField } from "./suggestions.js";

const MINUTE_MS = 60_000;

/** `find` gives suggestions, as for `suggestingField`. */
export function textFilter(view, name, label, find) {
  const input = textInput({ name, value: view.query[name], placeholder: "Any" });
  return find ? suggestingField(label, input, find) : field(label, input);
}

export function cameraFilter(view) {
  return textFilter(view, "camera", "Camera", cameraFinder(view));
}

export function choiceFilter(view, name, label, options) {
  return field(label, select(options, view.query[name], { name }));
}

export function periodFilter({ query }) {
  const end = (name, label) =>
    group(
      label,
      el(
        "div.day-and-time",
        el("input", { type: "date", name, value: query[name], min: "2000-01-01", "aria-label": `${label} day` }),
        el("input", {
          type: "time",
          name: `${name}_time`,
          value: query[`${name}_time`],
          "aria-label": `${label} time`,
        }),
      ),
    );
  return [end("from", "From"), end("to", "To")];
}

/** Both ends count. A day without a time is the whole day. */
export function periodOf({ from, from_time, to, to_time }) {
  const since = from && new Date(`${from}T${from_time || "00:00"}`).getTime();
  const until = to && (to_time ? new Date(`${to}T${to_time}`).getTime() + MINUTE_MS : endOfDay(to)) - 1;
  return { since: since || null, until: until || null };
}

/** Gives `{ element, isSet }`. The fields are folded away under a summary. Other parts of the address stay. */
export function filters(view, ...fields) {
  const controls = el("div.filter-fields", fields);
  const names = [...controls.querySelectorAll("[name]")].map(({ name }) => name);
  const isSet = names.some((name) => view.query[name]);
  const show = (values) => view.go({ ...view.query, ...Object.fromEntries(names.map((name) => [name, values[name]])) });

  function apply() {
    const values = Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, value.trim()]));
    // A time without a day is on the other end's day, or else today.
    if (values.from_time) values.from ||= values.to || dayOf(Date.now());
    if (values.to_time) values.to ||= values.from || dayOf(Date.now());
    const { since, until } = periodOf(values);
    if (since && until && since > until) throw new ApiError(400, "period", "“From” is later than “To”.");
    show(values);
  }

  const element = form(apply, controls, submitButton("Apply"));
  const summary = el("summary", "Filter", isSet && [": ", el("strong", joined(chosenIn(controls), " · "))]);
  const clear = isSet && button("Clear", () => show({}), "quiet");
  return { isSet, element: [el("details.filters", summary, element), clear] };
}

/** What each field is set to, in a few words. */
function chosenIn(controls) {
  return [...controls.children].map((part) => {
    const label = part.querySelector("legend, span").textContent;
    const [control, clock] = part.querySelectorAll("[name]");
    if (control.type === "checkbox") return control.checked && label;
    if (!control.value) return null;
    if (clock) return `${label} ${dayInWords(new Date(`${control.value}T00:00`))} ${clock.value}`;
    return quoted(control.selectedOptions?.[0].text ?? control.value);
  });
}
