// Each thing that the dashboard reads, with its type.

import { call, listAll, show, unwrap } from "./client.js";
import { hasStatus, messageOf } from "./http.js";
import { currentSession, guessCloudRoles, rolesOf, TOKENS } from "./session.js";

export const AGENTS = "/network/v2.0/agents";

/** @returns {Promise<Api.LoadBalancer[]>} */
export function listLoadBalancers() {
  const fields = [
    "id,name,description,project_id,project_name,admin_state_up",
    "provisioning_status,operating_status,status_reason,serving_status,serving_status_reason",
    "vip_address,vip_subnet_id,vip_subnet_name,additional_vips,topology,hosts,active_host,traffic",
  ];
  return listAll("loadbalancers", { fields: fields.join() });
}

/**
 * @param {string} name
 * @returns {Promise<(Api.Named & { project_id: string })[]>}
 */
export function findLoadBalancers(name) {
  return listAll("loadbalancers", { name, fields: "id,name,project_id" });
}

/**
 * @param {string} id
 * @returns {Promise<Api.Tree>}
 */
export function readTree(id) {
  return show(`loadbalancers/${id}/tree`);
}

/**
 * @param {string} id
 * @returns {Promise<Api.Explanation>}
 */
export function readExplanation(id) {
  return show(`loadbalancers/${id}/explanation`);
}

/**
 * @param {string} id
 * @returns {Promise<Api.HistoryEntry[]>}
 */
export function readHistory(id) {
  return show(`loadbalancers/${id}/events`);
}

/**
 * @param {string} id
 * @returns {Promise<Api.Configuration>}
 */
export async function readConfiguration(id) {
  try {
    return await show(`loadbalancers/${id}/configuration`);
  } catch (error) {
    // A configuration that cannot be written must not hide the history of that.
    if (hasStatus(error, 400)) return { haproxy: `# ${messageOf(error)}` };
    throw error;
  }
}

/**
 * @param {string} listenerId
 * @returns {Promise<{ lines: Api.AccessLine[] }>}
 */
export function readAccessLog(listenerId) {
  return show(`listeners/${listenerId}/access_log`);
}

/** @returns {Promise<Api.Subnet[]>} */
export function listSubnets() {
  return listAll("/network/v2.0/subnets", { fields: "id,name,cidr" });
}

/** @returns {Promise<Api.Agent[]>} */
export function listHosts() {
  return listAll(AGENTS, { agent_type: "Loadbalancerv2 agent", sort_key: "host" });
}

/** @returns {Promise<Api.Project[]>} */
export function listProjects() {
  return listAll("/identity/v3/projects");
}

/**
 * Of the projects that have their own.
 * @returns {Promise<(Api.Quota & { project_id: string })[]>}
 */
export async function listQuotas() {
  const reply = /** @type {{ quotas: (Api.Quota & { project_id: string })[] }} */ (await call("GET", "quotas"));
  return reply.quotas;
}

/** @returns {Promise<Api.Quota>} */
export function readDefaultQuota() {
  return show("quotas/defaults");
}

/**
 * Just enough of every resource in a collection to count it, and the members or rules that it has.
 * @param {string} collection
 * @returns {Promise<{ id: string, project_id: string, members?: object[], rules?: object[] }[]>}
 */
export function listForCounting(collection) {
  return listAll(collection, { fields: "id,project_id,members,rules" });
}

export function credentialsPath() {
  return `/identity/v3/users/${currentSession()?.identity?.user.id}/application_credentials`;
}

/** @returns {Promise<Api.ApplicationCredential[]>} */
export function listCredentials() {
  return listAll(credentialsPath());
}

/** The roles that the user has now. */
export async function readRoles() {
  const session = currentSession();
  if (!session) return [];
  if (!session.identity) return guessCloudRoles(session.token);
  return rolesOf(unwrap(await call("GET", TOKENS, { headers: { "x-subject-token": session.token } })));
}
