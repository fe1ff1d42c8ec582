// Taking photos from the user: chosen, dropped anywhere on the page, or pasted.

import { el } from "../dom.js";
import { icon } from "./icons.js";
import { forEngineers, notice } from "./states.js";

export function photoPicker(view, take) {
  const offer = (files) => files.length && take([...files]);
  const onchange = () => {
    offer(input.files);
    input.value = ""; // so that the same photo can be chosen again
  };
  const input = el("input.unseen", { type: "file", accept: "image/*,.heic,.heif", multiple: true, onchange });
  const zone = el(
    "label.drop-zone",
    input,
    icon("photo"),
    el("strong", "Choose photos"),
    el("span.muted.pointer-only", "or drop or paste them here"),
  );
  const listeners = {
    dragover: () => zone.classList.add("ready"),
    dragleave: () => zone.classList.remove("ready"),
    drop: (event) => {
      zone.classList.remove("ready");
      offer(event.dataTransfer.files);
    },
    paste: (event) => offer(event.clipboardData.files),
  };
  for (const [type, listener] of Object.entries(listeners)) addEventListener(type, listener, { signal: view.signal });
  return zone;
}

/** Why the gateway would not take this file, if that can be told without sending it. */
export function sizeProblem(view, file) {
  const megabytes = (bytes) => `${Number((bytes / 2 ** 20).toFixed(1))} MB`;
  const limit = view.session.limits.photo_bytes;
  return file.size > limit ? `The photo is ${megabytes(file.size)}, and the limit is ${megabytes(limit)}.` : null;
}

/** Resolves to null for a format that the gateway may read and this browser cannot, such as HEIC. */
export function previewOf(file, alt) {
  const src = URL.createObjectURL(file);
  return new Promise((resolve) => {
    const image = el("img", { src, alt, onload: () => resolve(image), onerror: () => resolve(null) });
  }).finally(() => URL.revokeObjectURL(src));
}

export function photosAreOff(view) {
  const cause = view.session.photos
    ? "Its faces come from another face model than the one that reads photos here."
    : "The gateway lacks the “vision” extra.";
  return notice("info", el("p", "Photos cannot be used with this gallery."), forEngineers(el("p", cause)));
}
