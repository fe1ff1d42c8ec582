import { checksOf, hasAlertingWorker, worst } from "./health-checks.js";

const PAUSE_MS = 10_000;

/** Reads a gallery's status again and again, until `signal` is aborted, and fires "change" each time. */
export class HealthWatch extends EventTarget {
  status = null;
  checks = []; // as `checksOf` gives them
  error = null; // why the status could not be read
  #api;
  #signal;
  #timer;
  #round = 0; // an answer to an earlier round is dropped

  constructor(api, signal) {
    super();
    this.#api = api;
    this.#signal = signal;
    signal.addEventListener("abort", () => clearTimeout(this.#timer));
    this.check();
  }

  /** "ok", "warn" or "fail". */
  get level() {
    return this.error ? "fail" : worst([...this.checks, ...(this.status?.problems ?? [])].map(({ level }) => level));
  }

  /** The check that keeps every alert from being raised, if there is one. */
  get blocker() {
    return this.checks.find((check) => check.blocks);
  }

  async check() {
    const round = ++this.#round;
    let found;
    try {
      const status = await this.#api.get("/status");
      const lists = hasAlertingWorker(status) ? await this.#api.lists().catch(() => null) : null;
      found = { status, checks: checksOf(status, lists), error: null };
    } catch (error) {
      found = { status: null, checks: [], error };
    }
    if (this.#signal.aborted || round !== this.#round) return;
    Object.assign(this, found);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.check(), PAUSE_MS);
    this.dispatchEvent(new Event("change"));
  }
}
