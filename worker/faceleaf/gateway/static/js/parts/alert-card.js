// One alert: the sighting beside the stored face, and who, where and when.

import { el, quoted } from "../dom.js";
import { ago, closeness, matchRule, when } from "../words.js";
import { facts, personName, senderFacts, watchlistTags } from "./labels.js";
import { captioned, facePicture, sightingPicture } from "./pictures.js";

export function alertTime(alert) {
  return Math.min(alert.sighting.seen_at ?? alert.at, alert.at);
}

function whoWasSeen(view, match) {
  if (!match) return "A stranger";
  return match.person ? personName(view, match.person) : "A watched face with no name";
}

export function alertCard(view, alert) {
  const { match, sighting, rule, nearer } = alert;
  const time = alertTime(alert);
  const seen = captioned(sightingPicture(view, alert), "Seen");
  return el(
    "li.card.alert",
    { "data-alert": alert.alert_id },
    seen && el("div.pair", seen, match && captioned(facePicture(view, match.id, alert.alert_id), "On file")),
    el(
      "div.grow",
      el(
        "div.title-row",
        el("h2", whoWasSeen(view, match)),
        match?.tags?.watchlist && watchlistTags([match.tags.watchlist]),
        el("span.tag.new-mark", "New"),
      ),
      el("p", sighting.camera ? ["Seen at ", el("strong", quoted(sighting.camera))] : "Seen", time && [" ", ago(time)]),
      el(
        "p.muted",
        time && when(time),
        match && [" · ", el("span", { title: !rule && matchRule(view.gallery) }, closeness(view.gallery, match.distance))],
        rule && [" · Rule ", quoted(rule)],
      ),
      nearer && el("p", "Looks more like ", personName(view, nearer.person), "."),
      el(
        "details.small",
        el("summary", "Details"),
        facts([...senderFacts(sighting), ["Matched face", match && quoted(match.id)]]),
      ),
    ),
  );
}
