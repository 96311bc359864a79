// Draining a host, and undoing that.

import { AGENTS, listHosts } from "../api/resources.js";
import { propose } from "../forms/propose.js";
import { plural } from "../ui/format.js";
import { latest } from "./tree.js";

/** @param {Api.Agent} opened */
export function drainHost(opened) {
  propose({
    title: `Drain ${opened.host}?`,
    verb: "Drain",
    async plan() {
      const agents = await listHosts();
      const agent = latest(agents, opened);
      const warnings = [];
      if (!agents.some((other) => other !== agent && other.alive && other.admin_state_up)) {
        warnings.push(
          "No other host takes load balancers. Those that are here keep serving, and new ones cannot start.",
        );
      }
      const moving = `Moves its ${plural(agent.load, "load balancer")} to other hosts, and keeps new ones away.`;
      return {
        method: "PUT",
        path: `${AGENTS}/${agent.id}`,
        body: { agent: { admin_state_up: false } },
        summary: agent.load > 0 ? moving : "It has no load balancers, and will get none.",
        warnings,
        effect: agent.load > 0 ? "Each is ready on its next host before it stops here. Open connections are cut." : "",
        toast: `Draining ${agent.host}.`,
      };
    },
  });
}

/** @param {Api.Agent} agent */
export function undoDrain(agent) {
  propose({
    title: `Let ${agent.host} take load balancers again?`,
    verb: "Undo drain",
    plan: () => ({
      method: "PUT",
      path: `${AGENTS}/${agent.id}`,
      body: { agent: { admin_state_up: true } },
      summary: "New load balancers may be placed on it. Those that have left do not come back by themselves.",
      effect: "",
      toast: `${agent.host} takes load balancers again.`,
    }),
  });
}
