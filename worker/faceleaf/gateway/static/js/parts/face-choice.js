// Faces to tick. All start ticked, so that the user only takes out those that show someone else.

import { el, quoted } from "../dom.js";
import { count, when } from "../words.js";
import { PagedList, pageOf } from "./paged-list.js";
import { facePicture } from "./pictures.js";

const PAGE = 48;

/** `describe(ids)` gives a page's faces, each of which may have a `note`. `keep(ids)` gives those still ticked. */
export function faceChoice(view, ids, describe) {
  const unticked = new Set();
  const row = ({ id, ref, camera, seen_at, note }) => {
    const onchange = (event) => (event.target.checked ? unticked.delete(id) : unticked.add(id));
    const picture = facePicture(view, id);
    const text = [
      (!picture || !(camera || seen_at)) && el("p", quoted(ref ?? id)),
      camera && el("p", quoted(camera)),
      seen_at && el("p.muted", when(seen_at)),
      note && el("p.muted", note),
    ];
    const box = el("input", { type: "checkbox", checked: !unticked.has(id), onchange });
    return el("li", el("label", box, picture, el("div.small.grow", text)));
  };
  const list = new PagedList({
    rows: el("ul.face-choice"),
    async read(cursor) {
      const page = pageOf(ids, cursor, PAGE);
      return { ...page, items: await describe(page.items), size: page.items.length };
    },
    row,
    whenEmpty: () => null,
  });
  return {
    element: el(
      "fieldset",
      el("legend.muted", `${count(ids.length, "face")}. Untick any that shows someone else.`),
      list.element,
    ),
    keep: (ids) => ids.filter((id) => !unticked.has(id)),
  };
}
