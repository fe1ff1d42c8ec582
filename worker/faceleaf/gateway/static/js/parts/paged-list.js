import { button, el, fill, focusOn } from "../dom.js";
import { failure, loading } from "./states.js";

const FIRST_PAGE = [{ cursor: null, before: 0 }];

/**
 * A list that shows one page at a time, so that its length in the gallery does not matter.
 *
 * `read(cursor)` gives `{ items, cursor }`, with the `total` of all pages if that is known, and with the page's `size`
 * if that is not the number of its items. `row(item)` gives an element, and `whenEmpty()` what to show for no items.
 * Rows go into `rows`, which lies in `frame`. When a page is read again, an item with the same `keyOf` keeps its row,
 * and `update(row, item)` is called. With a `place`, the page comes back after Back or a reload.
 */
export class PagedList {
  #options;
  #rows;
  #frame;
  #trail; // for each page up to this one, its cursor and the number of entries before it
  #next = null; // the same for the next page
  #shown = new Map(); // rows by key
  #round = 0; // an answer to an earlier round is dropped
  #problem = el("div");
  #state = el("div", loading());
  #range = el("span.muted");
  #toFirst = button("First", () => this.#turn(FIRST_PAGE), "quiet");
  #toPrevious = button("Previous", () => this.#turn(this.#trail.slice(0, -1)));
  #toNext = button("Next", () => this.#turn([...this.#trail, this.#next]));
  #pager = el("div.pager", { hidden: true }, this.#range, this.#toFirst, this.#toPrevious, this.#toNext);

  constructor({ rows = el("ul.cards"), frame = rows, ...options }) {
    this.#options = options;
    this.#rows = rows;
    this.#frame = frame;
    this.#trail = options.place?.get("pages") ?? FIRST_PAGE;
    frame.hidden = true;
    this.element = el("div.stack.paged", this.#problem, frame, this.#state, this.#pager);
    this.refresh();
  }

  get #isOnFirstPage() {
    return this.#trail.length === 1;
  }

  /** Reads the first page. The old rows stay until the new ones are there. */
  restart() {
    return this.#show(FIRST_PAGE);
  }

  /** Reads this page again. */
  refresh() {
    return this.#show(this.#trail);
  }

  async #turn(trail) {
    if (this.element.ariaBusy) return;
    this.element.ariaBusy = "true";
    await this.#show(trail);
    this.element.ariaBusy = null;
    focusOn(this.element, { preventScroll: true });
    this.element.scrollIntoView();
  }

  async #show(trail) {
    const round = ++this.#round;
    this.#trail = trail;
    let page;
    try {
      page = await this.#options.read(trail.at(-1).cursor);
    } catch (error) {
      if (error.status === undefined) reportError(error); // a fault of this page, not the gateway's answer
      if (round !== this.#round) return;
      fill(this.#state);
      fill(
        this.#problem,
        failure(error, () => this.refresh()),
      );
      return;
    }
    if (round !== this.#round) return;
    if (!page.items.length && !page.cursor && !this.#isOnFirstPage) return this.#show(trail.slice(0, -1));
    this.#options.place?.set({ pages: trail });
    fill(this.#problem, page.error && failure(page.error, () => this.refresh()));
    this.#drawRows(page.items);
    this.#drawPager(page);
    this.#options.onDrawn?.(page);
  }

  /** Rows that stay are not moved, which would cost them the focus. */
  #drawRows(items) {
    const { keyOf = (item) => item, row, update } = this.#options;
    const [old, hadFocus] = [this.#shown, this.#rows.contains(document.activeElement)];
    this.#shown = new Map();
    for (const item of items) {
      const kept = old.get(keyOf(item));
      if (kept) update?.(kept, item);
      this.#shown.set(keyOf(item), kept ?? row(item));
    }
    for (const [key, element] of old) if (!this.#shown.has(key)) element.remove();
    let following = this.#rows.firstChild;
    for (const element of this.#shown.values()) {
      if (element === following) following = element.nextSibling;
      else this.#rows.insertBefore(element, following);
    }
    this.#frame.hidden = !items.length;
    if (hadFocus && !this.#rows.contains(document.activeElement)) focusOn(this.element, { preventScroll: true });
  }

  #drawPager({ items, cursor, total, size = items.length, error }) {
    const { before } = this.#trail.at(-1);
    this.#next = cursor ? { cursor, before: before + size } : null;
    const noneSoFar = cursor && el("p.state", "None so far. Press Next to look further.");
    fill(this.#state, !items.length && !error && (noneSoFar || this.#options.whenEmpty()));
    const [first, last, all] = [before + 1, before + size, total].map((number) => number?.toLocaleString());
    fill(this.#range, size > 0 && `${first}–${last}${all ? ` of ${all}` : ""}`);
    this.#pager.hidden = this.#isOnFirstPage && !cursor;
    this.#toFirst.hidden = this.#trail.length < 3;
    this.#toPrevious.disabled = this.#isOnFirstPage;
    this.#toNext.disabled = !cursor;
  }
}

/** A page of items that are all at hand, as `read` gives it. */
export function pageOf(items, cursor, size) {
  const end = (cursor ?? 0) + size;
  return { items: items.slice(cursor ?? 0, end), cursor: end < items.length ? end : null, total: items.length };
}
