// A load balancer as boxes: address, listeners, pools and members. Each names those that feed it, for the wires.

import { addMember } from "../../changes/member.js";
import { healthOf, memberHealth, reasonOf } from "../../model/health.js";
import {
  ALGORITHMS,
  listenerLabel,
  listenersOfPool,
  memberLabel,
  poolsOfListener,
  sortedListeners,
  sortedMembers,
} from "../../model/tree.js";
import { h } from "../../ui/dom.js";
import { joinPhrases, nameOf, plural } from "../../ui/format.js";
import { action, badge } from "../../ui/widgets.js";
import { drainOrResume } from "./pools.js";

/**
 * @typedef {object} Box
 * @property {"vip" | "listener" | "pool" | "member"} kind
 * @property {Api.ServingResource} resource
 * @property {{ id: string }[]} sources
 * @property {string} title
 * @property {string} notes
 * @property {Ui.Health} [health]
 * @property {Ui.Child} [button]
 */

/** @param {Box} box */
function boxElement({ kind, resource, sources, title, notes, health = healthOf(resource), button }) {
  const attributes = {
    role: "group",
    "aria-label": `${kind} ${title}`,
    title: reasonOf(resource),
    "data-key": resource.id,
    "data-from": sources.map(({ id }) => id).join(" "),
    "data-tone": health.tone,
  };
  const words = h("div.words", h("strong", title), h("small", notes));
  return h(`div.node.${kind}.${health.tone}`, attributes, words, h("div.state", badge(health), button));
}

/** @param {string} what */
function none(what) {
  return h("p.none", `No ${what}`);
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 */
function listenerBox(tree, listener) {
  const routes = listener.l7policies.length;
  const notes = joinPhrases([listener.name, routes > 0 && plural(routes, "route")]);
  return boxElement({ kind: "listener", resource: listener, sources: [tree], title: listenerLabel(listener), notes });
}

/**
 * A pool, with its members beside it.
 * @param {Api.Tree} tree
 * @param {Api.Pool} pool
 */
function branch(tree, pool) {
  const check = pool.healthmonitor ? `${pool.healthmonitor.type} check` : "no check";
  const poolBox = boxElement({
    kind: "pool",
    resource: pool,
    sources: listenersOfPool(tree, pool),
    title: nameOf(pool),
    notes: joinPhrases([ALGORITHMS[pool.lb_algorithm], check]),
    button: action("Add member", `to ${nameOf(pool)}`, () => addMember(tree, pool)),
  });
  const memberBoxes = sortedMembers(pool).map((member) =>
    boxElement({
      kind: "member",
      resource: member,
      sources: [pool],
      title: memberLabel(member),
      notes: joinPhrases([member.name, `weight ${member.weight}`, member.backup && "backup"]),
      health: memberHealth(member),
      button: drainOrResume({ tree, pool, member }),
    }),
  );
  const members = h("div.stack.members", memberBoxes.length > 0 ? memberBoxes : none("members"));
  return h("div.branch", { "data-key": pool.id }, poolBox, members);
}

/** @param {Api.Tree} tree */
export function diagramBoxes(tree) {
  const listeners = sortedListeners(tree);
  // In their listeners' order, so that few wires cross. Those that none uses come last.
  const order = [...listeners.flatMap(poolsOfListener), ...tree.pools.map(({ id }) => id)];
  const pools = tree.pools.toSorted((a, b) => order.indexOf(a.id) - order.indexOf(b.id));
  const vipBox = boxElement({
    kind: "vip",
    resource: tree,
    sources: [],
    title: tree.vip_address ?? "No address yet",
    notes: joinPhrases(tree.additional_vips.map((vip) => vip.ip_address)),
  });
  return [
    ["Address", "Listeners", "Pools", "Members"].map((title) => h("h2", title)),
    h("div.stack.vips", vipBox),
    h("div.stack.listeners", listeners.length > 0 ? listeners.map((it) => listenerBox(tree, it)) : none("listeners")),
    h("div.branches", pools.length > 0 ? pools.map((pool) => branch(tree, pool)) : none("pools")),
  ];
}
