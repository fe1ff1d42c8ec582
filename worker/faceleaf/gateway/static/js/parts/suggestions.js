// Text fields that suggest the names of people, lists and cameras.

import { el, fill, joined, quoted } from "../dom.js";
import { afterTyping, field, requiredInput } from "./forms.js";

const MOST = 8;
const ALERTS_LOOKED_AT = 200;
let fields = 0;

/**
 * A labelled `input` with a list of suggestions, which `find(typed)` gives.
 *
 * A browser's own `datalist` would hide “José” from someone who typed “jose”.
 */
export function suggestingField(label, input, find) {
  const list = el("ul.suggestions", { id: `suggestions-${++fields}`, role: "listbox", "aria-label": "Suggestions" });
  let active = -1;

  function offer(texts) {
    const option = (text, place) =>
      el("li", { id: `${list.id}-${place}`, role: "option", onclick: () => choose(text) }, quoted(text));
    fill(list, texts.map(option));
    list.hidden = !texts.length;
    input.ariaExpanded = String(!list.hidden);
    activate(-1);
  }

  function activate(place) {
    active = place;
    [...list.children].forEach((option, its) => (option.ariaSelected = String(its === active)));
    input.setAttribute("aria-activedescendant", list.children[active]?.id ?? "");
    list.children[active]?.scrollIntoView({ block: "nearest" });
  }

  function choose(text) {
    input.value = text;
    offer([]);
    input.dispatchEvent(new Event("chosen"));
  }

  async function suggest() {
    const typed = input.value;
    const texts = await find(typed.trim()).catch(() => []); // a name can still be typed
    if (typed !== input.value || document.activeElement !== input) return;
    offer(texts.length === 1 && texts[0] === typed ? [] : texts.slice(0, MOST));
  }

  function onKey(event) {
    const size = list.children.length;
    if (event.key === "ArrowDown") size ? activate((active + 1) % size) : suggest();
    else if (event.key === "ArrowUp" && size) activate((Math.max(active, 0) + size - 1) % size);
    else if (event.key === "Enter" && active >= 0) choose(list.children[active].textContent);
    else if (event.key === "Escape" && size) offer([]);
    else return;
    event.preventDefault();
  }

  input.role = "combobox";
  input.setAttribute("aria-controls", list.id);
  input.addEventListener("keydown", onKey);
  input.addEventListener("click", suggest);
  for (const type of ["input", "blur"]) input.addEventListener(type, () => offer([]));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // the field keeps the focus
  afterTyping(input, suggest);
  offer([]);
  return el("div.suggesting", field(label, input), list);
}

/** A field for a person's name. It suggests known names, so that a second spelling does not make a second person. */
export function nameField(view, label, value) {
  const input = requiredInput({ value });
  // A stored name may start or end with a space, so the one that was filled in is kept as it is.
  const read = () => (input.value === value ? value : input.value.trim());
  return { input, read, element: suggestingField(label, input, peopleFinder(view)) };
}

/** A key that may not list people is offered those whom the latest alerts name. */
export function peopleFinder(view) {
  const ofAlerts = finderAmong(async () => {
    const { alerts } = view.feed ? await view.api.get("/alerts", { limit: ALERTS_LOOKED_AT }) : { alerts: [] };
    return alerts.map(({ match }) => match?.person).filter(Boolean);
  });
  return async (query) => {
    if (!query) return [];
    if (!view.can("manage")) return ofAlerts(query);
    return (await view.api.get("/people", { query, limit: MOST })).people.map(({ person }) => person);
  };
}

export function listFinder(view) {
  return finderAmong(async () => (await view.api.lists()).map(({ name }) => name));
}

export function cameraFinder(view) {
  return async (typed) => matching(view.health?.status?.cameras.map(({ camera }) => camera) ?? [], typed);
}

/** Links to the same screen, for the people whom a name that found nothing may have meant. */
export function didYouMean(view, screen) {
  const element = el("span");
  const typed = view.query.person;
  const linkTo = (person) => el("a", { href: view.link(screen, { ...view.query, person }) }, quoted(person));
  peopleFinder(view)(typed).then(
    (names) => {
      const others = names.includes(typed) ? [] : names.slice(0, MOST);
      if (others.length) fill(element, " Did you mean ", joined(others.map(linkTo), " or "), "?");
    },
    () => {},
  );
  return element;
}

function finderAmong(readNames) {
  let names;
  return async (typed) => matching((names ??= await readNames()), typed);
}

function matching(names, typed) {
  const plain = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  return [...new Set(names)].filter((name) => plain(name).includes(plain(typed)));
}
