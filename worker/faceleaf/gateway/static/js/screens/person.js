// One person: their watchlists, what can be done with them, and all that is known of them.

import { erasePerson } from "../dialogs/erase.js";
import { renamePerson } from "../dialogs/rename.js";
import { confirmUnwatch, watchPerson } from "../dialogs/watch.js";
import { button, el, link, named, quoted } from "../dom.js";
import { alertTime } from "../parts/alert-card.js";
import { alertList } from "../parts/alert-list.js";
import { downloadJson } from "../parts/download.js";
import { cameraFilter, filters, periodFilter, periodOf } from "../parts/filters.js";
import { tabs, watchlistTags, withSize } from "../parts/labels.js";
import { faceList, lookAlikeList, lookAlikesOf } from "../parts/person-records.js";
import { personPicture } from "../parts/pictures.js";
import { receipt, saveReceipt } from "../parts/receipt.js";
import { empty } from "../parts/states.js";
import { toastError } from "../parts/toast.js";
import { visitList } from "../parts/visit-list.js";
import { tabStorage } from "../place.js";
import { ago, count } from "../words.js";

export async function personScreen(view) {
  const back = el("a.back", { href: view.link("people") }, "← People");
  const erased = view.memory.get("receipt") ?? tabStorage.get("receipt");
  if (erased && erased.erased_at === view.place.get("receipt")) return [back, receipt(view, erased)];
  const known = view.query.name && (await readPerson(view, view.query.name));
  if (known) return [back, profile(view, known), records(view, known)];
  const renamed = await nameOfToday(view);
  if (renamed && !view.signal.aborted) location.replace(view.link("person", { name: renamed }));
  return !renamed && [back, empty("Nobody has this name", "They may have been renamed or erased.")];
}

/** Null if nothing has this name. Someone whose last face is gone may still have alerts. */
async function readPerson(view, typed) {
  const { api } = view;
  const person = typed.normalize();
  const [found, alerts, { exclusions }, { watched }] = await Promise.all([
    api.findPerson(person),
    api.get("/alerts", { person, limit: 1 }),
    api.get("/exclusions", { person }),
    api.get("/watchlists", { prefix: person, like: person }),
  ]);
  if (!found && !alerts.total && !exclusions.length) return null;
  const hasVisits = found?.total > 0 && view.gallery.max_distance !== null;
  const visits = hasVisits ? await api.get("/visits", { person, limit: 1 }) : { visits: [], total: 0 };
  const until = watched.find((entry) => entry.person === person)?.until ?? {};
  return { person, total: 0, watchlists: [], ...found, until, alerts, visits, lookAlikes: lookAlikesOf(exclusions) };
}

/** The link of an alert that was shown before a rename has the old name, and the alert itself has the new one. */
async function nameOfToday({ api, query: { name, alert, at } }) {
  if (!alert) return null;
  const { alerts } = await api.get("/alerts", { since: at, until: at });
  const today = alerts.find(({ alert_id }) => alert_id === alert)?.match?.person;
  return today === name ? null : today;
}

function profile(view, known) {
  const { person, total, watchlists, until } = known;
  const thenReload = (step) => async () => (await step()) && view.reload();

  async function rename() {
    const to = await renamePerson(view, known);
    if (to && !view.signal.aborted) location.replace(view.link("person", { name: to }));
  }

  async function exportAll() {
    try {
      downloadJson(`${person}.json`, await view.api.get("/person/export", { name: person }));
    } catch (error) {
      toastError(error, "Nothing was exported.");
    }
  }

  async function erase() {
    const erased = await erasePerson(view, person);
    if (!erased) return;
    if (view.signal.aborted) return saveReceipt(erased); // the user left meanwhile, and it comes only once
    view.memory.set("receipt", erased);
    tabStorage.set("receipt", erased);
    view.remember({});
    view.place.set({ receipt: erased.erased_at, scroll: 0 });
    view.reload();
  }

  const watchRow = (watchlist) => {
    const end = Object.hasOwn(until, watchlist) ? until[watchlist] : null;
    const change = thenReload(() => watchPerson(view, { person, watchlist, until: end }));
    const stop = thenReload(() => confirmUnwatch(view, { person, watchlist }));
    return el(
      "li",
      watchlistTags([watchlist], until),
      named(button("End date", change, "quiet"), `End date on ${watchlist}`),
      named(button("Take off", stop, "quiet"), `Take off ${watchlist}`),
    );
  };
  const watch = thenReload(() => watchPerson(view, { person }));
  return el(
    "div.card.stack",
    el(
      "div.beside.profile",
      total > 0 && personPicture(view, person),
      el(
        "div.grow",
        el("h1", quoted(person)),
        lastSeen(known),
        el("p.muted", count(total, "stored face"), !watchlists.length && " · Not watched"),
        el("ul.watches", watchlists.map(watchRow)),
      ),
    ),
    el(
      "div.buttons",
      button("Watch…", watch),
      view.gallery.photos && link("Add photos", view.link("enroll", { name: person })),
      button("Rename or merge…", rename),
      button("Export", exportAll),
      button("Erase…", erase, "risky"),
    ),
  );
}

function lastSeen({ alerts, visits }) {
  const alerted = alerts.alerts.filter(({ verdict }) => verdict?.verdict !== "wrong");
  const sightings = [...visits.visits, ...alerted.map((alert) => ({ ...alert.sighting, seen_at: alertTime(alert) }))];
  const [last] = sightings.filter(({ seen_at }) => seen_at).sort((one, other) => other.seen_at - one.seen_at);
  return (
    last && el("p", "Last seen ", last.camera && ["at ", el("strong", quoted(last.camera)), " "], ago(last.seen_at))
  );
}

function records(view, { person, total, alerts, visits, lookAlikes }) {
  const wanted = { person, camera: view.query.camera, ...periodOf(view.query) };
  const whenEmpty = () => empty("No alerts");
  const readVisits = (options) => view.api.get("/visits", { person, ...options });
  const kinds = [
    ["visits", "Visits", visits.total, () => (total ? visitList(view, readVisits) : empty("No visits"))],
    ["alerts", "Alerts", alerts.total, () => alertList(view, wanted, { whenEmpty }).element],
    ["faces", "Stored faces", total, () => faceList(view, person)],
    ["look-alikes", "Look-alikes", lookAlikes.length, () => lookAlikeList(view, lookAlikes)],
  ];
  const [shown, , , draw] =
    kinds.find(([kind]) => kind === view.query.show) ?? kinds.find(([, , size]) => size) ?? kinds[0];
  view.remember(Object.assign(view.query, { show: shown })); // a first visit or alert must not change the tab
  const tab = ([show, label, size]) => [
    withSize(label, size),
    view.link("person", { ...view.query, show }),
    show === shown,
  ];
  const isByTime = shown === "visits" || shown === "alerts";
  return [
    el(
      "div.toolbar",
      tabs("Records to show", kinds.map(tab)),
      isByTime && filters(view, periodFilter(view), cameraFilter(view)).element,
    ),
    draw(),
  ];
}
