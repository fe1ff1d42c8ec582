import { AlertFeed } from "./alert-feed.js";
import { GalleryApi } from "./api.js";
import { button, el, fill, joined, quoted } from "./dom.js";
import { HealthWatch } from "./health-watch.js";
import { chime } from "./parts/chime.js";
import { closeDialogs } from "./parts/dialog.js";
import { icon } from "./parts/icons.js";
import { empty, show } from "./parts/states.js";
import { toast } from "./parts/toast.js";
import { addressOf, currentRoute, SCREENS } from "./routes.js";

/**
 * The frame around the screens of one sign-in: the gallery's name, the menu and the warning bar.
 *
 * It keeps the open gallery's alerts and health coming in, whichever screen is shown.
 */
export class Shell {
  #session;
  #screens;
  #open = null; // the gallery: { name, api, feed, health, closing }
  #screen = null;
  #leaving = new AbortController();
  #galleryChoice = el("select", { onchange: (event) => this.#switchGallery(event.target.value) });
  #menu = el("nav", { "aria-label": "Screens" });
  #newAlerts = el("span.counter");
  #healthMark = el("span.dot", { role: "img" });
  #warning = el("div.warning-bar", { role: "alert" });
  #main = el("main", { tabindex: -1 });

  constructor(session, signOut) {
    this.#session = session;
    this.#screens = SCREENS.filter((screen) => this.#can(screen.scope));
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
      if (route.gallery && gallery !== route.gallery)
        toast(["That gallery is not here. This is ", quoted(gallery), "."]);
      [screen, route.query] = [this.#screens[0], {}];
      history.replaceState(null, "", addressOf(gallery, screen.name));
    }
    if (gallery !== this.#open?.name) this.#openGallery(gallery);
    this.#showScreen(screen, route.query);
  }

  close() {
    this.#leaving.abort();
    this.#open?.closing.abort();
  }

  #can(scope) {
    return this.#session.scopes.includes(scope) || this.#session.scopes.includes("manage");
  }

  #refuse(title, reason) {
    document.title = "Faceleaf";
    fill(this.#main, empty(title, reason));
  }

  #openGallery(name) {
    this.#open?.closing.abort();
    const [api, closing] = [new GalleryApi(name), new AbortController()];
    const open = (this.#open = { name, api, closing });
    if (this.#can("monitor")) {
      const { signal } = closing;
      open.feed = new AlertFeed(api, signal);
      open.health = new HealthWatch(api, signal);
      open.feed.addEventListener("alert", ({ detail }) => this.#announce(detail), { signal });
      for (const source of [open.feed, open.health])
        source.addEventListener("change", () => this.#drawMarks(), { signal });
    }
    this.#galleryChoice.value = name;
    this.#drawMenu();
  }

  #switchGallery(name) {
    location.hash = addressOf(name, this.#screen.under ?? this.#screen.name);
  }

  #drawMenu() {
    const marks = { alerts: this.#newAlerts, health: this.#healthMark };
    const entry = ({ name, title }) =>
      el("a", { href: addressOf(this.#open.name, name), "data-screen": name }, icon(name), title, marks[name]);
    fill(this.#menu, this.#screens.filter((screen) => !screen.under).map(entry));
  }

  #drawMarks() {
    const { feed, health, name } = this.#open;
    const unseen = feed?.unseen.size ?? 0;
    fill(this.#newAlerts, unseen > 0 && [unseen > 99 ? "99+" : unseen, el("span.unseen", " new")]);
    document.title = `${unseen ? `(${unseen}) ` : ""}${this.#screen.title} · Faceleaf`;

    const level = health?.level;
    this.#healthMark.hidden = level !== "warn" && level !== "fail";
    this.#healthMark.dataset.level = level;
    this.#healthMark.ariaLabel = "needs attention";

    const warning =
      (feed?.state === "lost" && "No connection: new alerts are not arriving. Trying again…") ||
      (level === "fail" && "Faceleaf has a problem, and alerts may not be raised.") ||
      "";
    if (warning === this.#warning.dataset.shown) return; // a screen reader would read it out again
    this.#warning.dataset.shown = warning;
    fill(this.#warning, warning !== "" && [warning, " ", el("a", { href: addressOf(name, "health") }, "See why")]);
  }

  #announce({ match, sighting }) {
    chime();
    const camera = sighting.camera && ["at ", quoted(sighting.camera)];
    const who = match?.person ? quoted(match.person) : match ? "a watched face" : "a stranger";
    const text = joined(["Alert:", who, "was seen", camera], " ");
    toast(text, { spokenOnly: this.#screen.name === "alerts", style: "urgent" });
  }

  #showScreen(screen, query) {
    const isFirst = this.#screen === null;
    this.#leaving.abort();
    this.#leaving = new AbortController();
    this.#screen = screen;
    closeDialogs();
    for (const link of this.#menu.children) {
      link.ariaCurrent = link.dataset.screen === (screen.under ?? screen.name) ? "page" : null;
    }
    this.#drawMarks();

    const { name, api, feed, health } = this.#open;
    const { signal } = this.#leaving;
    // What every screen is given. `signal` is aborted when the user leaves the screen.
    const view = {
      api,
      feed,
      health,
      query,
      signal,
      session: this.#session,
      can: (scope) => this.#can(scope),
      link: (...place) => addressOf(name, ...place),
      remember: (query) => signal.aborted || history.replaceState(null, "", addressOf(name, screen.name, query)),
      reload: () => signal.aborted || this.follow(),
    };
    const area = el("div.screen");
    fill(this.#main, area);
    show(area, async () => {
      const gallery = await api.get("");
      return signal.aborted ? null : screen.draw({ ...view, gallery });
    });
    scrollTo(0, 0);
    if (!isFirst && document.activeElement !== this.#galleryChoice) this.#main.focus({ preventScroll: true });
  }
}
