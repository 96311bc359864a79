// The part of a route's form that says what becomes of its requests.

import { FieldError } from "../forms/values.js";
import { describeTarget } from "../model/routes.js";
import { canServe, readsHttp } from "../model/tree.js";
import { nameOf } from "../ui/format.js";

/** A pool's weight is in a field of this name, followed by the pool's id. */
const WEIGHT = "weight of ";

/** A refusal of a redirect as a whole is shown at its first field. */
export const TARGET_ORIGINS = { redirect: "redirect.scheme" };

const REDIRECT_STATUSES = {
  301: "301, permanent",
  302: "302, temporary",
  303: "303, see other",
  307: "307, temporary, same method",
  308: "308, permanent, same method",
};

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 * @param {Api.Route | null} route
 * @returns {Forms.Field[]}
 */
export function targetFields(tree, listener, route) {
  const pools = tree.pools.filter((pool) => canServe(pool, listener.protocol));
  /** @type {Record<string, string>} */
  const actions = {};
  if (pools.length > 0) {
    actions.REDIRECT_TO_POOL = "Send to a pool";
    actions.REDIRECT_TO_POOLS = "Share between pools, by weight";
  }
  if (readsHttp(listener.protocol)) {
    actions.REDIRECT = "Redirect";
    actions.RESPOND = "Answer with a fixed response";
  }
  actions.REJECT = "Reject";
  // Octavia's two kinds of redirect have no fields here, and can only be kept or given up.
  if (route && !actions[route.action]) actions[route.action] = describeTarget(tree, route);

  /** @type {Forms.Field} */
  const poolField = {
    name: "redirect_pool_id",
    label: "Pool",
    kind: "select",
    options: Object.fromEntries(pools.map((pool) => [pool.id, nameOf(pool)])),
    value: route?.redirect_pool_id,
  };
  const weightFields = pools.map((pool) => weightField(pool, route));
  return [
    { name: "action", label: "Then", kind: "select", options: actions, value: route?.action },
    ...onlyFor("REDIRECT_TO_POOL", [poolField]),
    ...onlyFor("REDIRECT_TO_POOLS", weightFields),
    ...onlyFor("REDIRECT", redirectFields(route?.redirect ?? {})),
    ...onlyFor("RESPOND", responseFields(route?.respond ?? { status: 200 })),
  ];
}

/**
 * @param {Api.Route["action"]} action
 * @param {Forms.Field[]} fields
 * @returns {Forms.Field[]}
 */
function onlyFor(action, fields) {
  return fields.map((field) => ({ ...field, shownIf: (values) => values.text("action") === action }));
}

/**
 * @param {Api.Pool} pool
 * @param {Api.Route | null} route
 * @returns {Forms.Field}
 */
function weightField(pool, route) {
  return {
    name: WEIGHT + pool.id,
    label: `Weight of ${nameOf(pool)}`,
    kind: "number",
    range: [0, 1_000_000],
    value: route?.redirect_pools?.find((it) => it.pool_id === pool.id)?.weight,
    placeholder: "Not used",
    half: true,
  };
}

/**
 * @param {Api.Redirect} redirect
 * @returns {Forms.Field[]}
 */
function redirectFields({ scheme, host, port, path, path_prefix: prefix, status = 302 }) {
  const same = { placeholder: "The same", half: true };
  const schemes = { "": "The same", https: "https", http: "http" };
  return [
    { name: "redirect.scheme", label: "New scheme", kind: "select", options: schemes, value: scheme, half: true },
    { name: "redirect.status", label: "Status", kind: "select", options: REDIRECT_STATUSES, value: status, half: true },
    { ...same, name: "redirect.host", label: "New host", value: host },
    { ...same, name: "redirect.port", label: "New port", kind: "number", range: [1, 65535], value: port },
    { ...same, name: "redirect.path", label: "New path", value: path },
    { ...same, name: "redirect.path_prefix", label: "Or a new start of the path", value: prefix },
  ];
}

/**
 * @param {NonNullable<Api.Route["respond"]>} response
 * @returns {Forms.Field[]}
 */
function responseFields({ status, body, content_type: type }) {
  return [
    {
      name: "respond.status",
      label: "Status",
      kind: "number",
      range: [200, 599],
      value: status,
      required: true,
      half: true,
    },
    { name: "respond.content_type", label: "Content type", value: type, placeholder: "text/plain", half: true },
    { name: "respond.body", label: "Body", kind: "textarea", value: body },
  ];
}

/** @param {Forms.Values} values */
export function leadsToPools(values) {
  return values.text("action").startsWith("REDIRECT_TO_POOL");
}

/** @param {Forms.Values} values */
export function refusesClients(values) {
  return values.text("action") === "REJECT" || (values.number("respond.status") ?? 0) >= 400;
}

/**
 * The action and its target, or nothing if the user has left an existing route's alone.
 * @param {Forms.Values} values
 * @param {Api.Route | null} old
 * @returns {Api.Settings}
 */
export function planTarget(values, old) {
  const names = [...values.entries.keys()].filter((name) => /^(action|redirect|respond|weight)/.test(name));
  if (old && !values.isChanged(...names)) return {};
  const action = values.text("action");
  switch (action) {
    case "REDIRECT_TO_POOL":
      return { action, redirect_pool_id: values.text("redirect_pool_id") };
    case "REDIRECT_TO_POOLS":
      return { action, redirect_pools: weightedPools(values) };
    case "REDIRECT":
      return { action, redirect: redirectOf(values) };
    case "RESPOND":
      return { action, respond: responseOf(values, old) };
    default:
      return { action };
  }
}

/** @param {Forms.Values} values */
function weightedPools(values) {
  const names = [...values.entries.keys()].filter((name) => name.startsWith(WEIGHT));
  if (!names.some((name) => values.number(name))) throw new FieldError(names[0], "Give some pool a weight above 0.");
  const used = names.filter((name) => values.text(name));
  return used.map((name) => ({ pool_id: name.slice(WEIGHT.length), weight: values.number(name) }));
}

/** @param {Forms.Values} values */
function redirectOf(values) {
  /** @type {Api.Settings} */
  const redirect = {};
  for (const part of ["scheme", "host", "port", "path", "path_prefix"]) {
    if (values.text(`redirect.${part}`)) redirect[part] = values.setting(`redirect.${part}`);
  }
  if (Object.keys(redirect).length === 0) {
    throw new FieldError("redirect.scheme", "A redirect has to change the scheme, the host, the port or the path.");
  }
  if (redirect.path && redirect.path_prefix) {
    throw new FieldError("redirect.path_prefix", "Give either a new path or a new start of it.");
  }
  return { ...redirect, status: values.number("redirect.status") };
}

/**
 * @param {Forms.Values} values
 * @param {Api.Route | null} old
 */
function responseOf(values, old) {
  // A text area turns each CRLF into LF, so a body that was not edited is not taken from it.
  const body = values.isChanged("respond.body") ? values.raw("respond.body") : old?.respond?.body;
  return { status: values.number("respond.status"), body, content_type: values.text("respond.content_type") || null };
}
