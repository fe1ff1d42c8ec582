// Which cameras work.

import { button, el, link, named, quoted } from "../dom.js";
import { cameraState } from "../health-checks.js";
import { ask } from "../parts/dialog.js";
import { heading, levelMark } from "../parts/labels.js";
import { PagedList, pageOf } from "../parts/paged-list.js";
import { empty, forEngineers } from "../parts/states.js";
import { ago } from "../words.js";

const PAGE = 30;
const ORDER = ["fail", "warn", "ok"];
const ADVICE = {
  down: "Check the camera's power and cable.",
  silent: "The computer that reads this camera has stopped reporting.",
  stopped: "Someone stopped it. It raises no alerts until it is started.",
};

export function camerasScreen(view) {
  const summary = el("span", "Each camera that has reported to Faceleaf.");
  const rank = (camera) => ORDER.indexOf(cameraState(camera)[0]);
  const list = new PagedList({
    place: view.place,
    async read(cursor) {
      const { cameras } = await view.api.get("/cameras");
      const working = cameras.filter(({ state }) => state === "up").length;
      if (cameras.length) summary.textContent = `${working} of ${cameras.length} working. Any with a fault come first.`;
      return pageOf(
        cameras.sort((one, other) => rank(one) - rank(other)),
        cursor,
        PAGE,
      );
    },
    keyOf: (each) => JSON.stringify([each.camera, cameraState(each), each.since, each.cause]),
    row: (camera) => cameraCard(view, camera),
    update: (card, camera) => card.querySelector(".last-face").replaceWith(lastFace(camera)),
    whenEmpty: noCameras,
  });
  view.health.addEventListener("change", () => list.refresh(), { signal: view.signal });
  view.health.check();
  return [heading("Cameras", summary), list.element];
}

function noCameras() {
  const hint =
    "A camera shows here once it reports that it is working. Some raise alerts without doing so. " +
    "To add one, ask whoever looks after Faceleaf.";
  const how = "Run “faceleaf camera”, or have your own program send heartbeats with its sightings.";
  return empty("No camera has reported", hint, forEngineers(el("p", how)));
}

function lastFace({ last_face_at }) {
  return el("span.last-face", last_face_at ? ["Last saw a face ", ago(last_face_at)] : "Has seen no face yet");
}

function cameraCard(view, health) {
  const { camera, state, since, cause } = health;
  const [level, words] = cameraState(health);
  const forget = () =>
    ask({
      title: ["Take ", quoted(camera), " off this list?"],
      body: el("p", "Do this only if the camera is gone for good. Nobody will be warned about it any more."),
      agree: "Take it off",
      dangerous: true,
      action: () => view.api.post("/cameras/forget", { camera }).then(() => view.health.check()),
    });
  return el(
    "li.card.beside.record.camera",
    levelMark(level),
    el(
      "div.grow",
      el("div.title-row", el("h2", quoted(camera)), el(`span.tag.${level}`, words)),
      ADVICE[state] && el("p", ADVICE[state]),
      el("p.muted.small", state === "up" ? "Started " : "Noticed ", ago(since), " · ", lastFace(health)),
      cause && forEngineers(el("p", quoted(cause))),
    ),
    el(
      "div.buttons",
      named(link("Alerts", view.link("alerts", { show: "all", camera }), "quiet"), `Alerts at ${camera}`),
      state !== "up" && view.can("manage") && named(button("Remove…", forget, "quiet"), `Remove ${camera}`),
    ),
  );
}
