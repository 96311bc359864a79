// Changing and deleting a load balancer itself.

import { TOPOLOGIES } from "../model/tree.js";
import { nameOf, plural } from "../ui/format.js";
import { enabledField, proposeToTree } from "./tree.js";

/**
 * @param {Api.Topology} value
 * @returns {Forms.Field}
 */
export function topologyField(value) {
  const hint = "A standby on a second host takes over when the active copy fails. Active-active needs BGP.";
  return { name: "topology", label: "Topology", kind: "select", options: TOPOLOGIES, value, hint };
}

/** @param {Api.Tree} opened */
export function editLoadBalancer(opened) {
  proposeToTree(opened, {
    title: `Edit ${nameOf(opened)}`,
    verb: "Save",
    isEdit: true,
    fields: [
      { name: "name", label: "Name", value: opened.name, required: opened.name.trim() !== "" },
      { name: "description", label: "Description", value: opened.description },
      topologyField(opened.topology),
      enabledField(opened),
    ],
    plan(values, tree) {
      const warnings = [];
      if (values.isSwitchedOff("admin_state_up")) warnings.push(`${tree.vip_address} stops serving every client.`);
      const moves = [tree.topology, values.text("topology")].includes("ACTIVE_ACTIVE")
        ? "Copies are added or removed, which may break open connections. The address stays."
        : "Traffic pauses for under a second, while the copies are arranged anew. The address stays.";
      return {
        method: "PUT",
        path: `loadbalancers/${tree.id}`,
        body: { loadbalancer: values.changed(["name", "description", "topology", "admin_state_up"]) },
        summary: `Changes the load balancer ${nameOf(tree)}.`,
        warnings,
        effect: values.isChanged("topology") ? moves : undefined,
        toast: "Saved the load balancer.",
      };
    },
  });
}

/** @param {Api.Tree} opened */
export function deleteLoadBalancer(opened) {
  proposeToTree(opened, {
    title: `Delete ${nameOf(opened)}?`,
    verb: "Delete",
    plan(_, tree) {
      const members = tree.pools.flatMap((pool) => pool.members);
      const parts = `${plural(tree.listeners.length, "listener")}, ${plural(tree.pools.length, "pool")}`;
      return {
        method: "DELETE",
        path: `loadbalancers/${tree.id}?cascade=true`,
        summary: `Deletes ${nameOf(tree)}, with its ${parts} and ${plural(members.length, "member")}.`,
        warnings: [`${tree.vip_address} stops serving, and its open connections are cut. This cannot be undone.`],
        effect: "",
        toast: `Deleted ${nameOf(tree)}.`,
      };
    },
    done() {
      location.hash = "#/";
    },
  });
}
