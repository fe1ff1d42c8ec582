// Which key did what, and when.

import { button, el, joined, quoted } from "../dom.js";
import { choiceFilter, filters, periodFilter, periodOf, textFilter } from "../parts/filters.js";
import { checkbox } from "../parts/forms.js";
import { heading } from "../parts/labels.js";
import { empty, forEngineers } from "../parts/states.js";
import { didYouMean, peopleFinder } from "../parts/suggestions.js";
import { pagedTable } from "../parts/table.js";
import { count, when } from "../words.js";

const PAGE = 50;
const NAMED = 5;
const ACTIONS = {
  search: "Searched",
  verify: "Checked a face against a name",
  enroll: "Added photos",
  upsert: "Stored named faces",
  update: "Changed a face's details",
  label: "Named faces",
  rename: "Renamed or merged",
  watch: "Put on a watchlist",
  unwatch: "Took off a watchlist",
  delete: "Deleted faces",
  erase: "Erased",
  export: "Exported",
  group: "Grouped unknown visitors",
  view_alerts: "Viewed alerts",
  verdict: "Marked an alert",
  view_exclusions: "Viewed look-alikes",
  forget: "Removed a look-alike",
  view_people: "Viewed the list of people",
  view_person: "Viewed a person",
  view_faces: "Viewed faces",
  view_picture: "Viewed a picture",
  view_watchlists: "Viewed the watchlists",
  view_visitors: "Viewed unknown visitors",
  add_rule: "Added a rule",
  remove_rule: "Removed a rule",
  forget_camera: "Forgot a camera",
  view_visits: "Viewed visits",
  view_rejections: "Viewed rejections",
  view_audit: "Viewed the audit log",
};
const ATTEMPTS = {
  enroll: "adding photos",
  upsert: "storing named faces",
  update: "changing a face's details",
  label: "naming faces",
  rename: "renaming or merging",
  watch: "putting on a watchlist",
  unwatch: "taking off a watchlist",
  delete: "deleting faces",
  erase: "erasing",
};
const PLAIN_DETAILS = ["camera", "from", "photo", "photos", "rule", "to", "verdict", "verified", "watchlist"];
const UNCONFIRMED = ["timeout", "stale", "unavailable"]; // after these errors a change may still take effect

export function auditScreen(view) {
  const { key, action, person } = view.query;
  const pictures = Boolean(view.query.pictures) || action === "view_picture";
  const wanted = { key, action, person, pictures, ...periodOf(view.query) };
  const filter = filters(
    view,
    periodFilter(view),
    textFilter(view, "person", "Person", peopleFinder(view)),
    textFilter(view, "key", "Key"),
    choiceFilter(view, "action", "Did", [["", "Anything"], ...Object.entries(ACTIONS)]),
    checkbox("Include views of pictures", { name: "pictures", checked: pictures }).element,
  );
  const list = pagedTable(["When", "Key", "Did", "Concerning"], {
    place: view.place,
    async read(cursor) {
      const page = await view.api.get("/audit", { ...wanted, cursor, limit: PAGE });
      return { items: page.records, cursor: page.cursor };
    },
    row: (record) => [
      when(record.at),
      [quoted(record.key), record.address && el("p.muted.small", record.address)],
      [did(record), details(record.detail ?? {})],
      subjects(record),
    ],
    whenEmpty: () =>
      filter.isSet
        ? empty("No records match", ["Try fewer filters.", didYouMean(view, "audit")])
        : empty("No records yet"),
  });
  const refresh = button("Refresh", () => list.restart());
  return [
    heading("Audit log", "Who searched, viewed, changed or erased what, newest first.", refresh),
    el("div.toolbar", filter.element),
    list.element,
  ];
}

/** A change that did not end well is not worded as done. */
function did({ action, outcome, detail }) {
  const words = ACTIONS[action] ?? action;
  if (!outcome || outcome === "done") return words;
  if (outcome === "partial") return [el("strong", "Partly: "), words];
  const isOpen = outcome === "unknown" || UNCONFIRMED.includes(detail.error);
  return [el("strong.wrong", isOpen ? "Not confirmed: " : "Failed: "), ATTEMPTS[action] ?? action];
}

function details(detail) {
  const pairs = (isWanted) =>
    Object.entries(detail)
      .filter(([name]) => PLAIN_DETAILS.includes(name) === isWanted)
      .map(([name, value]) => [`${name.replaceAll("_", " ")}: `, quoted(value)]);
  return [
    pairs(true).length > 0 && el("p.muted.small", joined(pairs(true), " · ")),
    pairs(false).length > 0 && forEngineers(el("p", joined(pairs(false), " · "))),
  ];
}

function subjects({ people = [], ids = [] }) {
  if (!people.length && !ids.length) return "–";
  const listed = (texts) => joined(texts.map(quoted));
  const folded = (texts, ...noun) => el("details.small", el("summary", count(texts.length, ...noun)), listed(texts));
  return [
    people.length > NAMED ? folded(people, "person", "people") : el("p", listed(people)),
    ids.length > 0 && folded(ids, "face"),
  ];
}
