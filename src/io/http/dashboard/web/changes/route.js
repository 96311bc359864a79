// Adding, changing, moving and deleting routes. An edit sends only what the user has changed, so whatever the form
// cannot show stays as it is.

import { describeMatch, describeRule, describeTarget, extrasOf, splitRules } from "../model/routes.js";
import { listenerLabel } from "../model/tree.js";
import { h } from "../ui/dom.js";
import { matchesEverything, matchFields, planRules } from "./route-match.js";
import { leadsToPools, planTarget, refusesClients, TARGET_ORIGINS, targetFields } from "./route-target.js";
import { enabledField, latest, listWith, proposeToTree, treeRequest } from "./tree.js";

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 * @param {Api.Route | null} route
 * @returns {Forms.Field[]}
 */
function routeFields(tree, listener, route) {
  const last = listener.l7policies.length + (route ? 0 : 1);
  return [
    ...matchFields(listener, route),
    ...targetFields(tree, listener, route),
    { name: "name", label: "Name", value: route?.name, placeholder: "Optional", half: true },
    {
      name: "position",
      label: "Place in the order",
      kind: "number",
      range: [1, last],
      value: route?.position ?? last,
      required: true,
      hint: "The first route that matches decides.",
      half: true,
    },
  ];
}

/**
 * @param {Forms.Values} values
 * @param {Api.Rule[]} oldRules
 */
function warningsOf(values, oldRules) {
  if (!refusesClients(values) || values.isSwitchedOff("admin_state_up")) return [];
  const which = matchesEverything(values, oldRules) ? "Every request that no earlier route takes" : "What it matches";
  return [`${which} is refused, and reaches no member.`];
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} opened
 */
export function addRoute(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `New route on ${listenerLabel(opened)}`,
    verb: "Add",
    fields: routeFields(openedTree, opened, null),
    plan(values, tree) {
      const listener = latest(tree.listeners, opened);
      const { rules, origins } = planRules(values, []);
      const settings = { ...values.given(["name", "position"]), ...planTarget(values, null), rules };
      return {
        method: "POST",
        path: "l7policies",
        body: { l7policy: { listener_id: listener.id, ...settings } },
        origins: { ...origins, ...TARGET_ORIGINS },
        summary: matchesEverything(values, [])
          ? "Adds a route for every request that no earlier route takes."
          : `Adds a route to the listener ${listenerLabel(listener)}.`,
        warnings: warningsOf(values, []),
        toast: "Added the route.",
      };
    },
  });
}

/** @param {Api.Route} route */
function noteOnWhatStays(route) {
  const { others } = splitRules(route.rules);
  const extras = extrasOf(route);
  const sentences = [];
  if (route.rules.length === 0) sentences.push("It has no rule, so it matches nothing until it gets a host or a path.");
  if (others.length > 0) sentences.push(`It also requires that ${others.map(describeRule).join(" and ")}.`);
  if (extras.length > 0) sentences.push(`It also has ${extras.join(" and ")}.`);
  if (others.length + extras.length > 0) sentences.push("Saving keeps that.");
  return sentences.length > 0 && h("p.note", sentences.join(" "));
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} openedListener
 * @param {Api.Route} opened
 */
export function editRoute(openedTree, openedListener, opened) {
  proposeToTree(openedTree, {
    title: `Edit route ${opened.position} of ${listenerLabel(openedListener)}`,
    verb: "Save",
    isEdit: true,
    note: noteOnWhatStays(opened),
    fields: [...routeFields(openedTree, openedListener, opened), enabledField(opened)],
    plan(values, tree) {
      const listener = latest(tree.listeners, openedListener);
      const route = latest(listener.l7policies, opened);
      /** @type {Api.Settings} */
      const entry = { id: route.id, ...values.changed(["name", "position", "admin_state_up"]) };
      Object.assign(entry, planTarget(values, route));
      const { rules, origins } = planRules(values, route.rules);
      if (values.isChanged("match_host", "match_path")) entry.rules = rules;

      const warnings = warningsOf(values, route.rules);
      if (values.isChanged("match_host", "match_path") && matchesEverything(values, route.rules)) {
        warnings.push("It now matches everything, so no request reaches a later route or the default pool.");
      }
      if (values.isChanged("action") && !leadsToPools(values) && (route.rewrite || route.request_headers)) {
        warnings.push("Its rewrite and request headers are dropped, since they apply only on the way to a pool.");
      }
      if (values.isSwitchedOff("admin_state_up")) warnings.push(fallThrough(listener));
      const listenerEntry = { id: listener.id, l7policies: listWith(listener.l7policies, route, entry) };
      return {
        ...treeRequest(tree, { listeners: listWith(tree.listeners, listener, listenerEntry) }),
        origins: { ...origins, ...TARGET_ORIGINS },
        summary: `Changes route ${route.position} of the listener ${listenerLabel(listener)}.`,
        warnings,
        toast: "Saved the route.",
      };
    },
  });
}

/** @param {Api.Listener} listener */
function fallThrough(listener) {
  const otherwise = listener.default_pool_id ? "or else to the default pool" : "and are not served if none matches";
  return `The requests that it takes now go on to the later routes, ${otherwise}.`;
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Route} route
 */
function describe(tree, route) {
  return `route ${route.position} (${describeMatch(route)} → ${describeTarget(tree, route)})`;
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} openedListener
 * @param {Api.Route} opened
 * @param {-1 | 1} step
 */
export function moveRoute(openedTree, openedListener, opened, step) {
  proposeToTree(openedTree, {
    title: `Move route ${opened.position} ${step < 0 ? "up" : "down"}?`,
    verb: "Move",
    plan(_, tree) {
      const routes = latest(tree.listeners, openedListener).l7policies;
      const route = latest(routes, opened);
      const neighbour = routes.find((other) => other.position === route.position + step);
      if (!neighbour) throw new Error("The route is already at that end of the order.");
      return {
        method: "PUT",
        path: `l7policies/${route.id}`,
        body: { l7policy: { position: neighbour.position } },
        summary: `Tries ${describe(tree, route)} ${step < 0 ? "before" : "after"} ${describe(tree, neighbour)}.`,
        toast: "Moved the route.",
      };
    },
  });
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Listener} openedListener
 * @param {Api.Route} opened
 */
export function deleteRoute(openedTree, openedListener, opened) {
  proposeToTree(openedTree, {
    title: `Delete route ${opened.position} of ${listenerLabel(openedListener)}?`,
    verb: "Delete",
    plan(_, tree) {
      const listener = latest(tree.listeners, openedListener);
      const route = latest(listener.l7policies, opened);
      return {
        method: "DELETE",
        path: `l7policies/${route.id}`,
        summary: `Deletes ${describe(tree, route)}.`,
        warnings: [fallThrough(listener)],
        toast: "Deleted the route.",
      };
    },
  });
}
