// What can be done to a pool's members. Each action calls `refresh` once the change is stored.

import { call } from "./api.js";
import { ask, number } from "./dialog.js";
import { field, h, toast } from "./dom.js";
import { nameOf, socket } from "./health.js";

/** Draining overwrites the weight. This offers it again. */
const formerWeights = new Map();

const where = (member) => socket(member.address, member.protocol_port);
const path = (pool, member) => `pools/${pool.id}/members/${member.id}`;

function finished(words, refresh) {
  toast(words);
  refresh();
}

export function add(pool, refresh) {
  ask({
    title: `Add a member to ${nameOf(pool)}`,
    verb: "Add",
    fields: [
      field("Address", h("input", { name: "address", required: true, placeholder: "192.0.2.10", autocomplete: "off" })),
      h("div.pair",
        field("Port", number("port", pool.members[0]?.protocol_port ?? 80, 1, 65535)),
        field("Weight", number("weight", 1, 0, 256))),
      field("Name", h("input", { name: "name", placeholder: "Optional", autocomplete: "off" })),
    ],
    submit: ({ name, address, port, weight }) => call("POST", `pools/${pool.id}/members`, {
      member: { name, address: address.trim(), protocol_port: Number(port), weight: Number(weight) },
    }),
    then: ({ member }) => finished(`Added ${where(member)}.`, refresh),
  });
}

export function drain(pool, member, refresh) {
  const others = pool.members.filter((it) => it !== member && it.weight && ["ONLINE", "NO_MONITOR"].includes(it.operating_status));
  formerWeights.set(member.id, member.weight);
  ask({
    title: `Drain ${where(member)}?`,
    verb: "Drain",
    fields: [
      h("p", "It keeps the connections that it has, and gets no new clients."),
      !others.length && h("p.refusal", "No other member of this pool is serving."),
    ],
    submit: () => call("PUT", path(pool, member), { member: { weight: 0 } }),
    then: () => finished(`Draining ${where(member)}.`, refresh),
  });
}

export function resume(pool, member, refresh) {
  ask({
    title: `Resume ${where(member)}?`,
    verb: "Resume",
    fields: field("Weight", number("weight", formerWeights.get(member.id) ?? 1, 1, 256), "Its share of new clients."),
    submit: ({ weight }) => call("PUT", path(pool, member), { member: { weight: Number(weight) } }),
    then: () => finished(`Resumed ${where(member)}.`, refresh),
  });
}

export function remove(pool, member, refresh) {
  ask({
    title: `Remove ${where(member)}?`,
    verb: "Remove",
    fields: h("p", `It leaves ${nameOf(pool)}, and gets no new clients.`),
    submit: () => call("DELETE", path(pool, member)),
    then() {
      // The button that had the focus goes with the member.
      document.getElementById(`add-${pool.id}`)?.focus();
      finished(`Removed ${where(member)}.`, refresh);
    },
  });
}
