import { paced } from "./pacing.js";
import { takeStreamSlot } from "./stream-slots.js";

const LOOKED_AT = 10; // of the newest unhandled alerts, to announce any that no stream brought
const REMEMBERED = 500;
const SILENCE_MS = 45_000; // several of the gateway's heartbeats
const RECOUNT_PAUSE_MS = 1000;
const POLL_MS = 5000;
const FIRST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 8000;

/**
 * A gallery's new alerts and verdicts, until `signal` is aborted. It reconnects by itself.
 *
 * Events: "alert", with a new alert as `detail`; "change", of `state` or `unhandled`; and "outdated", when alerts that
 * were read earlier should be read again.
 */
export class AlertFeed extends EventTarget {
  state = "connecting"; // then "live" or "lost"
  unhandled = null; // the number of alerts without a verdict, once it is known
  unfiled = new Map(); // by id, alerts from the stream that the history may lack, as it does while Redis is down
  verdicts = new Map(); // by alert id, the latest that were given: { verdict, heardAt }
  #api;
  #signal;
  #announced = new Set(); // an alert can be delivered more than once
  #newestAt = null; // when the newest alert known was raised
  #lastCount = null; // what the last count found, as text
  #after = null; // where the stream goes on
  #mayStream = false;
  #source;
  #timer;
  #behindTimer = null; // set while the history cannot be read, or lacks alerts
  #pause = FIRST_PAUSE_MS;
  #recountSoon;

  constructor(api, signal) {
    super();
    this.#api = api;
    this.#signal = signal;
    this.#recountSoon = paced(() => this.#recount(), RECOUNT_PAUSE_MS, signal);
    signal.addEventListener("abort", () => this.#disconnect());
    /** History that is read after this leaves no gap before the feed's first alert. */
    this.started = this.#connect();
  }

  noteVerdict(alertId, verdict) {
    remember(this.verdicts, alertId, { verdict, heardAt: performance.now() });
    this.unfiled.delete(alertId);
    this.#changed();
  }

  async #connect() {
    this.#mayStream ||= await takeStreamSlot(this.#signal);
    const before = this.#lastCount;
    const page = await this.#recount();
    if (this.#signal.aborted) return;
    if (page && before !== null && (this.state === "lost" || before !== this.#lastCount)) this.#emit("outdated");
    if (this.#mayStream) return this.#stream(page?.live ?? this.#after); // live alerts need no history
    if (!page) return this.#reconnect();
    this.#setState("live");
    this.#timer = setTimeout(() => this.#connect(), POLL_MS);
  }

  /** Gives the page that was read, or null. */
  async #recount() {
    const streamed = [...this.unfiled.keys()];
    const page = await this.#api.get("/alerts", { verdict: "none", limit: LOOKED_AT }).catch(() => null);
    if (this.#signal.aborted) return null;
    const wasBehind = this.#behindTimer !== null;
    clearTimeout(this.#behindTimer);
    this.#behindTimer = !page || page.lag ? setTimeout(this.#recountSoon, POLL_MS) : null;
    if (!page) return null;
    if (wasBehind) this.#emit("outdated");
    if (!page.lag) for (const alertId of streamed) this.unfiled.delete(alertId);
    const missed = this.#newestAt === null ? [] : page.alerts.filter(({ at }) => at > this.#newestAt);
    for (const alert of missed.reverse()) this.#announce(alert);
    this.#newestAt = Math.max(this.#newestAt, ...page.alerts.map(({ at }) => at));
    this.#lastCount = [page.total, ...page.alerts.map(({ alert_id }) => alert_id)].join();
    this.unhandled = page.total;
    this.#emit("change");
    return page;
  }

  #stream(after) {
    this.#after = after;
    this.#source = new EventSource(this.#api.url("/alerts", { after }));
    const listeners = {
      open: () => this.#setState("live"),
      heartbeat: () => (this.#pause = FIRST_PAUSE_MS),
      message: (event) => this.#take(JSON.parse(event.data), event.lastEventId),
      verdict: (event) => {
        const { alert_id, verdict } = JSON.parse(event.data);
        this.noteVerdict(alert_id, verdict);
      },
      erased: () => {
        this.unfiled.clear();
        this.#changed();
      },
      failure: () => (this.#after = null), // it cannot go on from so long ago
    };
    for (const [type, listener] of Object.entries(listeners)) {
      this.#source.addEventListener(type, (event) => {
        this.#awaitSign();
        listener(event);
      });
    }
    this.#source.addEventListener("error", () => this.#reconnect());
    this.#awaitSign();
  }

  /** A dead link can look open for ever, and must not pass for a quiet night. */
  #awaitSign() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#reconnect(), SILENCE_MS);
  }

  #reconnect() {
    this.#disconnect();
    this.#setState("lost");
    this.#timer = setTimeout(() => this.#connect(), this.#pause);
    this.#pause = Math.min(2 * this.#pause, LONGEST_PAUSE_MS);
  }

  #disconnect() {
    clearTimeout(this.#timer);
    this.#source?.close();
  }

  #take(alert, after) {
    this.#after = after;
    if (!alert.verdict && !this.#announced.has(alert.alert_id)) {
      remember(this.unfiled, alert.alert_id, alert);
      this.#announce(alert);
    }
    this.#changed();
  }

  #announce(alert) {
    if (this.#announced.has(alert.alert_id)) return;
    this.#announced.add(alert.alert_id);
    dropOldest(this.#announced);
    this.#newestAt = Math.max(this.#newestAt, alert.at);
    this.#emit("alert", alert);
  }

  #changed() {
    this.#emit("outdated");
    this.#recountSoon();
  }

  #setState(state) {
    this.state = state;
    this.#emit("change");
  }

  #emit(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}

function remember(map, key, value) {
  dropOldest(map.set(key, value));
}

function dropOldest(collection) {
  if (collection.size > REMEMBERED) collection.delete(collection.keys().next().value);
}
