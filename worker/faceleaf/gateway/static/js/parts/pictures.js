// Stored pictures. Each function gives null in a gallery that keeps none, and the layouts close the gap.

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
  const onerror = () => {
    frame.title = "No picture";
    image.remove();
  };
  const image = el("img", { loading: "lazy", alt, onerror, src: view.api.url(path, query) });
  const frame = el("span.picture", icon("person"), image);
  return frame;
}
