// The photos that are being searched for. They stay while the user is on other screens, and through a reload.

import { photoForm } from "../api.js";
import { tabStorage } from "../place.js";

export const MOST_PHOTOS = 4;
const MATCHES = 5;

/** Each of `photos` has a `file`, and once it has been searched for, the `preview` that the gateway made of it. */
export class PhotoSearches {
  photos;
  #api;
  #storedAs;

  static of(view) {
    if (!view.memory.has("searches")) view.memory.set("searches", new PhotoSearches(view));
    return view.memory.get("searches");
  }

  constructor({ api, gallery }) {
    this.#api = api;
    this.#storedAs = `photos of ${gallery.name}`;
    // A photo may be too large for the tab's storage, so after a reload its preview stands in for it.
    this.photos = (tabStorage.get(this.#storedAs) ?? []).map(({ name, preview }) => {
      const bytes = Uint8Array.from(atob(preview.jpeg), (letter) => letter.charCodeAt(0));
      return { file: new File([bytes], name), preview };
    });
  }

  /** New photos replace the old, but for those whose result nobody has seen yet. Gives the number left out. */
  add(files) {
    const all = [...this.photos.filter((photo) => photo.unseen), ...files.map((file) => ({ file }))];
    this.#keep(all.slice(0, MOST_PHOTOS));
    return all.length - this.photos.length;
  }

  clear() {
    this.#keep([]);
  }

  /** Resolves to the photo's faces, each with its `box` and `matches`. `signal` says whether they will be seen. */
  async faces(photo, signal) {
    const searching = (photo.unseen ??= this.#search(photo));
    try {
      return await searching;
    } finally {
      if (!signal.aborted) photo.unseen = null;
    }
  }

  /** `number` counts the photo's faces from 1. */
  visits(photo, number, options) {
    return this.#api.post("/visits", photoForm([photo.file], { face: number, ...options }));
  }

  async #search(photo) {
    const search = (options) => this.#api.post("/search", photoForm([photo.file], options));
    const { faces, preview } = await search({ k: MATCHES, by: "person", preview: true });
    photo.preview = preview;
    this.#keep(this.photos);
    if (faces.every(({ matches }) => matches.length)) return faces;
    const unnamed = await search({ k: MATCHES, filter: JSON.stringify({ named: false }) });
    return faces.map((face, place) => (face.matches.length ? face : unnamed.faces[place]));
  }

  #keep(photos) {
    this.photos = photos;
    const stored = photos.filter(({ preview }) => preview).map(({ file, preview }) => ({ name: file.name, preview }));
    tabStorage.set(this.#storedAs, stored.length ? stored : null);
  }
}
