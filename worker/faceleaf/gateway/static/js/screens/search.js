// Who is this, and when were they here? By a photo, a name or a stored face.

import { button, el, fill, link, quoted } from "../dom.js";
import { cameraFilter, filters, periodFilter } from "../parts/filters.js";
import { form, submitButton } from "../parts/forms.js";
import { heading, personName, watchlistTags } from "../parts/labels.js";
import { photoPicker, photosAreOff, sizeProblem } from "../parts/photo-picker.js";
import { MOST_PHOTOS, PhotoSearches } from "../parts/photo-searches.js";
import { facePicture } from "../parts/pictures.js";
import { empty, notice, show } from "../parts/states.js";
import { nameField } from "../parts/suggestions.js";
import { toast } from "../parts/toast.js";
import { visitList } from "../parts/visit-list.js";
import { closeness, count, matchRule } from "../words.js";
import { personTile } from "./people.js";

const MATCHES = 5;
const NAMES = 12;
const [RECENT_ALERTS, RECENT_FACES] = [30, 6];
const CROP_SIDE = 144;
const CROP_MARGIN = 1.3;

export function searchScreen(view) {
  const { person, id, at, ...period } = view.query;
  const searches = PhotoSearches.of(view);
  function take(files) {
    if (searches.add(files)) toast(`Only ${MOST_PHOTOS} photos are searched at a time.`, { style: "urgent" });
    view.go(period);
  }
  const startAgain = () => {
    searches.clear();
    view.go({});
  };

  const results = [];
  if (view.can("manage") && id) results.push(section(() => ofFace(view, id, at)));
  else if (view.can("manage") && person) results.push(section(() => ofName(view, person)));
  else results.push(...searches.photos.map((photo) => photoSection(view, searches, photo)));
  return [
    heading(
      "Search",
      el("span.wide-only", "Find out who someone is, and when they were here. Nobody is added to the gallery."),
      results.length > 0 && button("New search", startAgain),
    ),
    el(
      "div.search-ways",
      view.gallery.photos ? photoPicker(view, take) : photosAreOff(view),
      view.can("manage") && byName(view, period),
    ),
    !view.can("manage") && el("p.muted.small", "Your key can search by photo, but not by name."),
    results.length > 0 && el("div.toolbar", filters(view, periodFilter(view), cameraFilter(view)).element),
    results.length ? results : view.can("manage") && section(() => recentFaces(view)),
  ];
}

function section(draw, waiting) {
  const area = el("section.stack");
  show(area, draw, waiting);
  return area;
}

function byName(view, period) {
  const name = nameField(view, "Or a name", view.query.person);
  const submit = () => view.go({ ...period, person: name.read() });
  name.input.addEventListener("chosen", submit);
  return el("div.card.one-line", { role: "search" }, form(submit, name.element, submitButton("Search")));
}

async function recentFaces(view) {
  const { alerts } = await view.api.get("/alerts", { limit: RECENT_ALERTS });
  const matches = new Map(
    alerts.filter(({ match }) => match).map((each) => [each.match.person ?? each.match.id, each]),
  );
  const tile = ({ match: { id, person }, alert_id }) =>
    el(
      "li",
      el(
        "a.card.tile",
        { href: view.link("search", person ? { person } : { id }) },
        facePicture(view, id, alert_id),
        el("strong", person ? quoted(person) : "A face with no name"),
      ),
    );
  const tiles = [...matches.values()].slice(0, RECENT_FACES).map(tile);
  return tiles.length > 0 && [el("h2", "Or someone from the latest alerts"), el("ul.tiles", tiles)];
}

async function ofName(view, typed) {
  const [{ people, total }, exact] = await Promise.all([
    view.api.get("/people", { query: typed, limit: NAMES }),
    view.api.findPerson(typed),
  ]);
  const only = exact?.total ? exact : total === 1 && people[0];
  if (only) {
    const { person, watchlists } = only;
    const visits = visitList(view, (options) => view.api.get("/visits", { person, ...options }));
    return [el("ul.tiles", personTile(view, person, watchlists, "Open their page")), el("h2", "Visits"), visits];
  }
  if (!total) return empty(["Nobody is called “", quoted(typed), "”"], "Check the spelling, or try fewer letters.");
  const choice = ({ person, watchlists }) =>
    personTile(view, person, watchlists, null, view.link("search", { ...view.query, person }));
  return [
    el("h2", `${count(total, "person", "people")} found. Which one?`),
    el("ul.tiles", people.map(choice)),
    total > NAMES && el("div.buttons", link("See them all", view.link("people", { find: typed }))),
  ];
}

/** With `seenAt`, a stored face that merely shares a sighting's id is not taken for it. */
async function ofFace(view, id, seenAt) {
  const [face] = (await view.api.post("/search", { op: "get", ids: [id] })).faces;
  if (!face || (seenAt && face.seen_at !== Number(seenAt))) {
    return empty("This face is not stored", "Its camera stores no visits, or the face has since been deleted.");
  }
  const { matches } = await view.api.post("/search", { id, k: MATCHES, by: "person" });
  const picture = el("div", el("h3", "This face"), facePicture(view, id));
  return [
    el("div.card.found-face", picture, matchList(view, matches, "Nobody with a name matches this face.")),
    el("h2", "Visits"),
    visitList(view, (options) => view.api.get("/visits", { id, ...options })),
  ];
}

function photoSection(view, searches, photo) {
  const problem = sizeProblem(view, photo.file);
  const draw = async () => ofPhoto(view, searches, photo, await searches.faces(photo, view.signal));
  return el(
    "section.stack.photo-search",
    el("h2", quoted(photo.file.name)),
    problem ? notice("fail", problem) : section(draw, "Looking for faces…"),
  );
}

async function ofPhoto(view, searches, photo, faces) {
  if (view.signal.aborted) return null;
  if (!faces.length) return empty("No face found in this photo", "Try a sharper one, taken from the front.");
  const { jpeg, width, height } = photo.preview;
  const image = el("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "Your photo" });
  await image.decode();
  const shares = faces.map(({ box }) => box.map((pixels, place) => pixels / (place % 2 ? height : width)));

  // Each photo has its own entry in the screen's place: the face whose visits are shown, and their page.
  const entry = `photo ${searches.photos.indexOf(photo)}`;
  const kept = () => view.place.get(entry) ?? {};
  const place = { get: (name) => kept()[name], set: (values) => view.place.set({ [entry]: { ...kept(), ...values } }) };
  const visits = el("div.stack");
  function showVisits(number) {
    if (number !== place.get("face")) place.set({ face: number, pages: undefined });
    cards.forEach((card, at) => card.classList.toggle("chosen", at + 1 === number && faces.length > 1));
    const list = visitList(view, (options) => searches.visits(photo, number, options), place);
    fill(visits, el("h3", faces.length > 1 ? `Visits of face ${number}` : "Visits"), list);
  }
  const cards = faces.map(({ matches }, at) => {
    const choose = () => {
      showVisits(at + 1);
      visits.scrollIntoView({ block: "nearest" });
    };
    return el(
      "li.card.found-face",
      el("div", el("h3", `Face ${at + 1}`), crop(image, shares[at])),
      matchList(view, matches, "Nobody in the gallery matches this face."),
      faces.length > 1 && button(["Visits", el("span.unseen", ` of face ${at + 1}`)], choose, "quiet"),
    );
  });
  const widths = faces.map(({ box }) => box[2]);
  showVisits(place.get("face") <= faces.length ? place.get("face") : 1 + widths.indexOf(Math.max(...widths)));

  const rule = matchRule(view.gallery) ?? "No limit for a match is set, so these are only the nearest, however unlike.";
  const boxes = faces.map(({ matches }, at) => box(shares[at], at + 1, matches.length > 0));
  return [
    el(
      "div.found",
      el("div.boxed-photo", image, boxes),
      el("div.stack", el("p.muted", `${count(faces.length, "face")} found. ${rule}`), el("ol.cards", cards)),
    ),
    visits,
  ];
}

/** `shares` are its left, top, width and height, as shares of the photo's. */
function box(shares, number, isMatched) {
  const element = el(
    isMatched ? "span.box" : "span.box.unmatched",
    { "aria-hidden": "true" },
    el("span.number", number),
  );
  const [left, top, width, height] = shares.map((share) => `${100 * share}%`);
  Object.assign(element.style, { left, top, width, height });
  return element;
}

function crop(image, shares) {
  const [left, top, width, height] = shares.map(
    (share, at) => share * (at % 2 ? image.naturalHeight : image.naturalWidth),
  );
  const canvas = el("canvas", { width: CROP_SIDE, height: CROP_SIDE });
  const side = CROP_MARGIN * Math.max(width, height);
  const corner = [left + (width - side) / 2, top + (height - side) / 2];
  canvas.getContext("2d").drawImage(image, ...corner, side, side, 0, 0, CROP_SIDE, CROP_SIDE);
  return el("span.picture", canvas);
}

/** Faces without a name are most likely one visitor's, so only the nearest is shown, or one that is watched. */
function matchList(view, matches, whenNone) {
  if (!matches.length) return el("p.grow.muted", whenNone);
  const shown = matches[0].person ? matches : [matches.find(({ watchlists }) => watchlists?.length) ?? matches[0]];
  const row = ({ id, person, watchlists = [], distance }) => {
    const unnamed = watchlists.length ? "A watched face with no name" : "An unknown visitor";
    return el(
      "li",
      view.can("manage") && facePicture(view, id),
      el(
        "div.grow",
        el("div.title-row", el("strong", person ? personName(view, person) : unnamed), watchlistTags(watchlists)),
        el("p.muted.small", closeness(view.gallery, distance)),
      ),
    );
  };
  return el("ol.matches.grow", shown.map(row));
}
