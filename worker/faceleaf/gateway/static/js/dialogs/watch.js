// Putting a person on a watchlist, and taking them off.

import { el, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { field, requiredInput, suggestionsFor } from "../parts/forms.js";
import { notice } from "../parts/states.js";
import { toast } from "../parts/toast.js";
import { spellList } from "./confirm.js";

export function watchPerson(view, person) {
  const input = requiredInput({ placeholder: "Such as Banned or VIP" });
  const suggestions = suggestionsFor(input);
  view.api.get("/lists").then(
    ({ lists }) => suggestions.offer(lists.map(({ name }) => name)),
    () => {}, // a name can still be typed
  );
  return ask({
    title: ["Watch ", quoted(person)],
    body: [
      field("Watchlist", input, suggestions.element),
      el("p.muted", "Choose a list, or type a new name. A camera that sees this person then raises an alert."),
      view.gallery.max_distance === null &&
        notice("warn", "This gallery has no limit for a match, so it raises no alerts until one is set."),
    ],
    agree: "Watch",
    async action() {
      const watchlist = await spellList(view, input.value.trim());
      if (!watchlist) return false;
      await view.api.post("/person/watch", { person, watchlist });
      toast([quoted(person), " is now watched."]);
    },
  });
}

/** For a `person` and one `watchlist`, or for the `id` of a face with no name and all its lists. */
export function confirmUnwatch(view, { person, watchlist, id }) {
  return ask({
    title: person ? ["Take ", quoted(person), " off ", quoted(watchlist), "?"] : "Stop watching this face?",
    body: el("p", person ? "This list raises no more alerts for them." : "It raises no more alerts, and may expire."),
    agree: person ? "Take off" : "Stop watching",
    dangerous: true,
    action: () =>
      person ? view.api.post("/person/unwatch", { person, watchlist }) : view.api.send({ op: "unwatch", id }),
  });
}
