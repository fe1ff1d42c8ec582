// Calls to the gateway.

/** Fires "signedout" when the gateway no longer knows this sign-in, and "back" when it answers again after a cut. */
export const gatewayEvents = new EventTarget();
let wasCut = false;

const READ_TIMEOUT_MS = 60_000;
const MOST_LISTS = 1000;
const PASSING_ERRORS = ["unreachable", "timeout", "stale", "overloaded", "unavailable", "rate_limited"];
// The gateway's errors are JSON, so a page with one of these statuses is a proxy's own.
const PROXY_REFUSALS = {
  401: ["proxy", "a proxy in front of Faceleaf wants its own password; reload the page to give it"],
  403: ["proxy", "a proxy in front of Faceleaf refused this"],
  413: ["too_large", "a proxy in front of Faceleaf limits uploads; in nginx, raise client_max_body_size"],
};

export class ApiError extends Error {
  constructor(status, code, message) {
    super(message);
    this.status = status;
    this.code = code;
  }

  /** Whether the same call may well succeed a little later. */
  get mayPass() {
    return PASSING_ERRORS.includes(this.code);
  }
}

function given(values) {
  return Object.entries(values).filter(([, value]) => value !== undefined && value !== null && value !== "");
}

export function withQuery(path, query = {}) {
  return given(query).length ? `${path}?${new URLSearchParams(given(query))}` : path;
}

export function photoForm(photos, fields) {
  const body = new FormData();
  for (const [name, value] of given(fields)) body.append(name, value);
  for (const photo of photos) body.append("photo", photo);
  return body;
}

export async function call(method, url, body) {
  const headers = { "X-Faceleaf-Console": "1", Accept: "application/json" };
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const signal = method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null;
  let response, answer;
  try {
    response = await fetch(url, { method, headers, body, signal, cache: "no-store" });
    answer = response.status === 204 ? null : await response.json();
  } catch {
    wasCut = true;
    throw new ApiError(response?.status ?? 0, ...(PROXY_REFUSALS[response?.status] ?? ["unreachable", ""]));
  }
  if (wasCut) gatewayEvents.dispatchEvent(new Event("back"));
  wasCut = false;
  if (response.ok) return answer;
  throw new ApiError(response.status, answer?.error?.code ?? "internal", answer?.error?.message ?? "");
}

/** The paths of one gallery, for someone who is signed in. */
export class GalleryApi {
  #base;

  constructor(gallery) {
    this.#base = `v1/galleries/${encodeURIComponent(gallery)}`;
  }

  url(path, query) {
    return withQuery(this.#base + path, query);
  }

  get(path, query) {
    return call("GET", this.url(path, query)).catch(noteSignOut);
  }

  post(path, body) {
    return call("POST", this.url(path), body).catch(noteSignOut);
  }

  /** An event that was refused is an error here, although its request succeeded. */
  async send(event) {
    const [refusal] = (await this.post("/events", event)).rejected;
    if (refusal) throw new ApiError(400, refusal.code, refusal.message);
  }

  /** Each watchlist's name and size. */
  async lists() {
    return (await this.get("/lists", { limit: MOST_LISTS })).lists;
  }

  /** The first page of a person's faces, or null if the gallery has neither a face nor a watch of that name. */
  async findPerson(name, limit = 1) {
    try {
      const person = await this.get("/person", { name, limit });
      return person.total || person.watchlists.length ? person : null;
    } catch (error) {
      if (error.code === "not_found") return null;
      throw error;
    }
  }
}

function noteSignOut(error) {
  if (error.code === "unauthorized") gatewayEvents.dispatchEvent(new Event("signedout"));
  throw error;
}
