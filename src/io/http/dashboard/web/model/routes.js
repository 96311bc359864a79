// A route's rules and target: in words, and as far as a form can show them.

import { poolName } from "./tree.js";

/** A route with no rule matches nothing, so one that is to match everything needs this. */
export const MATCH_ALL = { type: "SOURCE_ADDRESS", compare_type: "EQUAL_TO", value: "0.0.0.0/0,::/0" };

/** @type {Record<string, string>} */
const SUBJECTS = { HOST_NAME: "host", SOURCE_ADDRESS: "client address", QUERY: "query parameter" };

/** @type {Record<Api.Rule["compare_type"], [string, string]>} */
const COMPARISONS = {
  EQUAL_TO: ["is", "is not"],
  STARTS_WITH: ["starts with", "does not start with"],
  ENDS_WITH: ["ends with", "does not end with"],
  CONTAINS: ["contains", "does not contain"],
  REGEX: ["matches", "does not match"],
  PATH_PREFIX: ["is under", "is not under"],
};

/** @param {Api.Rule} rule */
function isPlain(rule) {
  return rule.admin_state_up && !rule.invert;
}

/** @param {Api.Rule} rule */
function isMatchAll(rule) {
  return isPlain(rule) && rule.type === MATCH_ALL.type && rule.value === MATCH_ALL.value;
}

/** @param {Api.Rule} rule */
function isHost(rule) {
  const isWildcard = rule.compare_type === "ENDS_WITH" && rule.value.startsWith(".");
  const isExact = rule.compare_type === "EQUAL_TO" && !rule.value.startsWith("*");
  return isPlain(rule) && rule.type === "HOST_NAME" && (isExact || isWildcard);
}

/** @param {Api.Rule} rule */
function isPathPrefix(rule) {
  return isPlain(rule) && rule.type === "PATH" && rule.compare_type === "PATH_PREFIX";
}

/**
 * The two rules that the form has fields for, and the others, which it must leave alone.
 * @param {Api.Rule[]} rules
 */
export function splitRules(rules) {
  const host = rules.find(isHost);
  const pathPrefix = rules.find(isPathPrefix);
  const others = rules.filter((rule) => rule !== host && rule !== pathPrefix && !isMatchAll(rule));
  return { host, pathPrefix, others };
}

/**
 * As it is typed, with `*.` for every name below a domain.
 * @param {Api.Rule} rule
 */
export function hostPattern(rule) {
  return rule.compare_type === "ENDS_WITH" ? `*${rule.value}` : rule.value;
}

/** @param {Api.Rule} rule */
export function describeRule(rule) {
  if (isHost(rule)) return `host is ${hostPattern(rule)}`;
  const subject = SUBJECTS[rule.type] ?? rule.type.toLowerCase().replaceAll("_", " ");
  const comparison = COMPARISONS[rule.compare_type][rule.invert ? 1 : 0];
  const words = [subject, rule.key, comparison, rule.value, !rule.admin_state_up && "(disabled)"];
  return words.filter(Boolean).join(" ");
}

/** @param {Api.Route} route */
export function describeMatch(route) {
  if (route.rules.length === 0) return "Nothing, since it has no rule";
  const rules = route.rules.filter((rule) => !isMatchAll(rule));
  return rules.length === 0 ? "Everything" : rules.map(describeRule).join(" and ");
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Route} route
 */
export function describeTarget(tree, route) {
  if (route.redirect_pool_id) return `Pool ${poolName(tree, route.redirect_pool_id)}`;
  if (route.redirect_pools) {
    return `Pools ${route.redirect_pools.map((it) => `${poolName(tree, it.pool_id)} (${it.weight})`).join(", ")}`;
  }
  if (route.redirect) return `Redirect to ${describeRedirect(route.redirect)}`;
  if (route.redirect_url) return `Redirect to ${route.redirect_url}`;
  if (route.redirect_prefix) return `Redirect to ${route.redirect_prefix}, with the same path`;
  if (route.respond) return `Respond with ${route.respond.status}`;
  return "Reject";
}

/** @param {Api.Redirect} redirect */
function describeRedirect({ scheme, host, port, path, path_prefix: prefix }) {
  const parts = [scheme, host, port && `port ${port}`, path, prefix && `under ${prefix}`];
  return parts.filter(Boolean).join(", ");
}

/**
 * The settings that it has and the form has not.
 * @param {Api.Route} route
 */
export function extrasOf(route) {
  const extras = [];
  if (route.rewrite) extras.push("a rewrite");
  if (route.request_headers) extras.push("request headers");
  if (route.response_headers) extras.push("response headers");
  if (route.rate_limit) extras.push("a rate limit");
  return extras;
}
