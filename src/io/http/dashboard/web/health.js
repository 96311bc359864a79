// A resource's health: a colour, a shape and a word, so that none of them is needed alone.

import { h } from "./dom.js";

const RING = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13z";
const SHAPES = {
  good: `${RING}M5.2 8.2l2 2l3.6-4`,
  warn: "M8 1.8l6.7 12H1.3zM8 6.5v3M8 11.7v.1",
  bad: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  busy: `${RING}M8 4.5V8l2.4 1.5`,
  drain: `${RING}M6.4 5.7v4.6M9.6 5.7v4.6`,
  idle: `${RING}M5.2 8h5.6`,
};
const OPERATING = {
  ONLINE: ["good", "Online"],
  DEGRADED: ["warn", "Degraded"],
  ERROR: ["bad", "Error"],
  DRAINING: ["drain", "Draining"],
  NO_MONITOR: ["idle", "No monitor"],
  OFFLINE: ["idle", "Offline"],
};
const PROVISIONING = {
  PENDING_CREATE: ["busy", "Creating"],
  PENDING_UPDATE: ["busy", "Updating"],
  PENDING_DELETE: ["busy", "Deleting"],
  ERROR: ["bad", "Not applied"],
};
const SERVING = {
  NOT_SERVING: ["bad", "Not serving"],
  PARTIAL: ["warn", "Partly serving"],
  PENDING: ["busy", "Checking"],
  UNKNOWN: ["idle", "Unknown"],
};
/** These say nothing of clients, so `serving_status` comes first. The others are already a reason. */
const HOPEFUL = ["ONLINE", "NO_MONITOR", "DEGRADED"];

export function health({ provisioning_status, operating_status, serving_status }) {
  const isWorse = operating_status !== "DEGRADED" || ["NOT_SERVING", "PARTIAL"].includes(serving_status);
  const serving = HOPEFUL.includes(operating_status) && isWorse ? SERVING[serving_status] : undefined;
  const [tone, word] = PROVISIONING[provisioning_status] ?? serving ?? OPERATING[operating_status] ?? ["idle", operating_status];
  return { tone, word };
}

export const icon = (tone) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: SHAPES[tone] }));

export const badge = ({ tone, word }) => h(`span.badge.${tone}`, icon(tone), word);

export const nameOf = (resource) => resource.name || resource.id.slice(0, 8);

export const { compare: naturally } = new Intl.Collator(undefined, { numeric: true });

export const socket = (address, port) => (address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`);
