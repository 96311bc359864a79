// Adding, changing, draining and removing a pool's members.

import { FieldError } from "../forms/values.js";
import { listenersOfPool, memberLabel } from "../model/tree.js";
import { nameOf } from "../ui/format.js";
import { portField } from "./listener.js";
import { enabledField, latest, proposeToTree } from "./tree.js";

/**
 * The weight that most members have. A smaller one would get almost no clients beside them.
 * @param {Api.Pool} pool
 */
function usualWeight(pool) {
  const weights = pool.members.map((member) => member.weight || member.resume_weight).filter((weight) => weight);
  const groups = [...Map.groupBy(weights, (weight) => weight).values()];
  return groups.sort((a, b) => b.length - a.length)[0]?.[0] ?? 1;
}

/**
 * @param {number} value
 * @param {number} least
 * @returns {Forms.Field}
 */
function weightField(value, least) {
  const hint = "Its share of new clients, beside the other members' weights.";
  return { name: "weight", label: "Weight", kind: "number", range: [least, 256], value, required: true, hint };
}

/**
 * @param {Api.Member | null} member
 * @returns {Forms.Field[]}
 */
function settingFields(member) {
  return [
    { name: "name", label: "Name", value: member?.name, placeholder: "Optional" },
    { name: "backup", label: "Backup: only when all others are down", kind: "checkbox", value: member?.backup },
  ];
}

/**
 * For a change after which a member gets no new clients.
 * @param {Api.Tree} tree
 * @param {Api.Pool} pool
 * @param {Api.Member} member
 */
function outageWarnings(tree, pool, member) {
  const others = pool.members.filter(({ id }) => id !== member.id);
  const outcome = listenersOfPool(tree, pool).length > 0 ? " New clients of the pool will not be served." : "";
  if (others.length === 0) return [`This is the last member of the pool ${nameOf(pool)}.${outcome}`];
  const isOtherServing = others.some((it) => it.weight > 0 && ["ONLINE", "NO_MONITOR"].includes(it.operating_status));
  return outcome && !isOtherServing ? [`No other member of this pool is serving.${outcome}`] : [];
}

/**
 * @param {Api.Tree} openedTree
 * @param {Api.Pool} opened
 */
export function addMember(openedTree, opened) {
  proposeToTree(openedTree, {
    title: `New member of ${nameOf(opened)}`,
    verb: "Add",
    fields: [
      { name: "address", label: "Address", required: true, placeholder: "192.0.2.10", half: true },
      portField(opened.members[0]?.protocol_port ?? 80),
      weightField(usualWeight(opened), 0),
      ...settingFields(null),
    ],
    plan(values, tree) {
      const pool = latest(tree.pools, opened);
      const label = memberLabel({
        address: values.text("address"),
        protocol_port: values.number("protocol_port") ?? 0,
      });
      if (pool.members.some((other) => !other.resolved_from && memberLabel(other) === label)) {
        throw new FieldError("address", `${label} is already a member of this pool.`);
      }
      return {
        method: "POST",
        path: `pools/${pool.id}/members`,
        body: { member: values.given(["address", "protocol_port", "weight", "name", "backup"]) },
        summary: `Adds ${label} to the pool ${nameOf(pool)}.`,
        toast: `Added ${label}.`,
      };
    },
  });
}

/**
 * @typedef {object} Place A member, and where it is.
 * @property {Api.Tree} tree
 * @property {Api.Pool} pool
 * @property {Api.Member} member
 */

/**
 * @param {Place} opened
 * @param {Forms.Dialog} dialog
 * @param {(values: Forms.Values, place: Place) => Omit<Forms.Change, "path">} plan
 */
function proposeToMember(opened, dialog, plan) {
  proposeToTree(opened.tree, {
    ...dialog,
    plan(values, tree) {
      const pool = latest(tree.pools, opened.pool);
      const member = latest(pool.members, opened.member);
      return { ...plan(values, { tree, pool, member }), path: `pools/${pool.id}/members/${member.id}` };
    },
  });
}

/** @param {Place} opened */
export function editMember(opened) {
  const label = memberLabel(opened.member);
  const fields = [weightField(opened.member.weight, 0), ...settingFields(opened.member), enabledField(opened.member)];
  const dialog = { title: `Edit ${label}`, verb: "Save", isEdit: true, fields };
  proposeToMember(opened, dialog, (values, { tree, pool, member }) => {
    const isDrained = values.isChanged("weight") && values.number("weight") === 0;
    return {
      method: "PUT",
      body: { member: values.changed(["weight", "name", "backup", "admin_state_up"]) },
      summary: `Changes the member ${label} of the pool ${nameOf(pool)}.`,
      warnings: isDrained || values.isSwitchedOff("admin_state_up") ? outageWarnings(tree, pool, member) : [],
      toast: `Saved ${label}.`,
    };
  });
}

/** @param {Place} opened */
export function drainMember(opened) {
  const label = memberLabel(opened.member);
  proposeToMember(opened, { title: `Drain ${label}?`, verb: "Drain" }, (_, { tree, pool, member }) => ({
    method: "PUT",
    body: { member: { weight: 0 } },
    summary: "It keeps the connections that it has, and gets no new clients. Its weight is remembered.",
    warnings: outageWarnings(tree, pool, member),
    toast: `Draining ${label}.`,
  }));
}

/** @param {Place} opened */
export function resumeMember(opened) {
  const label = memberLabel(opened.member);
  const fields = [weightField(opened.member.resume_weight ?? usualWeight(opened.pool), 1)];
  proposeToMember(opened, { title: `Resume ${label}`, verb: "Resume", fields }, (values) => ({
    method: "PUT",
    body: { member: values.given(["weight"]) },
    summary: "It gets new clients again.",
    toast: `Resumed ${label}.`,
  }));
}

/** @param {Place} opened */
export function removeMember(opened) {
  const label = memberLabel(opened.member);
  proposeToMember(opened, { title: `Remove ${label}?`, verb: "Remove" }, (_, { tree, pool, member }) => ({
    method: "DELETE",
    summary: `It leaves the pool ${nameOf(pool)}, and gets no new clients.`,
    warnings: outageWarnings(tree, pool, member),
    toast: `Removed ${label}.`,
  }));
}
