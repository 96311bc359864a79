// The hosts and their load, for administrators.

import { listHosts } from "../api/resources.js";
import { drainHost, undoDrain } from "../changes/host.js";
import { h, update } from "../ui/dom.js";
import { formatTime, plural } from "../ui/format.js";
import { linkToList } from "../ui/location.js";
import { poll } from "../ui/poll.js";
import { action, actions, badge, empty, heading, meter, table } from "../ui/widgets.js";

/**
 * @param {Api.Agent} agent
 * @returns {Ui.Health}
 */
function stateOf(agent) {
  if (!agent.alive) return { tone: "bad", word: "Silent" };
  if (agent.admin_state_up) return { tone: "good", word: "Alive" };
  return { tone: "drain", word: agent.load > 0 ? "Draining" : "Drained" };
}

/**
 * @param {Api.Agent} agent
 * @param {number} totalLoad
 */
function row(agent, totalLoad) {
  const { capacity, missing_capabilities: missing } = agent.configurations;
  const link = h("a.link", { href: linkToList({ host: agent.host }) }, plural(agent.load, "load balancer"));
  const toggle = agent.admin_state_up
    ? action("Drain", agent.host, () => drainHost(agent))
    : action("Undo drain", agent.host, () => undoDrain(agent));
  const cells = [
    [h("strong", agent.host), h("small", missing.length > 0 ? `Lacks ${missing.join(", ")}` : agent.description)],
    badge(stateOf(agent)),
    agent.availability_zone ?? "–",
    // With no limit, the bar shows its share of all.
    h("div.usage", h("span", link, capacity !== null && ` of ${capacity}`), meter(agent.load, capacity ?? totalLoad)),
    h("span.muted", formatTime(agent.heartbeat_timestamp)),
    actions(toggle),
  ];
  return { key: agent.id, cells };
}

/**
 * @param {AbortSignal} signal
 * @returns {Ui.View}
 */
export function hostsView(signal) {
  const card = h("section.card.rows", empty("Loading…"));
  poll(signal, 3000, listHosts, (agents) => {
    const totalLoad = agents.reduce((sum, agent) => sum + agent.load, 0);
    const rows = agents.map((agent) => row(agent, totalLoad));
    const headings = ["Host", "State", "Zone", "Load", "Last heard", ""];
    update(card, rows.length > 0 ? table(headings, rows) : empty("No host has joined yet."));
  });
  return { element: h("div.view", h("div.title", heading("Hosts")), card) };
}
