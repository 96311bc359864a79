// A load balancer as boxes: VIP, listeners, pools and members. Each names those that feed it, for the wires.

import { session } from "./api.js";
import { h } from "./dom.js";
import { badge, health, nameOf, naturally, socket } from "./health.js";
import * as actions from "./members.js";

function box(kind, resource, sources, title, notes, buttons) {
  const state = health(resource);
  const attributes = { "data-key": resource.id, "data-from": sources.join(" "), "data-tone": state.tone };
  return h(`div.node.${kind}.${state.tone}`, { ...attributes, role: "group", "aria-label": `${kind} ${title}`, title: resource.serving_status_reason },
    h("div.words", h("strong", title), h("small", notes.filter(Boolean).join(" · "))),
    h("div.state", badge(state), session.mayWrite && buttons));
}

function memberBox(pool, member, refresh) {
  const where = socket(member.address, member.protocol_port);
  const button = (verb, act) =>
    h("button.small", { "aria-label": `${verb} ${where}`, onclick: () => act(pool, member, refresh) }, verb);
  return box("member", member, [pool.id], where, [member.name, `weight ${member.weight}`, member.backup && "backup"],
    [member.weight ? button("Drain", actions.drain) : button("Resume", actions.resume), button("Remove", actions.remove)]);
}

function poolRow(pool, sources, tree, refresh) {
  const members = pool.members.toSorted((a, b) => naturally(a.address, b.address) || a.protocol_port - b.protocol_port);
  const monitor = tree.pools?.find(({ id }) => id === pool.id)?.health_monitor;
  const notes = [pool.lb_algorithm.toLowerCase().replaceAll("_", " "), monitor ? `${monitor.type} check` : "no check"];
  const add = h("button.small",
    { id: `add-${pool.id}`, "aria-label": `Add member to ${nameOf(pool)}`, onclick: () => actions.add(pool, refresh) }, "Add member");
  return h("div.branch", { "data-key": pool.id },
    box("pool", pool, sources, nameOf(pool), notes, add),
    h("div.stack", members.map((member) => memberBox(pool, member, refresh)), !members.length && none("members")));
}

function listenerBox(listener, balancer) {
  const policies = listener.l7policies.length;
  const notes = [listener.name, policies && `${policies} L7 ${policies === 1 ? "policy" : "policies"}`];
  return box("listener", listener, [balancer.id], `${listener.protocol} :${listener.protocol_port}`, notes);
}

const none = (what) => h("p.none", `No ${what}`);

export function topology({ balancer, tree, listeners, pools }, refresh) {
  const moreVips = balancer.additional_vips.map((vip) => vip.ip_address);
  listeners = listeners.toSorted((a, b) => a.protocol_port - b.protocol_port);
  const used = new Map(tree.listeners.map((listener) => [listener.id, listener.pools.map(({ id }) => id)]));
  const sources = (pool) => listeners.map(({ id }) => id).filter((id) => used.get(id)?.includes(pool.id));
  // In their listeners' order, so that few wires cross. Those that none uses come last.
  const order = [...listeners.flatMap(({ id }) => used.get(id) ?? []), ...pools.map(({ id }) => id)];
  pools = pools.toSorted((a, b) => order.indexOf(a.id) - order.indexOf(b.id));
  return [
    ["VIP", "Listeners", "Pools", "Members"].map((title) => h("h2", title)),
    h("div.stack", box("vip", balancer, [], balancer.vip_address ?? "No address yet", moreVips)),
    h("div.stack", listeners.map((listener) => listenerBox(listener, balancer)), !listeners.length && none("listeners")),
    h("div.branches", pools.map((pool) => poolRow(pool, sources(pool), tree, refresh)), !pools.length && none("pools")),
  ];
}
