// Which key did what, and when.

import { button, el, joined, quoted } from "../dom.js";
import { choiceFilter, filters, isFiltered, periodFilter, sinceOf, textFilter } from "../parts/filters.js";
import { checkbox } from "../parts/forms.js";
import { heading } from "../parts/labels.js";
import { empty } from "../parts/states.js";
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
  view_exclusions: "Viewed exclusions",
  forget: "Removed an exclusion",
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
const UNCONFIRMED = ["timeout", "stale", "unavailable"]; // after these errors a change may still take effect

export function auditScreen(view) {
  const { key, action, person } = view.query;
  const pictures = Boolean(view.query.pictures) || action === "view_picture";
  const wanted = { key, action, person, pictures, since: sinceOf(view.query) };
  const list = pagedTable(["When", "Key", "Did", "Concerning"], {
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
      isFiltered(view) ? empty("No records match", "Names must be typed in full.") : empty("No records yet"),
  });
  return [
    heading(
      "Audit log",
      "Who searched, viewed, changed or erased what, newest first.",
      button("Refresh", () => list.restart()),
    ),
    filters(
      view,
      textFilter(view, "person", "Person"),
      textFilter(view, "key", "Key"),
      choiceFilter(view, "action", "Did", [["", "Anything"], ...Object.entries(ACTIONS)]),
      periodFilter(view),
      checkbox("Include views of pictures", { name: "pictures", checked: pictures }).element,
    ),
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
  const pairs = Object.entries(detail).map(([name, value]) => [`${name.replaceAll("_", " ")}: `, quoted(value)]);
  return pairs.length > 0 && el("p.muted.small", joined(pairs, " · "));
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
