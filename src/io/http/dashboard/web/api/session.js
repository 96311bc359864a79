// Who is signed in. The token lasts as long as the tab, and is no cookie, so no other site can have it sent.

import { hasStatus, request } from "./http.js";

export const TOKENS = "/identity/v3/auth/tokens";

/**
 * @typedef {object} SignIn
 * @property {string} token
 * @property {string[]} roles
 * @property {{ user: Api.Named, project: Api.Named, expiresAt: string } | null} identity
 *   `null` inside a cloud, where only the cloud's Keystone knows it.
 */
/** @typedef {SignIn & { isAdmin: boolean }} Session */

/** @type {Session | null} */
let session = JSON.parse(sessionStorage.getItem("sign-in") ?? "null");

/** @type {(reason?: string) => void} */
let notify = () => {};

export function currentSession() {
  return session;
}

export function mayWrite() {
  return session?.roles.some((role) => role === "member" || role === "admin") ?? false;
}

/** @param {(reason?: string) => void} listener */
export function onSessionChange(listener) {
  notify = listener;
}

/**
 * @param {SignIn | null} signIn
 * @param {string} [reason] Why the session has ended.
 */
export function setSession(signIn, reason) {
  session = signIn && { ...signIn, isAdmin: signIn.roles.includes("admin") };
  sessionStorage.setItem("sign-in", JSON.stringify(session));
  notify(reason);
}

/** @param {Api.Token} token */
export function rolesOf(token) {
  return (token.roles ?? []).map((role) => role.name).sort();
}

/**
 * A cloud does not tell us the roles, so they are found by trying. A reader passes for a member, and learns
 * otherwise when a preview is refused.
 * @param {string} token
 */
export async function guessCloudRoles(token) {
  try {
    await request("GET", "/network/v2.0/agents?limit=1", { token });
    return ["admin"];
  } catch (error) {
    if (hasStatus(error, 403)) return ["member"];
    throw error;
  }
}

/**
 * @param {string} token
 * @returns {Promise<boolean>} Whether the token is known to be valid no longer.
 */
export async function revokeToken(token) {
  try {
    await request("DELETE", TOKENS, { token, headers: { "x-subject-token": token }, timeoutMs: 3000 });
    return true;
  } catch (error) {
    return hasStatus(error, 401, 404);
  }
}
