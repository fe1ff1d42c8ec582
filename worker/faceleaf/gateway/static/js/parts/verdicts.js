// Giving a verdict on one card's alerts, and showing who gave it.

import { el, fill, quoted } from "../dom.js";
import { when } from "../words.js";
import { ask } from "./dialog.js";
import { icon } from "./icons.js";
import { toast, toastError } from "./toast.js";

// For each verdict: its key, its button, and what the card says afterwards.
const SEEN = { key: "S", label: "Seen", done: "Marked as seen" };
const ABOUT_A_MATCH = {
  right: { key: "Y", label: "Yes, it is them", done: "Confirmed" },
  wrong: { key: "N", label: "No, someone else", done: "Marked as someone else" },
  seen: SEEN,
};
const ABOUT_A_STRANGER = {
  right: { key: "Y", label: "Yes, a stranger", done: "Confirmed as a stranger" },
  wrong: { key: "N", label: "No, they belong here", done: "Marked as a false alarm" },
  seen: SEEN,
};
const STRANGERS_RETURN = "They stay a stranger until they are on one of this rule's lists.";
const ICONS = { right: "ok", wrong: "fail", seen: "watchlists" };

/** Resolves to the gateway's answer for each alert. Every screen of this tab hears of it at once. */
export function giveVerdict(view, alerts, verdict, options) {
  const give = async ({ alert_id }) => {
    const outcome = await view.api.post("/alerts/verdict", { alert_id, verdict, ...options });
    view.feed.noteVerdict(alert_id, outcome.alert.verdict);
    return outcome;
  };
  return Promise.all(alerts.map(give));
}

/**
 * `show(alerts)` draws them, and gives their verdict, or null while any of them has none. `copies(before)` gives the
 * buttons of an unhandled card again, for a dialog.
 */
export function verdictControls(view) {
  const element = el("div.verdict");
  let [alerts, drawn, remark, wasAdded] = [[], undefined, null, false];

  function show(current) {
    alerts = current;
    const verdict = alerts.every((alert) => alert.verdict) ? alerts[0].verdict : null;
    const gist = JSON.stringify([verdict, remark, wasAdded]);
    if (gist === drawn) return verdict;
    drawn = gist;
    if (element.contains(document.activeElement)) element.closest("li").focus({ preventScroll: true });
    fill(element, verdict && outcome(verdict), el("div.buttons", choices(verdict?.verdict)));
    return verdict;
  }

  function outcome({ verdict, by, at, note }) {
    const words = (alerts[0].match ? ABOUT_A_MATCH : ABOUT_A_STRANGER)[verdict].done;
    const sequel = alerts[0].match ? remark : STRANGERS_RETURN;
    const text = el(
      "div",
      el("p", el("strong", words), by && [" by ", quoted(by)]),
      el(
        "p.small.muted",
        when(at),
        note && [" · “", quoted(note), "”"],
        verdict === "wrong" && sequel && ` · ${sequel}`,
      ),
    );
    return el("div.given", icon(ICONS[verdict]), text);
  }

  function choices(given, answer = give) {
    const words = alerts[0].match ? ABOUT_A_MATCH : ABOUT_A_STRANGER;
    const open = view.can("review") ? ["right", "wrong", "seen"] : ["seen"];
    const offered = given ? open.filter((verdict) => given === "seen" && verdict !== "seen") : open;
    const canAdd = given === "right" && !wasAdded && alerts[0].match?.person && view.gallery.thumbnails;
    return [
      offered.map((verdict) => keyed(words[verdict], () => answer(verdict), given ? "quiet" : "plain")),
      canAdd &&
        view.can("review") &&
        view.can("enroll") &&
        keyed({ key: "A", label: "Add this face to them…" }, addFace),
      given && view.can("review") && keyed({ key: "U", label: "Undo" }, () => give(null)),
    ];
  }

  async function give(verdict) {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      const outcomes = await giveVerdict(view, alerts, verdict);
      remark = whatWasLearnt(outcomes[0]);
      element.closest("li").update(outcomes.map(({ alert }) => alert));
    } catch (error) {
      toastError(error, "The alert was not marked.");
    } finally {
      element.ariaBusy = null;
    }
  }

  async function addFace() {
    const [alert] = alerts;
    const isAdded = await ask({
      title: ["Add this face to ", quoted(alert.match.person), "?"],
      body: el("p", "Cameras then recognize them better. Do this only if you are sure that it is them."),
      agree: "Add the face",
      action: () => giveVerdict(view, [alert], "right", { add_face: true, note: alert.verdict.note }),
    });
    if (!isAdded) return;
    wasAdded = true;
    show(alerts);
    toast(["The face was added to ", quoted(alert.match.person), "."]);
  }

  /** A copy does nothing if somebody else has answered meanwhile. */
  function copies(before) {
    const isOpen = () => !alerts.every((alert) => alert.verdict);
    const answer = (verdict) => {
      before();
      if (isOpen()) give(verdict);
    };
    return isOpen() && choices(undefined, answer);
  }

  return { element, show, copies };
}

function keyed({ key, label }, onclick, style = "quiet") {
  const hint = el("kbd.pointer-only", { "aria-hidden": "true" }, key);
  return el(`button.button.${style}`, { type: "button", "aria-keyshortcuts": key, onclick }, label, hint);
}

function whatWasLearnt({ alert, learnt, can_add_face, notice }) {
  if (can_add_face && notice) return `But ${notice}.`;
  return learnt
    ? "This look-alike will raise no more alerts for them."
    : "Faceleaf did not keep this face, so the same mistake can happen again.";
}
