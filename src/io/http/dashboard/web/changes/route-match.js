// The part of a route's form that says which requests it takes.

import { FieldError } from "../forms/values.js";
import { hostPattern, MATCH_ALL, splitRules } from "../model/routes.js";
import { readsHttp } from "../model/tree.js";

/**
 * @param {Api.Listener} listener
 * @param {Api.Route | null} route
 * @returns {Forms.Field[]}
 */
export function matchFields(listener, route) {
  const { host, pathPrefix } = splitRules(route?.rules ?? []);
  return [
    {
      name: "match_host",
      label: "If the host is",
      value: host && hostPattern(host),
      placeholder: "Any host",
      hint: "shop.example, or *.shop.example",
      half: true,
    },
    {
      name: "match_path",
      label: "And the path is under",
      value: pathPrefix?.value,
      placeholder: "Any path",
      hint: "/api takes /api/users, but not /apis",
      half: true,
      shownIf: () => readsHttp(listener.protocol),
    },
  ];
}

/**
 * @param {Forms.Values} values
 * @param {Api.Rule[]} oldRules
 */
export function matchesEverything(values, oldRules) {
  const hasOthers = splitRules(oldRules).others.some((rule) => rule.admin_state_up);
  return !hasOthers && !values.text("match_host") && !values.text("match_path");
}

/** @param {string} pattern */
function hostRule(pattern) {
  if (!/^(\*\.)?[\w.-]+$/.test(pattern)) {
    throw new FieldError("match_host", `“${pattern}” is not a host name. Give one name, with no port and no path.`);
  }
  if (pattern.startsWith("*.")) return { type: "HOST_NAME", compare_type: "ENDS_WITH", value: pattern.slice(1) };
  return { type: "HOST_NAME", compare_type: "EQUAL_TO", value: pattern };
}

/** @param {string} prefix */
function pathRule(prefix) {
  return { type: "PATH", compare_type: "PATH_PREFIX", value: prefix };
}

/**
 * The whole list of rules. One that is only named by its id stays as it is.
 * @param {Forms.Values} values
 * @param {Api.Rule[]} oldRules
 */
export function planRules(values, oldRules) {
  const { host, pathPrefix, others } = splitRules(oldRules);
  /** @type {Api.Settings[]} */
  const rules = others.map(({ id }) => ({ id }));
  /** @type {Record<string, string>} */
  const origins = {};
  const editable = [
    { field: "match_host", old: host, make: hostRule },
    { field: "match_path", old: pathPrefix, make: pathRule },
  ];
  for (const { field, old, make } of editable) {
    origins[`rules[${rules.length}]`] = field;
    if (!values.isChanged(field)) {
      if (old) rules.push({ id: old.id });
    } else if (values.text(field)) {
      rules.push({ id: old?.id, ...make(values.text(field)) });
    }
  }
  if (matchesEverything(values, oldRules)) rules.push(MATCH_ALL);
  return { rules, origins };
}
