// When and where the cameras stored somebody's face.

import { el, fill, quoted } from "../dom.js";
import { ago, closeness, count, when } from "../words.js";
import { periodOf } from "./filters.js";
import { watchlistTags } from "./labels.js";
import { PagedList } from "./paged-list.js";
import { facePicture } from "./pictures.js";
import { empty } from "./states.js";

const PAGE = 24;

/** `read(options)` asks the gateway for a page of visits. The period and the camera are those in the address. */
export function visitList(view, read, place = view.place) {
  const wanted = { camera: view.query.camera, ...periodOf(view.query) };
  const isFiltered = Object.values(wanted).some(Boolean);
  if (view.gallery.max_distance === null) {
    return empty("Visits cannot be found", "No limit for a match is set. Tell whoever looks after Faceleaf.");
  }
  const summary = el("p.muted");
  const list = new PagedList({
    place,
    rows: el("ul.tiles.visits"),
    async read(cursor) {
      const page = await read({ ...wanted, cursor, limit: PAGE });
      return { ...page, items: page.visits };
    },
    row: (visit) => visitTile(view, visit),
    onDrawn: ({ total }) => fill(summary, total > 0 && `${count(total, "visit")}, newest first`),
    whenEmpty: () =>
      isFiltered
        ? empty("No visits match", "Try a longer time, or any camera.")
        : empty("No visits", "No camera has stored this face. Some cameras raise alerts without storing visits."),
  });
  return el("div.stack", summary, list.element);
}

function visitTile(view, { id, camera, seen_at, person, distance, watchlists }) {
  return el(
    "li.card.tile",
    view.can("manage") && facePicture(view, id),
    el(
      "div.grow",
      el("strong", quoted(camera)),
      seen_at && el("p.small", when(seen_at)),
      el(
        "p.muted.small",
        seen_at && [ago(seen_at), " · "],
        person ? quoted(person) : closeness(view.gallery, distance),
      ),
      !person && el("div.title-row", watchlistTags(watchlists ?? [])),
    ),
  );
}
