// Putting a person on a watchlist, and taking them off.

import { ApiError } from "../api.js";
import { el, quoted } from "../dom.js";
import { ask } from "../parts/dialog.js";
import { dayOf, endOfDay, field, requiredInput } from "../parts/forms.js";
import { notice } from "../parts/states.js";
import { listFinder, nameField, suggestingField } from "../parts/suggestions.js";
import { toast } from "../parts/toast.js";
import { lastMoment } from "../words.js";
import { spellList, spellPerson } from "./confirm.js";

/** Asks for the `person` unless one is given. `watchlist` and `until` are filled in. Resolves to the list's name. */
export function watchPerson(view, { person, watchlist, until }) {
  const name = !person && nameField(view, "Person");
  const list = requiredInput({ value: watchlist, placeholder: "Choose one, or type a new name" });
  const lastDay = el("input", { type: "date", min: dayOf(Date.now()), value: until && dayOf(until - 1) });
  return ask({
    title: person ? ["Watch ", quoted(person)] : "Add someone to a watchlist",
    body: [
      name && name.element,
      suggestingField("Watchlist", list, listFinder(view)),
      field("Last day", lastDay),
      el("p.muted.small", "After the last day they come off the list by themselves. Leave it empty for no end."),
      view.gallery.max_distance === null &&
        notice("warn", "This gallery has no limit for a match, so it raises no alerts until one is set."),
    ],
    agree: "Watch",
    async action() {
      const who = person ?? (await knownPerson(view, name.read()));
      const chosen = who && (await spellList(view, list.value.trim()));
      if (!chosen) return false;
      const end = lastDay.value ? endOfDay(lastDay.value) : null;
      await view.api.post("/person/watch", { person: who, watchlist: chosen, until: end });
      toast([quoted(who), " is now on ", quoted(chosen), end && ` until ${lastMoment(end)}`, "."]);
      view.health.check();
      return chosen.normalize();
    },
  });
}

async function knownPerson(view, typed) {
  const name = await spellPerson(view, typed);
  if (!name || (await view.api.findPerson(name))) return name;
  throw new ApiError(404, "no_person", "Nobody has that name. Choose one of the suggestions, or add the person first.");
}

/** For a `person`, or for the `id` of a face with no name. */
export function confirmUnwatch(view, { person, watchlist, id }) {
  return ask({
    title: ["Take ", person ? quoted(person) : "this face", " off ", quoted(watchlist), "?"],
    body: el("p", "This list raises no more alerts for them.", !person && " A face on no list may expire."),
    agree: "Take off",
    dangerous: true,
    async action() {
      if (person) await view.api.post("/person/unwatch", { person, watchlist });
      else await view.api.send({ op: "unwatch", id, watchlist });
      view.health.check();
    },
  });
}
