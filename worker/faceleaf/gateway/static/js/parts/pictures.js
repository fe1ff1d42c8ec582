// Stored pictures. Each function gives null in a gallery that keeps none, and the layouts close the gap.

import { gatewayEvents } from "../api.js";
import { el } from "../dom.js";
import { icon } from "./icons.js";

export function facePicture(view, id, alert_id) {
  return picture(view, "/pictures/face", { id, alert_id }, "The stored face");
}

export function personPicture(view, name) {
  return picture(view, "/pictures/person", { name }, "");
}

export function sightingPicture(view, alert) {
  return picture(view, "/pictures/alert", { id: alert.alert_id }, "The face that the camera saw");
}

export function captioned(picture, caption) {
  return picture && el("figure", picture, el("figcaption", caption));
}

/** Lazy, since each view is a request and a line in the audit log. */
function picture(view, path, query, alt) {
  if (!view.gallery.thumbnails) return null;
  const mark = (isMissing) => () => {
    image.hidden = isMissing;
    frame.title = isMissing ? "No picture" : "";
  };
  const src = view.api.url(path, query);
  const image = el("img", { loading: "lazy", alt, onerror: mark(true), onload: mark(false), src });
  const frame = el("span.picture", icon("person"), image);
  return frame;
}

// A picture that failed during a network cut may well exist.
gatewayEvents.addEventListener("back", () => {
  for (const image of document.querySelectorAll(".picture img[hidden]")) {
    Object.assign(image, { hidden: false, src: image.src });
  }
});
