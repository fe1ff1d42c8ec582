// The screens, who may open each, and their addresses: #/GALLERY/SCREEN?QUERY.

import { withQuery } from "./api.js";
import { alertsScreen } from "./screens/alerts.js";
import { auditScreen } from "./screens/audit.js";
import { camerasScreen } from "./screens/cameras.js";
import { enrollScreen } from "./screens/enroll.js";
import { healthScreen } from "./screens/health.js";
import { peopleScreen } from "./screens/people.js";
import { personScreen } from "./screens/person.js";
import { rejectionsScreen } from "./screens/rejections.js";
import { rulesScreen } from "./screens/rules.js";
import { searchScreen } from "./screens/search.js";
import { visitorsScreen } from "./screens/visitors.js";
import { watchlistsScreen } from "./screens/watchlists.js";

/** In the menu's order. Any of a screen's `scopes` opens it. A screen `under` another has no entry of its own. */
export const SCREENS = [
  { name: "alerts", title: "Alerts", scopes: ["monitor", "review"], draw: alertsScreen },
  { name: "search", title: "Search", scopes: ["search"], draw: searchScreen },
  { name: "people", title: "People", scopes: ["manage"], draw: peopleScreen },
  { name: "person", title: "Person", scopes: ["manage"], draw: personScreen, under: "people" },
  { name: "watchlists", title: "Watchlists", scopes: ["manage"], draw: watchlistsScreen },
  { name: "enroll", title: "Add a person", scopes: ["enroll"], draw: enrollScreen },
  { name: "visitors", title: "Unknown visitors", scopes: ["manage"], draw: visitorsScreen },
  { name: "cameras", title: "Cameras", scopes: ["monitor"], draw: camerasScreen },
  { name: "rules", title: "Rules", scopes: ["monitor"], draw: rulesScreen },
  { name: "health", title: "Health", scopes: ["monitor"], draw: healthScreen },
  { name: "rejections", title: "Rejections", scopes: ["monitor"], draw: rejectionsScreen },
  { name: "audit", title: "Audit log", scopes: ["manage"], draw: auditScreen },
];

export function addressOf(gallery, screen = "", query = {}) {
  return withQuery(`#/${gallery}/${screen}`, query);
}

export function currentRoute() {
  const [, gallery, screen, query] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/s) ?? [];
  return { gallery, screen, query: Object.fromEntries(new URLSearchParams(query)) };
}
