// Finding load balancers by what is typed.

import { compareNaturally } from "../ui/format.js";
import { healthOf } from "./health.js";

/** A shorter text would be found in many ids by chance, and the list does not show ids. */
const SHORTEST_ID = 8;

/**
 * @param {Api.LoadBalancer} loadBalancer
 * @param {string} term In lower case.
 */
function matches(loadBalancer, term) {
  const { id, name, description, vip_address, vip_subnet_name, project_id, project_name, hosts } = loadBalancer;
  const words = [name, description, vip_address, vip_subnet_name, project_name, ...hosts].join(" ");
  if (words.toLowerCase().includes(term)) return true;
  return term.length >= SHORTEST_ID && (id.startsWith(term) || project_id.startsWith(term));
}

/**
 * The one whose whole name or address was typed comes first, and then those in trouble.
 * @param {Api.LoadBalancer} loadBalancer
 * @param {string} query In lower case.
 */
function rank(loadBalancer, query) {
  if (query && (loadBalancer.name.toLowerCase() === query || loadBalancer.vip_address === query)) return 0;
  const { tone } = healthOf(loadBalancer);
  if (tone === "bad") return 1;
  return tone === "warn" ? 2 : 3;
}

/**
 * Those that match every word, best first.
 * @param {Api.LoadBalancer[]} loadBalancers
 * @param {string} typed
 */
export function search(loadBalancers, typed) {
  const query = typed.trim().toLowerCase();
  const terms = query.split(/\s+/);
  const found = loadBalancers.filter((it) => terms.every((term) => matches(it, term)));
  return found.sort((a, b) => rank(a, query) - rank(b, query) || compareNaturally(a.name, b.name));
}
