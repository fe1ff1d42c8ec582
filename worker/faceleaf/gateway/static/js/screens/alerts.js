// The inbox that all operators share, and the alerts that have been handled.

import { showAlertHelp } from "../dialogs/alert-help.js";
import { button, el, fill } from "../dom.js";
import { alertList } from "../parts/alert-list.js";
import { isChimeOn, setChime } from "../parts/chime.js";
import { cameraFilter, choiceFilter, filters, periodFilter, periodOf, textFilter } from "../parts/filters.js";
import { checkbox } from "../parts/forms.js";
import { heading, tabs } from "../parts/labels.js";
import { empty, notice } from "../parts/states.js";
import { didYouMean, listFinder, peopleFinder } from "../parts/suggestions.js";
import { toastError } from "../parts/toast.js";
import { giveVerdict } from "../parts/verdicts.js";
import { count } from "../words.js";

const STATES = { connecting: "Connecting…", live: "Live", lost: "Not connected" };
const VERDICTS = [
  ["", "Any"],
  ["right", "Confirmed"],
  ["wrong", "Someone else"],
  ["seen", "Only seen"],
];

export function alertsScreen(view) {
  const { feed, health, query, signal } = view;
  const isInbox = query.show !== "all";
  const { person, watchlist, camera, rule } = query;
  const wanted = { person, watchlist, camera, rule, verdict: isInbox ? "none" : query.verdict, ...periodOf(query) };
  const everything = view.link("alerts", { ...query, show: "all" });
  const filter = filters(
    view,
    periodFilter(view),
    textFilter(view, "person", "Person", peopleFinder(view)),
    cameraFilter(view),
    textFilter(view, "watchlist", "Watchlist", listFinder(view)),
    rule && textFilter(view, "rule", "Rule"),
    !isInbox && choiceFilter(view, "verdict", "Marked as", VERDICTS),
  );

  const found = el("span.muted.end");
  let unhandled = []; // on this page
  const markPage = button("Mark this page as seen", () => markAsSeen(view, unhandled, markPage));
  markPage.hidden = true;
  const list = alertList(view, wanted, {
    onDrawn({ items, total }) {
      unhandled = items.flat().filter((alert) => !alert.verdict);
      markPage.hidden = unhandled.length < 2;
      fill(found, total > 0 && (filter.isSet || !isInbox) && count(total, "alert"));
    },
    whenEmpty() {
      const seeAll = isInbox && el("a.button.plain", { href: everything }, "Look among all alerts");
      if (filter.isSet) return empty("No alerts match", ["Try fewer filters.", didYouMean(view, "alerts")], seeAll);
      const hint = "When a camera sees someone who is on a watchlist, it shows here at once.";
      return empty(isInbox ? "Nothing to handle" : "No alerts", hint, seeAll);
    },
  });

  const [state, waiting, doubt] = [el("span.live", { role: "status" }), el("span.size"), el("div")];
  function drawState() {
    state.dataset.state = feed.state;
    if (state.textContent !== STATES[feed.state]) fill(state, STATES[feed.state]);
    fill(waiting, feed.unhandled?.toLocaleString());
    // A failure has the red bar already.
    const cause = health?.blocker?.level === "warn" ? health.blocker.text : "";
    if (doubt.dataset.shown === cause) return;
    doubt.dataset.shown = cause;
    const remedy = cause !== "" && view.can("manage") && health.blocker.screen;
    const way = remedy && [" ", el("a", { href: view.link(remedy) }, `Open ${remedy}`)];
    fill(doubt, cause !== "" && notice("warn", el("strong", "No alert can arrive. "), cause, way));
  }
  for (const source of [feed, health]) source?.addEventListener("change", drawState, { signal });
  drawState();

  const sound = checkbox("Sound", { checked: isChimeOn(), onchange: (event) => setChime(event.target.checked) });
  return [
    heading(
      "Alerts",
      el("span.wide-only", "A match can be wrong. Compare the faces before you act."),
      sound.element,
      state,
    ),
    doubt,
    el(
      "div.toolbar",
      tabs("Alerts to show", [
        [["To handle ", waiting], view.link("alerts", { ...query, show: null, verdict: null }), isInbox],
        ["All alerts", everything, !isInbox],
      ]),
      filter.element,
      button("Help", () => showAlertHelp(view), "quiet"),
      found,
    ),
    list.element,
    el("div.buttons", markPage),
  ];
}

async function markAsSeen(view, alerts, control) {
  control.disabled = true;
  await giveVerdict(view, alerts, "seen").catch((error) => toastError(error, "Not all alerts were marked."));
  control.disabled = false;
}
