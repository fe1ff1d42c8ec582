// Finding a person by name.

import { el, quoted } from "../dom.js";
import { afterTyping, field, textInput } from "../parts/forms.js";
import { heading, watchlistTags } from "../parts/labels.js";
import { PagedList } from "../parts/paged-list.js";
import { personPicture } from "../parts/pictures.js";
import { empty } from "../parts/states.js";
import { count } from "../words.js";

const PAGE = 60;

export function peopleScreen(view) {
  const input = textInput({ type: "search", value: view.query.prefix, placeholder: "Any word of a name" });
  const typed = () => input.value.trimStart();
  const partial = el(
    "p.muted",
    { hidden: true },
    "These are only some of the people. Type more of a name to find one.",
  );
  const list = new PagedList({
    rows: el("ul.tiles"),
    async read(cursor) {
      const prefix = typed();
      const page = await view.api.get("/people", { query: prefix, limit: PAGE, cursor });
      if (prefix === typed()) partial.hidden = !page.cursor;
      return { items: page.people, cursor: page.cursor };
    },
    keyOf: ({ person }) => person,
    row: ({ person, faces, watchlists }) => personTile(view, person, watchlists, count(faces, "face")),
    whenEmpty: () =>
      typed()
        ? empty(["No name starts with “", quoted(typed()), "”"], "Check the spelling, or try fewer letters.")
        : empty("Nobody is here yet", "Add a person from photos, or give a name to an unknown visitor."),
  });
  afterTyping(input, () => {
    view.remember({ prefix: typed() });
    list.restart({ keepRows: true });
  });
  return [
    heading("People", "Everyone who has a name in this gallery."),
    el("div.finder", { role: "search" }, field("Find a person", input)),
    partial,
    list.element,
  ];
}

export function personTile(view, name, watchlists, note) {
  return el(
    "li",
    el(
      "a.card.tile",
      { href: view.link("person", { name }) },
      personPicture(view, name),
      el(
        "div.grow",
        el("strong", quoted(name)),
        el("div.title-row", note && el("span.muted", note), watchlistTags(watchlists)),
      ),
    ),
  );
}
