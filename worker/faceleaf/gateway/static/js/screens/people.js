// Finding a person by name.

import { el, fill, link, quoted } from "../dom.js";
import { afterTyping, field, textInput } from "../parts/forms.js";
import { heading, watchlistTags } from "../parts/labels.js";
import { PagedList } from "../parts/paged-list.js";
import { personPicture } from "../parts/pictures.js";
import { empty } from "../parts/states.js";
import { count } from "../words.js";

const PAGE = 36;

export function peopleScreen(view) {
  const add = view.gallery.photos && link("Add a person", view.link("enroll"));
  return [
    heading("People", "Everyone who has a name in this gallery, from A to Z.", add),
    nameList(view, {
      async read(options) {
        const page = await view.api.get("/people", options);
        return { ...page, items: page.people };
      },
      row: ({ person, faces, watchlists }) => personTile(view, person, watchlists, count(faces, "face")),
      whenEmpty: () => empty("Nobody is here yet", "Add a person from photos, or give a name to an unknown visitor."),
    }),
  ];
}

/** A field that finds by any word of a name, the number found, and a page of tiles. */
export function nameList(view, { read, row, whenEmpty }) {
  const input = textInput({ type: "search", value: view.query.find, placeholder: "First name or surname" });
  const typed = () => input.value.trim();
  const size = el("p.muted", { role: "status" });
  const list = new PagedList({
    place: view.place,
    rows: el("ul.tiles"),
    read: (cursor) => read({ query: typed(), limit: PAGE, cursor }),
    keyOf: (entry) => JSON.stringify(entry),
    row,
    onDrawn: ({ total }) => fill(size, total > 0 && [count(total, "person", "people"), typed() && " found"]),
    whenEmpty: () =>
      typed()
        ? empty(["Nobody here is called “", quoted(typed()), "”"], "Check the spelling, or try fewer letters.")
        : whenEmpty(),
  });
  afterTyping(input, () => {
    view.remember({ ...view.query, find: typed() });
    list.restart();
  });
  return [el("div.finder", { role: "search" }, field("Find a person", input), size), list.element];
}

export function personTile(view, name, watchlists, note, href = view.link("person", { name })) {
  return el(
    "li",
    el(
      "a.card.tile",
      { href },
      personPicture(view, name),
      el(
        "div.grow",
        el("strong", quoted(name)),
        el("div.title-row", note && el("span.muted.small", note), watchlistTags(watchlists)),
      ),
    ),
  );
}
