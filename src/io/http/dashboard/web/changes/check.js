// Setting and removing a pool's health check.

import { transportOf } from "../model/tree.js";
import { nameOf } from "../ui/format.js";
import { enabledField, latest, listWith, proposeToTree, treeRequest } from "./tree.js";

export const NEW_CHECK = { delay: 3, timeout: 2, max_retries: 2, max_retries_down: 2, expected_codes: "200-204" };

const TCP_TYPES = {
  HTTP: "HTTP request",
  HTTPS: "HTTPS request",
  TCP: "TCP connection",
  "TLS-HELLO": "TLS handshake",
  PING: "Ping",
};
const DATAGRAM_TYPES = {
  "UDP-CONNECT": "UDP datagram",
  SCTP: "SCTP association",
  TCP: "TCP connection",
  HTTP: "HTTP request",
};

const SETTINGS = [
  "url_path",
  "expected_codes",
  "delay",
  "timeout",
  "max_retries",
  "max_retries_down",
  "admin_state_up",
];

/** @param {Forms.Values} values */
function asksOverHttp(values) {
  return ["HTTP", "HTTPS"].includes(values.text("type"));
}

/**
 * @param {Api.Pool} pool
 * @returns {Forms.Field[]}
 */
function checkFields(pool) {
  const check = pool.healthmonitor;
  const options = transportOf(pool.protocol) === "TCP" ? TCP_TYPES : DATAGRAM_TYPES;
  const usualType = { HTTP: "HTTP", UDP: "UDP-CONNECT", SCTP: "SCTP" };
  const type = check?.type ?? new Map(Object.entries(usualType)).get(pool.protocol) ?? "TCP";
  const timing = check ?? NEW_CHECK;
  const forHttp = { required: true, half: true, shownIf: asksOverHttp };
  return [
    { name: "type", label: "Check with", kind: "select", options, value: type },
    { ...forHttp, name: "url_path", label: "Path", value: check?.url_path ?? "/" },
    {
      ...forHttp,
      name: "expected_codes",
      label: "Healthy statuses",
      value: check?.expected_codes ?? NEW_CHECK.expected_codes,
      hint: "Such as 200, or 200,302, or 200-204",
    },
    numberField("delay", "Seconds between checks", timing.delay, 2_073_600),
    numberField("timeout", "Seconds to wait for each", timing.timeout, 2_073_600),
    numberField("max_retries_down", "Failures to take a member out", timing.max_retries_down, 10),
    numberField("max_retries", "Passes to bring it back", timing.max_retries, 10),
    ...(check ? [enabledField(check)] : []),
  ];
}

/**
 * @param {string} name
 * @param {string} label
 * @param {number} value
 * @param {number} most
 * @returns {Forms.Field}
 */
function numberField(name, label, value, most) {
  return { name, label, value, kind: "number", range: [1, most], required: true, half: true };
}

/**
 * The API cannot change a check's type, so a new check takes its place, with what the form does not show.
 * @param {Forms.Values} values
 * @param {Api.Check | null} old
 * @returns {Api.Settings}
 */
function checkEntry(values, old) {
  if (old?.type === values.text("type")) return { id: old.id, ...values.changed(SETTINGS) };
  const entry = { name: old?.name, tags: old?.tags, ...values.given(["type", ...SETTINGS]) };
  if (!old || !asksOverHttp(values)) return entry;
  return { ...entry, http_method: old.http_method, http_version: old.http_version, domain_name: old.domain_name };
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Pool} opened
 */
export function editCheck(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `Health check of ${nameOf(opened)}`,
    verb: "Save",
    isEdit: opened.healthmonitor !== null,
    fields: checkFields(opened),
    plan(values, tree) {
      const pool = latest(tree.pools, opened);
      const entry = { id: pool.id, healthmonitor: checkEntry(values, pool.healthmonitor) };
      const warnings = [];
      if (!pool.healthmonitor || values.isChanged("type", "url_path", "expected_codes")) {
        warnings.push("A member that fails this check gets no clients. If all fail it, the pool serves nobody.");
      }
      return {
        ...treeRequest(tree, { pools: listWith(tree.pools, pool, entry) }),
        summary: `${pool.healthmonitor ? "Changes the" : "Adds a"} health check of the pool ${nameOf(pool)}.`,
        warnings,
        toast: "Saved the health check.",
      };
    },
  });
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Pool} opened
 */
export function removeCheck(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `Remove the health check of ${nameOf(opened)}?`,
    verb: "Remove",
    plan(_, tree) {
      const pool = latest(tree.pools, opened);
      if (!pool.healthmonitor) throw new Error("The pool no longer has a health check.");
      return {
        method: "DELETE",
        path: `healthmonitors/${pool.healthmonitor.id}`,
        summary: `The members of the pool ${nameOf(pool)} are no longer checked.`,
        warnings: ["A member that is down keeps getting clients."],
        toast: "Removed the health check.",
      };
    },
  });
}
