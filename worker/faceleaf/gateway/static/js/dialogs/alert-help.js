// What the figures, answers and keys of an alert mean.

import { button, el } from "../dom.js";
import { open } from "../parts/dialog.js";
import { matchRule } from "../words.js";

export function showAlertHelp(view) {
  const topic = (title, ...text) => el("div", el("h3", title), el("p", text));
  const key = (letter) => el("kbd", letter);
  const usualLimit = matchRule(view.gallery);
  const scale =
    view.gallery.metric === "cosine"
      ? ["Similarity", "The nearer it is to 1, the more alike the faces are. "]
      : ["Distance", "The nearer it is to 0, the more alike the faces are. "];
  const close = button("Close", () => dialog.close());
  const dialog = open(
    "Handling alerts",
    el(
      "div.stack",
      el("p", "Press the faces to enlarge them. Any answer takes the alert off everyone's list, and shows your name."),
      view.can("review")
        ? [
            topic("Yes", "The alert is right."),
            topic("No", "The alert is wrong. A look-alike then raises no more alerts for that person."),
          ]
        : el("p", "Your key can mark an alert as seen, but cannot say whether it is right."),
      topic("Seen", "You have dealt with the alert, without saying whether it is right."),
      topic(...scale, usualLimit && `${usualLimit} A rule can set its own limit.`),
      el(
        "div.pointer-only",
        topic(
          "Keys",
          [key("J"), " and ", key("K"), " choose an alert, ", key("E"), " enlarges it,"],
          " and the letter on a button presses it.",
        ),
      ),
      el("div.buttons", close),
    ),
  );
  dialog.scrollTop = 0; // the focus on “Close” scrolls a phone to the end
}
