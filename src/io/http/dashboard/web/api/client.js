// Requests as the user who is signed in.

import { hasStatus, request } from "./http.js";
import { currentSession, setSession } from "./session.js";

/**
 * @param {string} method
 * @param {string} path
 * @param {import("./http.js").RequestOptions} [options]
 * @returns {Promise<unknown>}
 */
export async function call(method, path, options = {}) {
  const token = currentSession()?.token;
  try {
    const reply = await request(method, path, { ...options, token });
    return reply.body;
  } catch (error) {
    // A late answer must not end the session of whoever has signed in since.
    if (hasStatus(error, 401) && token && token === currentSession()?.token) {
      setSession(null, "Your session has ended. Sign in again.");
    }
    throw error;
  }
}

/**
 * What is inside a reply's one wrapper. The caller says which type that is.
 * @template T
 * @param {unknown} reply
 * @returns {T}
 */
export function unwrap(reply) {
  return Object.values(/** @type {Record<string, T>} */ (reply))[0];
}

/**
 * @template T
 * @param {string} path
 * @returns {Promise<T>}
 */
export async function show(path) {
  return unwrap(await call("GET", path));
}

/**
 * Every page of a list.
 * @template {{ id: string }} T
 * @param {string} path
 * @param {Record<string, string>} [query]
 * @returns {Promise<T[]>}
 */
export async function listAll(path, query = {}) {
  const plural = path.slice(path.lastIndexOf("/") + 1);
  const parameters = new URLSearchParams(query);
  /** @type {T[]} */
  const items = [];
  while (true) {
    const page = /** @type {Record<string, unknown>} */ (await call("GET", `${path}?${parameters}`));
    const links = /** @type {{ rel: string }[] | undefined} */ (page[`${plural}_links`]);
    items.push(.../** @type {T[]} */ (page[plural]));
    if (!links?.some((link) => link.rel === "next")) return items;
    parameters.set("marker", items[items.length - 1].id);
  }
}

/**
 * Checks a change, and keeps nothing of it.
 * @param {Forms.Change} change
 * @returns {Promise<Api.DryRun>}
 */
export async function dryRun(change) {
  const separator = change.path.includes("?") ? "&" : "?";
  return unwrap(await call(change.method, `${change.path}${separator}dry_run=true`, { body: change.body }));
}

/**
 * Makes a change. Sending it again does not make it twice: a create is known by its key, and anything else is
 * refused once the generation has moved on.
 * @param {Forms.Change} change
 * @param {string} idempotencyKey
 */
export function commit(change, idempotencyKey) {
  /** @type {Record<string, string>} */
  const headers = {};
  if (change.method === "POST") headers["idempotency-key"] = idempotencyKey;
  else if (change.generation !== undefined) headers["if-match"] = `"${change.generation}"`;
  return call(change.method, change.path, { body: change.body, headers });
}

/** Browsers offer `crypto.randomUUID` only over HTTPS. */
export function randomKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}
