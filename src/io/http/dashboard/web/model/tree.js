// A load balancer's parts: what they are called, and how they lead to each other.

import { compareNaturally, nameOf } from "../ui/format.js";

/** @type {Record<Api.Topology, string>} */
export const TOPOLOGIES = { SINGLE: "Single", ACTIVE_STANDBY: "Active and standby", ACTIVE_ACTIVE: "Active-active" };

/** @type {Record<Api.Forwarding, string>} */
export const FORWARDINGS = { PROXY: "Proxy", NAT: "NAT", DIRECT: "Direct server return" };

/** @type {Record<Api.ListenerProtocol, string>} */
export const LISTENER_PROTOCOLS = {
  HTTP: "HTTP",
  TERMINATED_HTTPS: "HTTPS",
  HTTPS: "TLS passthrough",
  TCP: "TCP",
  UDP: "UDP",
  SCTP: "SCTP",
  PROMETHEUS: "Prometheus",
};

/** @type {Record<Api.Algorithm, string>} */
export const ALGORITHMS = {
  ROUND_ROBIN: "Round robin",
  LEAST_CONNECTIONS: "Least connections",
  SOURCE_IP: "By client address",
  SOURCE_IP_PORT: "By client address and port",
};

export const PERSISTENCE = {
  SOURCE_IP: "By client address",
  HTTP_COOKIE: "By a cookie that lbaasd sets",
  APP_COOKIE: "By the application's cookie",
};

/** @param {string} protocol Of a listener or a pool. */
export function transportOf(protocol) {
  return protocol === "UDP" || protocol === "SCTP" ? protocol : "TCP";
}

/** @param {string} protocol Of a listener. */
export function readsHttp(protocol) {
  return protocol === "HTTP" || protocol === "TERMINATED_HTTPS";
}

/**
 * @param {{ protocol: string }} pool
 * @param {string} protocol Of a listener.
 */
export function canServe(pool, protocol) {
  if (readsHttp(protocol)) return ["HTTP", "PROXY", "PROXYV2"].includes(pool.protocol);
  if (protocol === "PROMETHEUS" || (protocol === "HTTPS" && pool.protocol === "HTTP")) return false;
  return transportOf(protocol) === transportOf(pool.protocol);
}

/** @param {Api.Listener} listener */
export function forwardingOf(listener) {
  return listener.forwarding ?? (transportOf(listener.protocol) === "TCP" ? "PROXY" : "NAT");
}

/** @param {{ protocol_port: number, last_port: number | null }} listener */
export function portsLabel({ protocol_port: first, last_port: last }) {
  return last ? `${first}-${last}` : String(first);
}

/** @param {Api.Listener} listener */
export function listenerLabel(listener) {
  return `${LISTENER_PROTOCOLS[listener.protocol]} :${portsLabel(listener)}`;
}

/** @param {{ address: string, protocol_port: number }} member */
export function memberLabel({ address, protocol_port: port }) {
  return address.includes(":") ? `[${address}]:${port}` : `${address}:${port}`;
}

/**
 * @param {Api.Tree} tree
 * @param {string} id
 */
export function poolName(tree, id) {
  return nameOf(tree.pools.find((pool) => pool.id === id) ?? { id, name: "" });
}

/** @param {Api.LoadBalancer} loadBalancer */
export function projectName(loadBalancer) {
  return nameOf({ id: loadBalancer.project_id, name: loadBalancer.project_name ?? "" });
}

/**
 * With which of a pair's copies is the active one.
 * @param {Api.LoadBalancer} loadBalancer
 */
export function hostLabels({ hosts, active_host: activeHost, topology }) {
  const isPair = topology === "ACTIVE_STANDBY";
  return hosts.map((host) => (isPair && host === activeHost ? `${host} (active)` : host));
}

/** @param {Api.Tree} tree */
export function sortedListeners(tree) {
  return tree.listeners.toSorted((a, b) => a.protocol_port - b.protocol_port);
}

/** @param {Api.Pool} pool */
export function sortedMembers(pool) {
  return pool.members.toSorted((a, b) => compareNaturally(a.address, b.address) || a.protocol_port - b.protocol_port);
}

/** @param {Api.Route} route */
export function poolsOfRoute(route) {
  if (route.redirect_pool_id) return [route.redirect_pool_id];
  return (route.redirect_pools ?? []).map((it) => it.pool_id);
}

/** @param {Api.Listener} listener */
export function poolsOfListener(listener) {
  const routed = listener.l7policies.flatMap(poolsOfRoute);
  return listener.default_pool_id ? [listener.default_pool_id, ...routed] : routed;
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Pool} pool
 */
export function listenersOfPool(tree, pool) {
  return sortedListeners(tree).filter((listener) => poolsOfListener(listener).includes(pool.id));
}

/**
 * The references to the certificates that it was given, the default first. One from ACME is not among them.
 * @param {Api.Listener} listener
 */
export function certificatesOf(listener) {
  const { default_tls_container_ref: first, sni_container_refs: others } = listener;
  return first ? [first, ...others] : others;
}

/**
 * The API shows no more of a certificate than a digest, or the URL of its secret.
 * @param {string} reference
 */
export function certificateLabel(reference) {
  if (reference.startsWith("sha256:")) return reference.slice(0, 19);
  return `secret ${reference.slice(reference.lastIndexOf("/") + 1).slice(0, 8)}`;
}
