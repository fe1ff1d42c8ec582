// One watchlist at a time, and who is on it.

import { confirmUnwatch, watchPerson } from "../dialogs/watch.js";
import { button, el, named, quoted } from "../dom.js";
import { field, select } from "../parts/forms.js";
import { heading, personName, tabs, withSize } from "../parts/labels.js";
import { facePicture, personPicture } from "../parts/pictures.js";
import { empty } from "../parts/states.js";
import { lastMoment } from "../words.js";
import { nameList } from "./people.js";

const MOST_TABS = 8;

export async function watchlistsScreen(view) {
  const [lists, { rules }] = await Promise.all([view.api.lists(), view.api.get("/rules").catch(() => ({}))]);
  const watchlist = view.query.list ?? lists[0]?.name;
  const add = async () => {
    const list = await watchPerson(view, { watchlist });
    if (list !== undefined) view.go({ list });
  };
  const title = heading(
    "Watchlists",
    "The people whom the cameras look out for.",
    button("Add someone…", add, "primary"),
  );
  if (watchlist === undefined) return [title, empty("Nobody is watched", "Press “Add someone” to start a list.")];
  view.query.list = watchlist;
  return [
    title,
    listChoice(view, lists, watchlist),
    rules &&
      el(
        "p.muted",
        effectOf(rules.filter((rule) => rule.watchlist === watchlist)),
        " ",
        el("a", { href: view.link("rules") }, "Rules"),
      ),
    nameList(view, {
      async read(options) {
        const page = await view.api.get("/watchlists", { watchlist, ...options });
        return { ...page, items: page.watched };
      },
      row: (entry) => watchedTile(view, entry, watchlist),
      whenEmpty: () => empty(["Nobody is on ", quoted(watchlist)]),
    }),
  ];
}

function listChoice(view, lists, shown) {
  const all = lists.some(({ name }) => name === shown) ? lists : [...lists, { name: shown, size: 0 }];
  if (all.length <= MOST_TABS) {
    const tab = ({ name, size }) => [
      withSize(quoted(name), size),
      view.link("watchlists", { list: name }),
      name === shown,
    ];
    return tabs("Watchlist", all.map(tab));
  }
  const options = all.map(({ name, size }) => [name, `${name} (${size.toLocaleString()})`]);
  const onchange = (event) => view.go({ list: event.target.value });
  return el("div.narrow", field("Watchlist", select(options, shown, { onchange })));
}

function effectOf(rules) {
  if (!rules.length) return "Anyone on this list raises an alert, at every camera and hour.";
  return rules.every((rule) => rule.silent)
    ? "This list raises no alerts."
    : "This list raises alerts only by its rules.";
}

function watchedTile(view, { person, id, until }, watchlist) {
  const stop = async () => (await confirmUnwatch(view, { person, id, watchlist })) && view.reload();
  const end = Object.hasOwn(until, watchlist) ? until[watchlist] : null;
  const change = async () => (await watchPerson(view, { person, watchlist, until: end })) && view.reload();
  const unnamed = el("a", { href: view.link("search", { id }), title: id }, "A face with no name");
  return el(
    "li.card.tile",
    person ? personPicture(view, person) : facePicture(view, id),
    el(
      "div.grow",
      el("strong", person ? personName(view, person) : unnamed),
      !person && !view.gallery.thumbnails && el("p.muted.small", quoted(id)),
      el("p.muted.small", end === null ? "No end date" : `Until ${lastMoment(end)}`),
    ),
    el(
      "div.tile-actions",
      person && named(button("End date", change, "quiet"), `End date of ${person}`),
      named(button("Take off", stop, "quiet"), `Take off ${person ?? "this face"}`),
    ),
  );
}
