// One sighting: its face beside the stored one, who, where and when, and its verdict.
// A sighting raises an alert for each of the person's lists and rules, so a card is for one or more alerts.

import { button, el, fill, joined, named, quoted } from "../dom.js";
import { ago, closeness, matchRule, when } from "../words.js";
import { open } from "./dialog.js";
import { icon } from "./icons.js";
import { facts, personName, senderFacts, watchlistTags } from "./labels.js";
import { captioned, facePicture, sightingPicture } from "./pictures.js";
import { forEngineers } from "./states.js";
import { verdictControls } from "./verdicts.js";

export function alertTime(alert) {
  return Math.min(alert.sighting.seen_at ?? alert.at, alert.at);
}

/** The same for the alerts of one card. */
export function cardKey(alert) {
  const { sighting, match } = alert;
  return JSON.stringify([sighting.id, sighting.camera, alertTime(alert), match?.person, !match?.person && match?.id]);
}

/** The element has `update(alerts)`, for when the same alerts have been read again. */
export function alertCard(view, alerts) {
  const [alert] = alerts;
  const faces = facesOf(view, alert);
  const [text, controls] = [el("div.alert-text"), verdictControls(view)];
  const card = el(
    "li.card.alert",
    { tabindex: -1 },
    faces.length > 0 &&
      el(
        "button.pair.enlarge",
        {
          type: "button",
          "aria-label": "Enlarge the faces",
          "aria-keyshortcuts": "E",
          onclick: () => enlarge(view, alert, controls),
        },
        faces,
        icon("search"),
      ),
    el("div.grow", text, controls.element),
  );
  let described;
  card.update = (alerts) => {
    const gist = JSON.stringify(alerts.map(({ alert_id, nearer }) => [alert_id, nearer?.person]));
    if (gist !== described) fill(text, description(view, alerts));
    described = gist;
    card.dataset.verdict = controls.show(alerts)?.verdict ?? "none";
  };
  card.update(alerts);
  return card;
}

function facesOf(view, alert) {
  const { match, alert_id } = alert;
  const stored = match && captioned(facePicture(view, match.id, alert_id), "On file");
  return [captioned(sightingPicture(view, alert), "Camera"), stored].filter(Boolean);
}

function enlarge(view, alert, controls) {
  const { match, nearer } = alert;
  const other = nearer && view.can("manage") && captioned(facePicture(view, nearer.id), quoted(nearer.person));
  const close = button("Close", () => dialog.close());
  const faces = el("div.pair.large", facesOf(view, alert), other);
  const answers = controls.copies(() => dialog.close());
  const dialog = open(nameOf(match), el("div.stack", faces, el("div.buttons", answers, close)));
  dialog.classList.add("wide");
  close.focus({ preventScroll: true }); // so that a stray Enter gives no verdict
  dialog.scrollTop = 0;
}

function nameOf(match) {
  if (!match) return "A stranger";
  return match.person ? quoted(match.person) : "A watched face with no name";
}

function description(view, alerts) {
  const [{ match, sighting, alert_id }] = alerts;
  const time = alertTime(alerts[0]);
  const distinct = (valueOf) => [...new Set(alerts.map(valueOf).filter(Boolean))];
  const [lists, rules] = [distinct((each) => each.match?.tags?.watchlist).sort(), distinct((each) => each.rule)];
  const nearer = alerts.find((each) => each.nearer)?.nearer;
  // With the alert, the person's page can find them even if they are renamed while this card is shown.
  const who = match?.person ? personName(view, match.person, { alert: alert_id, at: time }) : nameOf(match);
  // A camera that also stores its faces gives them the sighting's id and time.
  const stranger = sighting.seen_at && { id: sighting.id, at: sighting.seen_at };
  const face = match ? !match.person && { id: match.id } : stranger;
  const visits = face && view.can("manage") && view.link("search", face);
  return [
    el("div.title-row", el("h2", who), watchlistTags(lists)),
    el("p", sighting.camera ? ["Seen at ", el("strong", quoted(sighting.camera))] : "Seen", " ", ago(time)),
    el(
      "p.muted.small",
      joined(
        [
          when(time),
          match &&
            el("span", { title: !rules.length && matchRule(view.gallery) }, closeness(view.gallery, match.distance)),
          rules.length > 0 && ["Rule ", joined(rules.map(quoted))],
          alerts.length > 1 && `${alerts.length} alerts`,
          visits && named(el("a", { href: visits }, "Visits"), "Visits of this face"),
        ],
        " · ",
      ),
    ),
    nearer &&
      el(
        "p.nearer",
        "Looks more like ",
        personName(view, nearer.person),
        ` (${closeness(view.gallery, nearer.distance).toLowerCase()}).`,
      ),
    forEngineers(
      facts([
        ...senderFacts(sighting),
        ["Matched face", match && quoted(match.id)],
        ["Alert", joined(alerts.map((each) => quoted(each.alert_id)))],
      ]),
    ),
  ];
}
