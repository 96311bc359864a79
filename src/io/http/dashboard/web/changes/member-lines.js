// Several members, typed one on each line.

import { FieldError, quoteLine } from "../forms/values.js";

/** @type {Forms.Field} */
export const MEMBERS_FIELD = {
  name: "members",
  label: "Members",
  kind: "lines",
  placeholder: "192.0.2.10:8080\n192.0.2.11:8080",
  hint: "An address and a port on each line. You can add more later.",
};

/**
 * The API judges the addresses.
 * @param {Forms.Values} values
 */
export function parseMembers(values) {
  /** @type {Map<string, number>} */
  const lineNumbers = new Map();
  return values.lines("members").map((line) => {
    /** @param {string} problem */
    const error = (problem) => new FieldError("members", `${quoteLine(line)} ${problem}.`);
    const parts = line.text.match(/^\[(.+)\]:(\d+)$/) ?? line.text.match(/^([^:\s]+):(\d+)$/);
    if (!parts) throw error("must be one address and its port, as in 192.0.2.10:8080 or [2001:db8::10]:8080");
    const address = parts[1];
    const port = Number(parts[2]);
    if (port < 1 || port > 65535) throw error("must have a port from 1 to 65535");
    const key = `${address} ${port}`;
    if (lineNumbers.has(key)) throw error(`repeats line ${lineNumbers.get(key)}`);
    lineNumbers.set(key, line.number);
    return { address, protocol_port: port };
  });
}
