// What outlasts a screen. The address holds its filters, and the browser's history entry its page and scroll position.

const SAVE_PAUSE_MS = 200;
const RESTORE_MS = 10_000;
const USER_MOVES = ["wheel", "keydown", "pointerdown"];

history.scrollRestoration = "manual";

/** Where the user is within one screen, which comes back after Back or a reload. It ends when `signal` is aborted. */
export class Place {
  #signal;
  #address = location.hash;
  #state = { ...history.state };

  constructor(signal) {
    this.#signal = signal;
  }

  get(name) {
    return this.#state[name];
  }

  set(values) {
    Object.assign(this.#state, values);
    if (this.#isCurrent()) history.replaceState(this.#state, "");
  }

  /** Changes the address without drawing the screen again. */
  rename(address) {
    if (!this.#isCurrent()) return;
    history.replaceState(this.#state, "", address);
    this.#address = location.hash;
  }

  /** Scrolls back as soon as `area` has loaded, unless the user moves first, and from then on notes the position. */
  async follow(area) {
    const options = { signal: this.#signal, capture: true };
    const noteLink = ({ target }) => this.set({ scroll: scrollY, link: target.closest("a")?.getAttribute("href") });
    area.addEventListener("click", (event) => event.target.closest("a") && noteLink(event), options);
    await this.#restore(area);
    let timer;
    const save = () => this.set({ scroll: scrollY });
    const saveSoon = () => {
      clearTimeout(timer);
      timer = setTimeout(save, SAVE_PAUSE_MS);
    };
    addEventListener("scroll", saveSoon, options);
    addEventListener("beforeunload", save, options);
  }

  #isCurrent() {
    return !this.#signal.aborted && location.hash === this.#address;
  }

  #restore(area) {
    const { scroll = 0, link } = this.#state;
    scrollTo(0, 0);
    if (!scroll && !link) return null;
    return new Promise((resolve) => {
      const ended = new AbortController();
      const end = () => {
        observer.disconnect();
        ended.abort();
        resolve();
      };
      const observer = new MutationObserver(() => {
        if (area.querySelector(".loading, .notice[role=alert]")) return;
        scrollTo(0, scroll);
        const links = [...area.querySelectorAll("a")];
        links.find((each) => each.getAttribute("href") === link)?.focus({ preventScroll: true });
        end();
      });
      observer.observe(area, { childList: true, subtree: true });
      for (const type of USER_MOVES) addEventListener(type, end, { signal: ended.signal });
      for (const signal of [this.#signal, AbortSignal.timeout(RESTORE_MS)]) signal.addEventListener("abort", end);
    });
  }
}

/** Values that outlast a reload of this tab, if the browser has room for them. Signing out clears them. */
export const tabStorage = {
  get: (name) => unlessRefused(() => JSON.parse(sessionStorage.getItem(name))),
  set(name, value) {
    unlessRefused(() => sessionStorage.removeItem(name));
    if (value !== null) unlessRefused(() => sessionStorage.setItem(name, JSON.stringify(value)));
  },
  clear: () => unlessRefused(() => sessionStorage.clear()),
};

/** A browser's storage throws when it is full or switched off. */
export function unlessRefused(useStorage) {
  try {
    return useStorage();
  } catch {
    return null;
  }
}
