// A person's stored faces, and the look-alikes that raise no alerts for them.

import { button, el, quoted } from "../dom.js";
import { when } from "../words.js";
import { ask } from "./dialog.js";
import { facts, senderFacts, whereAndWhen } from "./labels.js";
import { PagedList, pageOf } from "./paged-list.js";
import { facePicture, sightingPicture } from "./pictures.js";
import { empty, forEngineers } from "./states.js";
import { toast } from "./toast.js";

const PAGE = 20;

export function faceList(view, name) {
  return new PagedList({
    place: view.place,
    async read(cursor) {
      const page = await view.api.get("/person", { name, cursor, limit: PAGE });
      return { ...page, items: page.faces };
    },
    row: (face) => faceCard(view, face),
    whenEmpty: () => empty("No stored faces", "Without a stored face, no camera can recognize this person."),
  }).element;
}

/** One sighting on two lists makes two exclusions, which are one look-alike to the user. */
export function lookAlikesOf(exclusions) {
  const bySighting = new Map();
  for (const each of exclusions) {
    const key = JSON.stringify([each.camera, each.seen_at ?? each.alert_id]);
    bySighting.set(key, [...(bySighting.get(key) ?? []), each]);
  }
  return [...bySighting.values()];
}

export function lookAlikeList(view, lookAlikes) {
  const list = new PagedList({
    place: view.place,
    read: (cursor) => pageOf(lookAlikes, cursor, PAGE),
    row: (exclusions) => lookAlikeCard(view, exclusions),
    whenEmpty: () => empty("No look-alikes", "Answer “No, someone else” to an alert, and that face shows here."),
  });
  return [lookAlikes.length > 0 && el("p.muted", "These faces raise no alerts for this person."), list.element];
}

/** A button that asks first, and then draws the screen again. */
function changeButton(view, label, { picture, text, done, ...question }) {
  const change = async () => {
    if (!(await ask({ ...question, body: el("div.beside", picture(), el("p", text)), dangerous: true }))) return;
    toast(done);
    view.reload();
  };
  return button(label, change, "quiet");
}

function faceCard(view, face) {
  const { id } = face;
  const picture = () => facePicture(view, id);
  return el(
    "li.card.beside.record",
    picture(),
    el(
      "div.grow",
      el("h3", face.camera ? "From a camera" : "From a photo or a file"),
      el("p.muted", whereAndWhen(face)),
      face.expires_at && el("p.muted.small", "Deleted by itself: ", when(face.expires_at)),
      forEngineers(facts(senderFacts(face))),
    ),
    el(
      "div.buttons",
      changeButton(view, "Not them…", {
        picture,
        title: "Is this someone else?",
        text: "The face loses this name, and becomes an unknown visitor.",
        agree: "Remove the name",
        action: () => view.api.send({ op: "label", id, person: null }),
        done: "The name was removed from the face.",
      }),
      changeButton(view, "Delete…", {
        picture,
        title: "Delete this face?",
        text: "Only this one face is deleted. This cannot be undone.",
        agree: "Delete",
        action: () => view.api.send({ op: "delete", id }),
        done: "The face was deleted.",
      }),
    ),
  );
}

function lookAlikeCard(view, exclusions) {
  const [first] = exclusions;
  const picture = () => sightingPicture(view, first);
  return el(
    "li.card.beside.record",
    picture(),
    el(
      "div.grow",
      el("h3", "A look-alike"),
      el("p", whereAndWhen(first)),
      el("p.muted.small", "Marked as someone else", first.by && [" by ", quoted(first.by)], " · ", when(first.at)),
    ),
    changeButton(view, "Remove…", {
      picture,
      title: "Remove this look-alike?",
      text: "Faceleaf forgets this face, which can then raise alerts for this person again.",
      agree: "Remove",
      action: () => Promise.all(exclusions.map(({ alert_id }) => view.api.post("/exclusions/remove", { alert_id }))),
      done: "The look-alike was removed.",
    }),
  );
}
