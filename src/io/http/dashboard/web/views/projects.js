// The projects, and how much of their quotas they use, for administrators.

import { listForCounting, listProjects, listQuotas, readDefaultQuota } from "../api/resources.js";
import { currentSession } from "../api/session.js";
import { h, update } from "../ui/dom.js";
import { compareNaturally, joinPhrases, nameOf } from "../ui/format.js";
import { linkToList } from "../ui/location.js";
import { poll } from "../ui/poll.js";
import { empty, heading, meter, table } from "../ui/widgets.js";

/**
 * Members and rules have no list across their parents, so they are counted as the `part` of those.
 * @type {{ kind: Api.QuotaKind, title: string, collection: string, part?: "members" | "rules" }[]}
 */
const COLUMNS = [
  { kind: "loadbalancer", title: "Load balancers", collection: "loadbalancers" },
  { kind: "listener", title: "Listeners", collection: "listeners" },
  { kind: "pool", title: "Pools", collection: "pools" },
  { kind: "member", title: "Members", collection: "pools", part: "members" },
  { kind: "healthmonitor", title: "Checks", collection: "healthmonitors" },
  { kind: "l7policy", title: "Routes", collection: "l7policies" },
  { kind: "l7rule", title: "Rules", collection: "l7policies", part: "rules" },
];

/** For each project, its count in each column. The API keeps no such counts. */
async function countUsage() {
  /** @type {Map<string, number[]>} */
  const usage = new Map();
  for (const collection of new Set(COLUMNS.map((column) => column.collection))) {
    for (const resource of await listForCounting(collection)) {
      const counts = usage.get(resource.project_id) ?? COLUMNS.map(() => 0);
      usage.set(resource.project_id, counts);
      for (const [index, column] of COLUMNS.entries()) {
        if (column.collection !== collection) continue;
        counts[index] += column.part ? (resource[column.part]?.length ?? 0) : 1;
      }
    }
  }
  return usage;
}

async function load() {
  // A cloud's projects are in its own Keystone, so there we know only the ids that appear in ours.
  const named = currentSession()?.identity ? await listProjects() : [];
  const [quotas, defaultQuota, usage] = await Promise.all([listQuotas(), readDefaultQuota(), countUsage()]);
  const ids = new Set([...named.map(({ id }) => id), ...quotas.map((quota) => quota.project_id), ...usage.keys()]);
  return [...ids].map((id) => ({
    project: named.find((project) => project.id === id) ?? { id, name: id, description: "", enabled: true },
    quota: quotas.find((quota) => quota.project_id === id) ?? defaultQuota,
    counts: usage.get(id) ?? COLUMNS.map(() => 0),
  }));
}

/**
 * @param {number} used
 * @param {number} limit
 */
function usageCell(used, limit) {
  if (limit < 0) return h("div.usage", h("span", used));
  return h(used >= limit ? "div.usage.full" : "div.usage", h("span", `${used} of ${limit}`), meter(used, limit));
}

/** @param {{ project: Api.Project, quota: Api.Quota, counts: number[] }} entry */
function row({ project, quota, counts }) {
  const title = [
    h("a.row-link", { href: linkToList({ project: project.id }) }, nameOf(project)),
    h("small", joinPhrases([!project.enabled && "Disabled", project.description])),
  ];
  const usage = COLUMNS.map((column, index) => usageCell(counts[index], quota[column.kind]));
  return { key: project.id, cells: [title, ...usage] };
}

/**
 * @param {AbortSignal} signal
 * @returns {Ui.View}
 */
export function projectsView(signal) {
  const card = h("section.card.rows.projects", empty("Loading…"));
  poll(signal, 15_000, load, (entries) => {
    const rows = entries.toSorted((a, b) => compareNaturally(a.project.name, b.project.name)).map(row);
    const headings = ["Project", ...COLUMNS.map((column) => column.title)];
    update(card, rows.length > 0 ? table(headings, rows) : empty("No project has a load balancer or a quota yet."));
  });
  const note = h("p.muted", "What each project uses of its quotas. A number that stands alone has no limit.");
  return { element: h("div.view", h("div.title", heading("Projects")), note, card) };
}
