import { AlertFeed } from "./alert-feed.js";
import { GalleryApi } from "./api.js";
import { button, el, fill, joined, quoted } from "./dom.js";
import { HealthWatch } from "./health-watch.js";
import { cardKey } from "./parts/alert-card.js";
import { chime, chimeEvents, isChimeHeldBack } from "./parts/chime.js";
import { closeDialogs } from "./parts/dialog.js";
import { icon } from "./parts/icons.js";
import { empty, show } from "./parts/states.js";
import { clearToasts, toast } from "./parts/toast.js";
import { Place } from "./place.js";
import { addressOf, currentRoute, SCREENS } from "./routes.js";

const ENTRIES_ON_A_PHONE = 4; // the others are behind "More"

/**
 * The frame around the screens of one sign-in: the gallery's name, the menu and the warning bar.
 *
 * It keeps the open gallery's alerts and health coming in, whichever screen is shown.
 */
export class Shell {
  #session;
  #screens;
  #open = null; // the gallery: { name, api, feed, health, closing }
  #memories = new Map(); // by gallery, what its screens keep while the user is elsewhere
  #screen = null;
  #place = null;
  #lastAnnounced = null;
  #leaving = new AbortController();
  #galleryChoice = el("select", { onchange: (event) => this.#switchGallery(event.target.value) });
  #menu = el("nav", { "aria-label": "Screens" });
  #more = el("button.more", { type: "button", onclick: () => this.#unfold(this.#more.ariaExpanded !== "true") });
  #unhandled = el("span.counter");
  #healthMark = el("span.dot", { role: "img" });
  #warning = el("div.warning-bar", { role: "alert" });
  #main = el("main", { tabindex: -1 });

  constructor(session, signOut) {
    this.#session = session;
    this.#screens = SCREENS.filter((screen) => this.#can(...screen.scopes));
    fill(
      this.#galleryChoice,
      session.galleries.map((name) => el("option", { value: name }, name)),
    );
    const hasChoice = this.#screens.length > 0 && session.galleries.length > 0;
    this.element = el(
      "div.shell",
      button("Skip the menu", () => this.#main.focus(), "skip"),
      el(
        "header.sidebar",
        el("div.brand", el("img", { src: "icon.svg", alt: "" }), el("span", "Faceleaf")),
        hasChoice && el("label.field.gallery-choice", el("span", "Gallery"), this.#galleryChoice),
        this.#menu,
        el("div.account", el("span", "Signed in as ", quoted(session.key)), button("Sign out", signOut, "quiet")),
      ),
      el("div.page", this.#warning, this.#main),
    );
  }

  /** Shows the screen that the address names, or the first one that the key may open. */
  follow() {
    const { galleries } = this.#session;
    if (!this.#screens.length) {
      return this.#refuse("This key is for a camera", "It sends faces, and cannot look at any. Ask for another key.");
    }
    if (!galleries.length) {
      return this.#refuse("No gallery yet", "This key may see no gallery. Reload this page once one has been made.");
    }
    const route = currentRoute();
    const gallery = galleries.includes(route.gallery) ? route.gallery : galleries[0];
    let screen = this.#screens.find(({ name }) => name === route.screen);
    if (!screen || gallery !== route.gallery) {
      [screen, route.query] = [this.#screens[0], {}];
      history.replaceState(null, "", addressOf(gallery, screen.name));
    }
    if (gallery !== this.#open?.name) this.#openGallery(gallery);
    this.#showScreen(screen, route.query);
    // Only now, since opening Alerts clears the toasts.
    if (route.gallery && gallery !== route.gallery) {
      toast(["That gallery is not here. This is ", quoted(gallery), ". A new one shows after a reload."]);
    }
  }

  close() {
    this.#leaving.abort();
    this.#open?.closing.abort();
  }

  /** Whether the key has any of these. */
  #can(...scopes) {
    return [...scopes, "manage"].some((scope) => this.#session.scopes.includes(scope));
  }

  #refuse(title, reason) {
    document.title = "Faceleaf";
    fill(this.#main, empty(title, reason));
  }

  #openGallery(name) {
    this.#open?.closing.abort();
    const [api, closing] = [new GalleryApi(name), new AbortController()];
    const open = (this.#open = { name, api, closing });
    const { signal } = closing;
    if (this.#can("monitor", "review")) open.feed = new AlertFeed(api, signal);
    if (this.#can("monitor")) open.health = new HealthWatch(api, signal);
    open.feed?.addEventListener("alert", ({ detail }) => this.#announce(detail), { signal });
    for (const source of [open.feed, open.health, chimeEvents]) {
      source?.addEventListener("change", () => this.#drawMarks(), { signal });
    }
    if (!this.#memories.has(name)) this.#memories.set(name, new Map());
    this.#galleryChoice.value = name;
    this.#drawMenu();
  }

  #switchGallery(name) {
    location.hash = addressOf(name, this.#screen.under ?? this.#screen.name);
  }

  /** Opens an address afresh, also if it is the one that is shown. */
  #go(address) {
    if (address !== location.hash) return void (location.hash = address);
    history.replaceState(null, "");
    this.follow();
  }

  #drawMenu() {
    const marks = { alerts: this.#unhandled, health: this.#healthMark };
    const listed = this.#screens.filter((screen) => !screen.under);
    const isLong = listed.length > ENTRIES_ON_A_PHONE + 1;
    const entry = ({ name, title }, place) => {
      const href = addressOf(this.#open.name, name);
      const onclick = (event) => href === location.hash && (event.preventDefault(), this.#go(href));
      const kind = isLong && place >= ENTRIES_ON_A_PHONE ? "a.further" : "a";
      return el(kind, { href, onclick, "data-screen": name }, icon(name), title, marks[name]);
    };
    const entries = listed.map(entry);
    const more = isLong && fill(this.#more, icon("more"), "More");
    fill(this.#menu, entries.slice(0, ENTRIES_ON_A_PHONE), more, entries.slice(ENTRIES_ON_A_PHONE));
  }

  #unfold(isOpen) {
    this.#more.ariaExpanded = String(isOpen);
  }

  #drawMarks() {
    const { feed, health, name } = this.#open;
    const unhandled = feed?.unhandled ?? 0;
    const size = unhandled > 999 ? "999+" : unhandled;
    fill(this.#unhandled, unhandled > 0 && [size, el("span.unseen", " to handle")]);
    document.title = `${unhandled ? `(${size}) ` : ""}${this.#screen.title} · Faceleaf`;

    const level = health?.level;
    this.#healthMark.hidden = level !== "warn" && level !== "fail";
    this.#healthMark.dataset.level = level;
    this.#healthMark.ariaLabel = "needs attention";

    const fault =
      (feed?.state === "lost" && "No connection: new alerts are not arriving. Trying again…") ||
      health?.checks.find((check) => check.level === "fail")?.text ||
      (level === "fail" && "Faceleaf has a problem, and alerts may not be raised.");
    const warning = fault || (feed && isChimeHeldBack() ? "Click anywhere or press a key, to let alerts sound." : "");
    if (warning === this.#warning.dataset.shown) return; // a screen reader would read it out again
    this.#warning.dataset.shown = warning;
    const why = fault && health && [" ", el("a", { href: addressOf(name, "health") }, "See why")];
    fill(this.#warning, warning !== "" && [warning, why]);
  }

  #announce(alert) {
    if (cardKey(alert) === this.#lastAnnounced) return; // the same sighting, for another list
    this.#lastAnnounced = cardKey(alert);
    const { match, sighting } = alert;
    chime();
    const camera = sighting.camera && ["at ", quoted(sighting.camera)];
    const who = match?.person ? quoted(match.person) : match ? "a watched face" : "a stranger";
    const text = joined(["Alert:", who, "was seen", camera], " ");
    const isInbox = location.hash.replace(/\?$/, "") === addressOf(this.#open.name, "alerts");
    const isInSight = isInbox && scrollY < innerHeight / 4 && !(this.#place.get("pages")?.length > 1);
    toast(text, { spokenOnly: isInSight, style: "urgent" });
  }

  #showScreen(screen, query) {
    const isFirst = this.#screen === null;
    this.#leaving.abort();
    this.#leaving = new AbortController();
    this.#screen = screen;
    closeDialogs();
    if (screen.name === "alerts" && !isFirst) clearToasts(); // they would cover the alerts that they tell of
    this.#unfold(false);
    for (const link of this.#menu.querySelectorAll("a")) {
      link.ariaCurrent = link.dataset.screen === (screen.under ?? screen.name) ? "page" : null;
    }
    this.#drawMarks();

    const { name, api, feed, health } = this.#open;
    const { signal } = this.#leaving;
    const place = (this.#place = new Place(signal));
    // What every screen is given. `signal` is aborted when the user leaves the screen.
    const view = {
      api,
      feed,
      health,
      query,
      place,
      signal,
      session: this.#session,
      memory: this.#memories.get(name),
      can: (...scopes) => this.#can(...scopes),
      link: (...target) => addressOf(name, ...target),
      go: (query) => signal.aborted || this.#go(addressOf(name, screen.name, query)),
      remember: (query) => place.rename(addressOf(name, screen.name, query)),
      reload: () => signal.aborted || this.follow(),
    };
    const area = el("div.screen");
    fill(this.#main, area);
    show(area, async () => {
      const gallery = await api.get("");
      return signal.aborted ? null : screen.draw({ ...view, gallery });
    });
    place.follow(area);
    if (!isFirst && document.activeElement !== this.#galleryChoice) this.#main.focus({ preventScroll: true });
  }
}
