// Adding, changing and deleting listeners.

import { FieldError } from "../forms/values.js";
import {
  canServe,
  certificatesOf,
  LISTENER_PROTOCOLS,
  listenerLabel,
  portsLabel,
  readsHttp,
  transportOf,
} from "../model/tree.js";
import { nameOf, plural } from "../ui/format.js";
import { certificateFields, endsTls, givenCertificates, newCertificates, pemFields } from "./certificates.js";
import { copyOfListener } from "./listener-copy.js";
import { enabledField, latest, listWith, proposeToTree, treeRequest } from "./tree.js";

const { PROMETHEUS, ...OFFERED_PROTOCOLS } = LISTENER_PROTOCOLS;

/** @type {Forms.Field} */
export const PROTOCOL_FIELD = {
  name: "protocol",
  label: "Protocol",
  kind: "select",
  options: OFFERED_PROTOCOLS,
  half: true,
};

/** What both a new listener and a change can set. */
const SETTINGS = [
  "name",
  "default_pool_id",
  "allowed_cidrs",
  "connection_limit",
  "rate_limit",
  "forwarded_for",
  "compression",
];

/**
 * @param {number | null} value
 * @returns {Forms.Field}
 */
export function portField(value) {
  return { name: "protocol_port", label: "Port", kind: "number", range: [1, 65535], required: true, half: true, value };
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener | null} listener
 * @returns {Forms.Field[]}
 */
function settingFields(tree, listener) {
  const pools = tree.pools.filter((pool) => !listener || canServe(pool, listener.protocol));
  /** @param {Forms.Values} values */
  const isHttp = (values) => readsHttp(listener?.protocol ?? values.text("protocol"));
  return [
    { name: "name", label: "Name", value: listener?.name, placeholder: "Optional", half: true },
    {
      name: "default_pool_id",
      label: "Default pool",
      kind: "select",
      options: { "": "None", ...Object.fromEntries(pools.map((pool) => [pool.id, nameOf(pool)])) },
      value: listener?.default_pool_id,
      half: true,
    },
    {
      name: "connection_limit",
      label: "Most open connections",
      kind: "number",
      range: [0, 1_000_000],
      value: listener?.connection_limit === -1 ? null : listener?.connection_limit,
      placeholder: "No limit of its own",
      half: true,
    },
    {
      name: "rate_limit",
      label: "Rate limit",
      kind: "number",
      range: [1, 1_000_000],
      value: listener?.rate_limit,
      placeholder: "No limit",
      hint: "For each client and second.",
      half: true,
    },
    {
      name: "allowed_cidrs",
      label: "Allowed clients",
      kind: "lines",
      value: listener?.allowed_cidrs,
      placeholder: "Everybody",
      hint: "An address or a range, such as 192.0.2.0/24, on each line.",
    },
    {
      name: "forwarded_for",
      label: "X-Forwarded-For",
      kind: "select",
      options: { "": "Leave it alone", REPLACE: "Set it to the client's address", APPEND: "Add the client's address" },
      value: listener?.forwarded_for,
      shownIf: isHttp,
    },
    { name: "compression", label: "Compress text", kind: "checkbox", value: listener?.compression, shownIf: isHttp },
  ];
}

/**
 * @param {Api.Tree} tree
 * @param {string} protocol
 * @param {number | null} port
 */
function checkPortIsFree(tree, protocol, port) {
  const holder = tree.listeners.find(
    (other) => other.protocol_port === port && transportOf(other.protocol) === transportOf(protocol),
  );
  if (holder) throw new FieldError("protocol_port", `The listener ${listenerLabel(holder)} already has this port.`);
}

/** @param {Api.Tree} opened */
export function addListener(opened) {
  proposeToTree(opened, {
    title: "New listener",
    verb: "Add",
    fields: [PROTOCOL_FIELD, portField(null), ...certificateFields(null, endsTls), ...settingFields(opened, null)],
    plan(values, tree) {
      const protocol = values.text("protocol");
      const port = values.number("protocol_port");
      checkPortIsFree(tree, protocol, port);
      const pool = tree.pools.find(({ id }) => id === values.text("default_pool_id"));
      if (pool && !canServe(pool, protocol)) {
        throw new FieldError("default_pool_id", `This pool speaks ${pool.protocol}, which does not fit the listener.`);
      }
      const settings = values.given(["protocol", "protocol_port", ...SETTINGS]);
      return {
        method: "POST",
        path: "listeners",
        body: { listener: { loadbalancer_id: tree.id, ...settings, ...newCertificates(values) } },
        summary: `Opens port ${port} on ${tree.vip_address}.`,
        toast: `Added a listener on port ${port}.`,
      };
    },
  });
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} opened
 */
export function editListener(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `Edit the listener ${listenerLabel(opened)}`,
    verb: "Save",
    isEdit: true,
    fields: [
      { ...portField(opened.protocol_port), half: false },
      ...pemFields(opened, (values) => holdsItsOwnKeys(opened) && values.isChanged("protocol_port")),
      ...settingFields(openedTree, opened),
      enabledField(opened),
    ],
    plan(values, tree) {
      const listener = latest(tree.listeners, opened);
      const changes = values.changed([...SETTINGS, "admin_state_up"]);
      const warnings = warningsOfEdit(values);
      if (values.number("protocol_port") !== listener.protocol_port) {
        return planMove(values, tree, listener, { changes, warnings });
      }
      return {
        method: "PUT",
        path: `listeners/${listener.id}`,
        body: { listener: changes },
        summary: `Changes the listener ${listenerLabel(listener)}.`,
        warnings,
        toast: "Saved the listener.",
      };
    },
  });
}

/** @param {Forms.Values} values */
function warningsOfEdit(values) {
  const warnings = [];
  if (values.isSwitchedOff("admin_state_up")) warnings.push("Its port closes, and its clients are refused.");
  if (values.isChanged("default_pool_id") && !values.text("default_pool_id")) {
    warnings.push("With no default pool, a client that matches no route is not served.");
  }
  if (values.isChanged("allowed_cidrs") && values.text("allowed_cidrs")) {
    warnings.push("Clients at all other addresses are refused.");
  }
  if (values.isChanged("connection_limit") && values.number("connection_limit") === 0) {
    warnings.push("With a limit of 0 connections, no client is served.");
  }
  return warnings;
}

/**
 * Such a certificate's reference works only on the listener that has it.
 * @param {Api.Listener} listener
 */
function holdsItsOwnKeys(listener) {
  return certificatesOf(listener).some((reference) => reference.startsWith("sha256:"));
}

/**
 * The API cannot change a port, so a copy takes the listener's place, in one step.
 * @param {Forms.Values} values
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 * @param {{ changes: Api.Settings, warnings: string[] }} edit What else the form changes.
 * @returns {Forms.Change}
 */
function planMove(values, tree, listener, { changes, warnings }) {
  const port = values.number("protocol_port") ?? listener.protocol_port;
  checkPortIsFree(tree, listener.protocol, port);
  // A range keeps its length.
  const last = listener.last_port && listener.last_port + port - listener.protocol_port;
  if (last && last > 65535) throw new FieldError("protocol_port", `The range would end at ${last}, past 65535.`);
  const ports = { protocol_port: port, last_port: last };
  /** @type {Api.Settings} */
  const copy = { ...copyOfListener(listener), ...changes, ...ports };
  if (holdsItsOwnKeys(listener)) {
    const certificates = givenCertificates(values);
    if (certificates.length < certificatesOf(listener).length) {
      const message = "lbaasd never gives a key back, so the new port needs each certificate again.";
      throw new FieldError(`certificates[${certificates.length}]`, message);
    }
    copy.certificates = certificates;
    delete copy.default_tls_container_ref;
    delete copy.sni_container_refs;
  }
  const losses = [`Port ${portsLabel(listener)} closes, and clients that still use it are refused.`];
  if (listener.acme) losses.push("Its certificate is ordered anew. Until that comes, clients get an untrusted one.");
  return {
    ...treeRequest(tree, { listeners: listWith(tree.listeners, listener, copy) }),
    summary:
      `Replaces the listener ${listenerLabel(listener)} by one on port ${portsLabel(ports)}, ` +
      `with the same settings and ${plural(listener.l7policies.length, "route")}. It gets a new id.`,
    warnings: [...losses, ...warnings],
    toast: `Moved the listener to port ${port}.`,
  };
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} opened
 */
export function deleteListener(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `Delete the listener ${listenerLabel(opened)}?`,
    verb: "Delete",
    plan(_, tree) {
      const listener = latest(tree.listeners, opened);
      const warnings = [`Port ${portsLabel(listener)} closes, and its clients are refused.`];
      if (holdsItsOwnKeys(listener)) warnings.push("Its certificates and their keys are deleted too.");
      return {
        method: "DELETE",
        path: `listeners/${listener.id}`,
        summary: `Deletes the listener and its ${plural(listener.l7policies.length, "route")}. Its pools stay.`,
        warnings,
        toast: `Deleted the listener ${listenerLabel(listener)}.`,
      };
    },
  });
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 */
export function toggleAccessLog(tree, listener) {
  const state = listener.access_log ? "off" : "on";
  const subject = `The listener ${listenerLabel(listener)}`;
  proposeToTree(tree, {
    title: `Turn the access log ${state}?`,
    verb: `Turn ${state}`,
    plan: () => ({
      method: "PUT",
      path: `listeners/${listener.id}`,
      body: { listener: { access_log: !listener.access_log } },
      summary: listener.access_log
        ? `${subject} stops logging, and the lines that are shown here are dropped.`
        : `${subject} logs its requests from now on, with each client's address.`,
      toast: `Turned the access log ${state}.`,
    }),
  });
}
