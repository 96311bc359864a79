// The tab of pools, each with its health check and its members.

import { mayWrite } from "../../api/session.js";
import { editCheck, removeCheck } from "../../changes/check.js";
import { addMember, drainMember, editMember, removeMember, resumeMember } from "../../changes/member.js";
import { addPool, deletePool, editPool } from "../../changes/pool.js";
import { healthOf, memberHealth, reasonOf } from "../../model/health.js";
import {
  ALGORITHMS,
  listenerLabel,
  listenersOfPool,
  memberLabel,
  PERSISTENCE,
  sortedMembers,
} from "../../model/tree.js";
import { h, update } from "../../ui/dom.js";
import { compareNaturally, formatCount, formatMilliseconds, joinPhrases, nameOf } from "../../ui/format.js";
import { action, actions, badge, empty, facts, table } from "../../ui/widgets.js";

/** @import { Place } from "../../changes/member.js" */

/** @param {Place} place */
export function drainOrResume(place) {
  const { member } = place;
  if (member.resolved_from) return null;
  if (member.weight === 0) return action("Resume", memberLabel(member), () => resumeMember(place));
  return action("Drain", memberLabel(member), () => drainMember(place));
}

/** @param {Place} place */
function memberRow(place) {
  const { member } = place;
  const { active_connections: open, latency_ms: latency, responses, last_check: lastCheck } = member.stats;
  const label = memberLabel(member);
  const origin = member.resolved_from && `from ${member.resolved_from}`;
  const buttons = [
    drainOrResume(place),
    action("Edit", label, () => editMember(place)),
    action("Remove", label, () => removeMember(place)),
  ];
  const cells = [
    [h("strong", label), h("small", joinPhrases([member.name, member.backup && "backup", origin]))],
    [badge(memberHealth(member)), h("small", reasonOf(member) ?? lastCheck)],
    member.weight,
    open,
    latency === null ? "–" : formatMilliseconds(latency),
    responses ? formatCount(responses["5xx"]) : "–",
    actions(!member.resolved_from && buttons),
  ];
  return { key: member.id, cells };
}

/** @param {Api.Check} check */
function describeCheck(check) {
  const request = check.url_path ? `${check.type} ${check.url_path}` : check.type;
  return joinPhrases([
    !check.admin_state_up && "Disabled",
    `${request} every ${check.delay} s`,
    check.expected_codes && `expects ${check.expected_codes}`,
  ]);
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Pool} pool
 */
function checkLine(tree, pool) {
  const check = pool.healthmonitor;
  const subject = `the check of ${nameOf(pool)}`;
  const buttons = check
    ? [action("Edit", subject, () => editCheck(tree, pool)), action("Remove", subject, () => removeCheck(tree, pool))]
    : action("Add check", `to ${nameOf(pool)}`, () => editCheck(tree, pool));
  const words = h("span.muted", check ? describeCheck(check) : "None, so a dead member is not noticed");
  return h("div.part-title.check", h("h3", "Health check"), words, actions(buttons));
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Pool} pool
 */
function poolCard(tree, pool) {
  const name = nameOf(pool);
  const buttons = actions(
    action("Edit", `the pool ${name}`, () => editPool(tree, pool)),
    action("Delete", `the pool ${name}`, () => deletePool(tree, pool)),
  );
  const settings = facts([
    ["Protocol", pool.tls_enabled ? `${pool.protocol}, over TLS` : pool.protocol],
    ["Balancing", ALGORITHMS[pool.lb_algorithm]],
    ["Keeps clients", pool.session_persistence && PERSISTENCE[pool.session_persistence.type]],
    ["Used by", listenersOfPool(tree, pool).map(listenerLabel).join(", ") || "No listener"],
  ]);
  const reason = reasonOf(pool);
  const rows = sortedMembers(pool).map((member) => memberRow({ tree, pool, member }));
  const add = action("Add member", `to ${name}`, () => addMember(tree, pool));
  return h(
    "section.card.part",
    { "data-key": pool.id, "aria-label": `pool ${name}` },
    h("div.part-title", h("h2", name), badge(healthOf(pool)), buttons),
    h("div.part-body", reason && h("p.muted", reason), settings),
    checkLine(tree, pool),
    h("div.part-title", h("h3", "Members"), rows.length === 0 && h("span.muted", "None"), actions(add)),
    rows.length > 0 && h("div.member-rows", table(["Member", "Health", "Weight", "Open", "Latency", "5xx", ""], rows)),
  );
}

/** @returns {Ui.Tab} */
export function poolsTab() {
  const element = h("section.view");
  return {
    element,
    draw(tree) {
      const pools = tree.pools.toSorted((a, b) => compareNaturally(a.name, b.name));
      const cards = pools.map((pool) => poolCard(tree, pool));
      const add = h("button.add", { id: "add-pool", onclick: () => addPool(tree) }, "Add pool");
      update(element, cards.length > 0 ? cards : h("div.card", empty("It has no pool.")), mayWrite() && add);
    },
  };
}
