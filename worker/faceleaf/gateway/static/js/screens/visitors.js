// Faces with no name, grouped by likeness, to be named a group at a time.

import { nameVisitor } from "../dialogs/name-visitor.js";
import { button, el, joined, link, quoted } from "../dom.js";
import { pause } from "../pacing.js";
import { heading } from "../parts/labels.js";
import { PagedList } from "../parts/paged-list.js";
import { facePicture, personPicture } from "../parts/pictures.js";
import { empty, forEngineers, notice, show } from "../parts/states.js";
import { ago, closeness, count, sentence, when } from "../words.js";

const PAGE = 10;
const KEPT_MS = 300_000;
const POLL_MS = 1000;
const CAMERAS_NAMED = 4;

export function visitorsScreen(view) {
  const area = el("div.screen");
  const read = (cursor) => view.api.get("/visitors", { cursor, limit: PAGE });

  function group() {
    view.place.set({ groupedAt: undefined, pages: undefined });
    return view.api.post("/visitors/group");
  }

  /** An earlier result lacks the latest visitors, so it is shown only to someone who comes back to it. */
  async function resume() {
    const job = view.place.get("groupedAt") && (await read());
    const isSame = job && job.finished_at === view.place.get("groupedAt");
    return isSame && job.groups.length && Date.now() - job.finished_at < KEPT_MS ? job : group();
  }

  /** Follows the job to its end. */
  async function follow(start) {
    const bar = el("progress", { max: 1, "aria-label": "Grouping" });
    again.hidden = true;
    const draw = async () => {
      let job = await start();
      while (job.state === "running" && !view.signal.aborted) {
        bar.value = job.progress;
        area.append(bar);
        await pause(POLL_MS);
        job = await read();
      }
      view.place.set({ groupedAt: job.finished_at });
      return view.signal.aborted ? null : outcome(view, job, read);
    };
    await show(area, draw, "Putting faces that look alike together…");
    again.hidden = false;
  }

  const again = button("Look for new visitors", () => follow(group));
  follow(resume);
  return [heading("Unknown visitors", "Faces with no name. Those that look alike are grouped.", again), area];
}

function outcome(view, job, read) {
  if (job.state !== "done") {
    const cause = forEngineers(el("p", sentence(job.error ?? "")));
    return notice("fail", el("p", el("strong", "The faces could not be grouped.")), cause);
  }
  const list = new PagedList({
    place: view.place,
    async read(cursor) {
      const page = await read(cursor);
      return { items: page.groups, cursor: page.cursor };
    },
    keyOf: ({ ids, suggestions }) => JSON.stringify([ids, suggestions.map(({ person }) => person)]),
    row: (group) => groupCard(view, group, () => list.refresh()),
    whenEmpty: () => empty("No unknown visitors", "Faces that cameras store without a name show here."),
  });
  const leftOut = job.left_out > 0 && ` ${count(job.left_out, "older face was", "older faces were")} left out.`;
  return [el("p.muted", `${count(job.faces, "face")} grouped `, ago(job.finished_at), ".", leftOut), list.element];
}

function groupCard(view, group, onNamed) {
  const { ids, faces, cameras, first_seen, last_seen, suggestions } = group;
  const name = async (person) => (await nameVisitor(view, group, person)) && onNamed();
  const suggestion = ({ person, distance }) =>
    el(
      "li",
      personPicture(view, person),
      el("div.grow", el("strong", quoted(person)), el("p.muted.small", closeness(view.gallery, distance))),
      el(
        "button.button.plain",
        { type: "button", "aria-label": `This is ${person}`, onclick: () => name(person) },
        "This is them…",
      ),
    );
  const places = [...cameras.slice(0, CAMERAS_NAMED).map(quoted), cameras.length > CAMERAS_NAMED && "others"];
  return el(
    "li.card.stack.visitor",
    el(
      "div.heading",
      el(
        "div",
        el("h2", ids.length === 1 ? "Seen once" : `Seen ${count(ids.length, "time")}`),
        cameras.length > 0 && el("p", "At ", joined(places)),
        last_seen && el("p.muted.small", first_seen !== last_seen && [when(first_seen), " – "], when(last_seen)),
      ),
      el(
        "div.buttons",
        cameras.length > 0 && link("Visits", view.link("search", { id: faces[0].id })),
        button("Give a name…", () => name(), "primary"),
      ),
    ),
    view.gallery.thumbnails
      ? el(
          "div.strip",
          faces.map(({ id }) => facePicture(view, id)),
        )
      : el("p.muted.small", joined(faces.map(({ id, ref }) => quoted(ref ?? id)))),
    suggestions.length > 0 &&
      el("div.looks-like", el("h3", "Looks like"), el("ul.matches", suggestions.map(suggestion))),
  );
}
