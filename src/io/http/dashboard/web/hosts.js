// The hosts and their load, for administrators.

import { AGENTS, all } from "./api.js";
import { h, heading, table, update } from "./dom.js";
import { badge } from "./health.js";
import { poll } from "./poll.js";

function state(agent) {
  if (!agent.alive) return { tone: "bad", word: "Silent" };
  return agent.admin_state_up ? { tone: "good", word: "Alive" } : { tone: "drain", word: "Disabled" };
}

function row(agent, total) {
  const { capacity, missing_capabilities: missing } = agent.configurations;
  // With no limit, the bar shows its share of all.
  const bar = h("progress", { value: agent.load, max: capacity || total, "aria-hidden": "true" });
  return h("tr", { "data-key": agent.id },
    h("td", h("strong", agent.host), h("small", missing.length ? `Lacks ${missing.join(", ")}` : agent.description)),
    h("td", badge(state(agent))),
    h("td", agent.availability_zone ?? "–"),
    h("td", h("span.load", bar, capacity == null ? `${agent.load}, no limit` : `${agent.load} of ${capacity}`)),
    h("td.muted", new Date(`${agent.heartbeat_timestamp.replace(" ", "T")}Z`).toLocaleString()));
}

export function hostsView(signal) {
  document.title = "Hosts · lbaasd";
  const rows = h("section.card.rows", h("p.empty", "Loading…"));
  poll(signal, 5000, async () => {
    const agents = await all(AGENTS, { agent_type: "Loadbalancerv2 agent", sort_key: "host" });
    const total = agents.reduce((sum, agent) => sum + agent.load, 0) || 1;
    update(rows, agents.length
      ? table(["Host", "State", "Zone", "Load balancers", "Last heard"], agents.map((agent) => row(agent, total)))
      : h("p.empty", "No host has joined yet."));
  });
  return h("div.view", h("div.title", heading("Hosts")), rows);
}
