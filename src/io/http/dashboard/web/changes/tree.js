// What all changes to an existing load balancer share.

import { readTree } from "../api/resources.js";
import { propose } from "../forms/propose.js";
import { listenerLabel, memberLabel } from "../model/tree.js";
import { nameOf } from "../ui/format.js";

/**
 * Plans the change against the load balancer as it is at the preview, and makes it only if that is still so.
 * @param {{ id: string }} loadBalancer
 * @param {Forms.TreeProposal} proposal
 */
export function proposeToTree(loadBalancer, proposal) {
  propose({
    ...proposal,
    async plan(values) {
      const tree = await readTree(loadBalancer.id);
      return { ...proposal.plan(values, tree), generation: tree.generation, names: namesIn(tree) };
    },
  });
}

/** @param {Api.Tree} tree */
function namesIn(tree) {
  const names = new Map([[tree.id, nameOf(tree)]]);
  for (const listener of tree.listeners) {
    names.set(listener.id, listenerLabel(listener));
    for (const route of listener.l7policies) names.set(route.id, nameOf(route));
  }
  for (const pool of tree.pools) {
    names.set(pool.id, nameOf(pool));
    for (const member of pool.members) names.set(member.id, memberLabel(member));
  }
  return names;
}

/**
 * A part as it is now, in place of the one that the dialog opened with.
 * @template {{ id: string }} T
 * @param {T[]} parts
 * @param {{ id: string }} old
 */
export function latest(parts, old) {
  const part = parts.find(({ id }) => id === old.id);
  if (!part) throw new Error("This has been deleted or replaced since the dialog opened.");
  return part;
}

/**
 * A list for a request to the tree, in which one part is changed or replaced. The others have to be named to stay.
 * @param {{ id: string }[]} parts
 * @param {{ id: string }} changed
 * @param {Api.Settings} entry
 */
export function listWith(parts, changed, entry) {
  return parts.map(({ id }) => (id === changed.id ? entry : { id }));
}

/**
 * The request that changes several parts in one step.
 * @param {Api.Tree} tree
 * @param {Api.Settings} loadbalancer
 * @returns {Pick<Forms.Change, "method" | "path" | "body">}
 */
export function treeRequest(tree, loadbalancer) {
  return { method: "PUT", path: `loadbalancers/${tree.id}/tree`, body: { loadbalancer } };
}

/**
 * @param {{ admin_state_up: boolean }} resource
 * @returns {Forms.Field}
 */
export function enabledField(resource) {
  return { name: "admin_state_up", label: "Enabled", kind: "checkbox", value: resource.admin_state_up };
}
