// The session, and calls to the APIs.

export const AGENTS = "/network/v2.0/agents";

/** It lasts as long as the tab. It is no cookie, so no other site can make the browser send it. */
export let session = JSON.parse(sessionStorage.getItem("session"));

export function setSession(next, reason) {
  session = next;
  sessionStorage.setItem("session", JSON.stringify(next));
  dispatchEvent(new CustomEvent("session", { detail: reason }));
}

/** The token is revoked too, so that no copy of it goes on working. */
export function signOut() {
  const headers = { "x-auth-token": session.token, "x-subject-token": session.token };
  fetch("/identity/v3/auth/tokens", { method: "DELETE", headers, keepalive: true }).catch(() => {});
  setSession(null);
}

/** A path that does not start with `/` is under Octavia's. A failure throws the API's own words, with its `status`. */
export async function request(method, path, body, token) {
  const headers = { accept: "application/json", "content-type": "application/json" };
  if (token) headers["x-auth-token"] = token;
  const url = path.startsWith("/") ? path : `/load-balancer/v2/lbaas/${path}`;
  const options = { method, headers, body: JSON.stringify(body), cache: "no-store", signal: AbortSignal.timeout(30_000) };
  const response = await fetch(url, options).catch(() => {
    throw new Error("lbaasd does not answer.");
  });
  if (response.ok) return response;
  const fault = await response.json().catch(() => ({}));
  const words = fault.faultstring ?? fault.description ?? (fault.NeutronError ?? fault.error)?.message;
  throw Object.assign(new Error(words ?? `The answer was ${response.status}.`), { status: response.status });
}

export async function call(method, path, body) {
  const caller = session;
  try {
    const response = await request(method, path, body, caller?.token);
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    if (error.status === 401 && caller && caller === session) setSession(null, "Your session has ended. Sign in again.");
    throw error;
  }
}

/** What is inside the answer's one wrapper. */
export const show = async (path) => Object.values(await call("GET", path))[0];

/** Every page of a list. */
export async function all(path, query = {}) {
  const [plural, items] = [path.split("/").pop(), []];
  for (let marker = {}; ; marker = { marker: items.at(-1).id }) {
    const page = await call("GET", `${path}?${new URLSearchParams({ ...query, ...marker })}`);
    items.push(...page[plural]);
    if (!page[`${plural}_links`]?.some((link) => link.rel === "next")) return items;
  }
}
