// Adding, changing and deleting pools.

import { FieldError } from "../forms/values.js";
import {
  ALGORITHMS,
  canServe,
  listenerLabel,
  listenersOfPool,
  PERSISTENCE,
  poolsOfRoute,
  transportOf,
} from "../model/tree.js";
import { nameOf, plural } from "../ui/format.js";
import { MEMBERS_FIELD, parseMembers } from "./member-lines.js";
import { enabledField, latest, proposeToTree } from "./tree.js";

/** @type {Record<Api.PoolProtocol, string>} */
const PROTOCOLS = {
  HTTP: "HTTP",
  HTTPS: "TLS passthrough",
  TCP: "TCP",
  PROXY: "PROXY protocol",
  PROXYV2: "PROXY protocol 2",
  UDP: "UDP",
  SCTP: "SCTP",
};

/** What both a new pool and a change can set. */
const SETTINGS = ["name", "lb_algorithm", "drain_timeout", "tls_enabled"];

/**
 * @param {Api.Pool | null} pool
 * @returns {Forms.Field[]}
 */
function settingFields(pool) {
  return [
    {
      name: "lb_algorithm",
      label: "Balancing",
      kind: "select",
      options: ALGORITHMS,
      value: pool?.lb_algorithm,
      half: true,
    },
    {
      name: "session_persistence",
      label: "Keep a client with its member",
      kind: "select",
      options: { "": "No", ...PERSISTENCE },
      value: pool?.session_persistence?.type,
      half: true,
    },
    {
      name: "cookie_name",
      label: "The cookie's name",
      value: pool?.session_persistence?.cookie_name,
      required: true,
      shownIf: (values) => values.text("session_persistence") === "APP_COOKIE",
    },
    {
      name: "drain_timeout",
      label: "Seconds that a removed member keeps its clients",
      kind: "number",
      range: [1, 2_073_600],
      value: pool?.drain_timeout,
      placeholder: "Until its connections end",
    },
    {
      name: "tls_enabled",
      label: "Speak TLS to the members",
      kind: "checkbox",
      value: pool?.tls_enabled,
      shownIf: (values) => transportOf(pool?.protocol ?? values.text("protocol")) === "TCP",
    },
  ];
}

/** @param {Forms.Values} values */
function persistenceOf(values) {
  const type = values.text("session_persistence");
  return type ? { type, ...values.given(["cookie_name"]) } : null;
}

/**
 * Routes and `lbaasd apply` know a pool by its name.
 * @param {Api.Tree} tree
 * @param {Forms.Values} values
 */
function checkNameIsFree(tree, values) {
  const name = values.text("name");
  if (values.isChanged("name") && name && tree.pools.some((pool) => pool.name === name)) {
    throw new FieldError("name", `This load balancer already has a pool named “${name}”.`);
  }
}

/** @param {Api.Tree} opened */
export function addPool(opened) {
  const free = opened.listeners.filter((listener) => !listener.default_pool_id);
  proposeToTree(opened, {
    title: "New pool",
    verb: "Add",
    fields: [
      { name: "name", label: "Name", required: true, half: true },
      { name: "protocol", label: "Protocol", kind: "select", options: PROTOCOLS, half: true },
      MEMBERS_FIELD,
      {
        name: "listener_id",
        label: "Default pool of",
        kind: "select",
        options: { "": "No listener", ...Object.fromEntries(free.map((it) => [it.id, listenerLabel(it)])) },
        shownIf: () => free.length > 0,
      },
      ...settingFields(null),
    ],
    plan(values, tree) {
      checkNameIsFree(tree, values);
      const protocol = values.text("protocol");
      const listener = tree.listeners.find(({ id }) => id === values.text("listener_id"));
      if (listener && !canServe({ protocol }, listener.protocol)) {
        throw new FieldError("listener_id", `A pool that speaks ${protocol} does not fit this listener.`);
      }
      const members = parseMembers(values);
      const settings = values.given(["protocol", "listener_id", ...SETTINGS]);
      const unused = listener ? "" : " It gets no clients until a listener or a route leads to it.";
      return {
        method: "POST",
        path: "pools",
        body: { pool: { loadbalancer_id: tree.id, ...settings, session_persistence: persistenceOf(values), members } },
        summary: `Adds a pool with ${plural(members.length, "member")}.${unused}`,
        toast: `Added the pool ${values.text("name")}.`,
      };
    },
  });
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Pool} pool
 */
function outageWarnings(tree, pool) {
  const listeners = listenersOfPool(tree, pool).map(listenerLabel);
  return listeners.length > 0
    ? [`The clients that reach it through ${listeners.join(", ")} are no longer served.`]
    : [];
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Pool} opened
 */
export function editPool(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `Edit the pool ${nameOf(opened)}`,
    verb: "Save",
    isEdit: true,
    fields: [
      { name: "name", label: "Name", value: opened.name, required: opened.name.trim() !== "" },
      ...settingFields(opened),
      enabledField(opened),
    ],
    plan(values, tree) {
      const pool = latest(tree.pools, opened);
      checkNameIsFree(tree, values);
      const changes = values.changed([...SETTINGS, "admin_state_up"]);
      if (values.isChanged("session_persistence", "cookie_name")) changes.session_persistence = persistenceOf(values);
      const warnings = values.isSwitchedOff("admin_state_up") ? outageWarnings(tree, pool) : [];
      if (values.isChanged("tls_enabled")) {
        warnings.push(`A member that ${pool.tls_enabled ? "expects" : "does not speak"} TLS fails its clients.`);
      }
      return {
        method: "PUT",
        path: `pools/${pool.id}`,
        body: { pool: changes },
        summary: `Changes the pool ${nameOf(pool)}.`,
        warnings,
        toast: "Saved the pool.",
      };
    },
  });
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Pool} opened
 */
export function deletePool(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `Delete the pool ${nameOf(opened)}?`,
    verb: "Delete",
    plan(_, tree) {
      const pool = latest(tree.pools, opened);
      for (const listener of tree.listeners) {
        const route = listener.l7policies.find((it) => poolsOfRoute(it).includes(pool.id));
        if (route) {
          throw new Error(
            `Route ${route.position} of ${listenerLabel(listener)} leads here. Change or delete it first.`,
          );
        }
      }
      return {
        method: "DELETE",
        path: `pools/${pool.id}`,
        summary: `Deletes the pool and its ${plural(pool.members.length, "member")}.`,
        warnings: outageWarnings(tree, pool),
        toast: `Deleted the pool ${nameOf(pool)}.`,
      };
    },
  });
}
