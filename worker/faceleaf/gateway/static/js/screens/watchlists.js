// Who is watched.

import { confirmUnwatch } from "../dialogs/watch.js";
import { button, el, quoted } from "../dom.js";
import { heading, watchlistTags } from "../parts/labels.js";
import { PagedList } from "../parts/paged-list.js";
import { facePicture } from "../parts/pictures.js";
import { empty } from "../parts/states.js";
import { personTile } from "./people.js";

const PAGE = 60;

export function watchlistsScreen(view) {
  const list = new PagedList({
    rows: el("ul.tiles"),
    async read(cursor) {
      const page = await view.api.get("/watchlists", { cursor, limit: PAGE });
      return { items: page.watched, cursor: page.cursor };
    },
    row: (entry) => (entry.person ? personTile(view, entry.person, entry.watchlists) : faceTile(view, entry)),
    whenEmpty: () =>
      empty(
        "Nobody is watched",
        "Open a person and choose “Watch”.",
        el("a.button.plain", { href: view.link("people") }, "Find a person"),
      ),
  });
  return [heading("Watchlists", "A camera that sees one of these people raises an alert."), list.element];
}

function faceTile(view, { id, watchlists }) {
  const stop = async () => (await confirmUnwatch(view, { id })) && view.reload();
  return el(
    "li.card.tile",
    facePicture(view, id),
    el(
      "div.grow",
      el("strong", "A face with no name"),
      el("p.muted.small", quoted(id)),
      el("div.title-row", watchlistTags(watchlists), button("Stop watching", stop, "quiet")),
    ),
  );
}
