// Alerts as they come, above their history.

import { button, el, fill } from "../dom.js";
import { alertCard } from "../parts/alert-card.js";
import { isChimeOn, setChime } from "../parts/chime.js";
import { filters, isFiltered, periodFilter, sinceOf, textFilter } from "../parts/filters.js";
import { checkbox } from "../parts/forms.js";
import { heading } from "../parts/labels.js";
import { PagedList } from "../parts/paged-list.js";
import { empty, notice } from "../parts/states.js";

const PAGE = 30;
const MOST_ADDED = 200; // then the list starts again, so that a page left open does not grow for ever
const STATES = { connecting: "Connecting…", live: "Live", lost: "Not connected" };

export function alertsScreen(view) {
  const { feed, signal } = view;
  const { person, watchlist, camera } = view.query;
  const wanted = { person, watchlist, camera, since: sinceOf(view.query) };
  const markIfNew = (card) => (card.classList.toggle("new", feed.unseen.has(card.dataset.alert)), card);
  const list = new PagedList({
    async read(cursor) {
      await feed.started;
      const page = await view.api.get("/alerts", { ...wanted, cursor, limit: PAGE });
      return { items: page.alerts, cursor: page.cursor };
    },
    keyOf: (alert) => alert.alert_id,
    row: (alert) => markIfNew(alertCard(view, alert)),
    whenEmpty: () =>
      isFiltered(view)
        ? empty("No alerts match", "Names must be typed in full, with their capitals.")
        : empty("No alerts", "When a camera sees someone who is on a watchlist, it shows here at once."),
  });

  let added = 0;
  function add({ detail: alert }) {
    if (!fits(alert, wanted)) return;
    list.putFirst(alert);
    if (++added % MOST_ADDED === 0) list.restart({ keepRows: true });
  }

  const state = el("span.live", { role: "status" });
  const markSeen = button("Mark all as seen", () => feed.markSeen());
  function drawState() {
    state.dataset.state = feed.state;
    if (state.textContent !== STATES[feed.state]) fill(state, STATES[feed.state]);
    markSeen.hidden = !feed.unseen.size;
    list.element.querySelectorAll(".alert.new").forEach(markIfNew);
  }

  feed.addEventListener("alert", add, { signal });
  feed.addEventListener("outdated", () => list.restart({ keepRows: true }), { signal });
  feed.addEventListener("change", drawState, { signal });
  drawState();

  const sound = checkbox("Sound", { checked: isChimeOn(), onchange: (event) => setChime(event.target.checked) });
  return [
    heading("Alerts", "A match can be wrong. Check for yourself before you act.", markSeen, sound.element, state),
    view.gallery.max_distance === null &&
      notice("warn", "This gallery has no limit for a match, so it raises no alerts until one is set."),
    filters(
      view,
      textFilter(view, "person", "Person"),
      textFilter(view, "watchlist", "Watchlist"),
      textFilter(view, "camera", "Camera"),
      periodFilter(view),
    ),
    list.element,
  ];
}

function fits({ match, sighting }, wanted) {
  const actual = { person: match?.person, watchlist: match?.tags?.watchlist, camera: sighting.camera };
  return Object.entries(actual).every(([name, value]) => !wanted[name] || wanted[name].normalize() === value);
}
