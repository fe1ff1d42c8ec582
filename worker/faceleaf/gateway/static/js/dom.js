// Building elements. A string child always becomes a text node, so nobody's text is ever read as markup.

/** `el("a.button.quiet", { href, onclick }, "Text")`. The attributes may be left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

/** Replaces an element's children. Arrays are flattened; null, undefined and false are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

function isPresent(value) {
  return value !== null && value !== undefined && value !== false;
}

/** Text that a user chose, isolated so that right-to-left letters cannot reorder the words around it. */
export function quoted(text) {
  return el("bdi", text);
}

export function joined(items, separator = ", ") {
  return items.filter(Boolean).flatMap((item, place) => (place ? [separator, item] : [item]));
}

export function button(label, onclick, style = "plain") {
  return el(`button.button.${style}`, { type: "button", onclick }, label);
}

export function link(label, href, style = "plain") {
  return el(`a.button.${style}`, { href }, label);
}

/** Gives a control a fuller name for screen readers, where several have the same text. */
export function named(control, name) {
  control.ariaLabel = name;
  return control;
}

export function focusOn(element, options) {
  element.tabIndex = -1;
  element.focus(options);
}
