// The list of load balancers. One request brings a thousand, and only a page of them is drawn.

import { all, session } from "./api.js";
import { createLoadBalancer } from "./create.js";
import { h, heading, table, update } from "./dom.js";
import { badge, health, icon, nameOf, naturally } from "./health.js";
import { poll } from "./poll.js";

const PAGE = 50;
const FIELDS = "id,name,description,vip_address,project_id,provisioning_status,operating_status,status_reason,serving_status,serving_status_reason,listeners,pools";
const FILTERS = [["", "All"], ["good", "Online"], ["warn", "Degraded"], ["bad", "Error"], ["busy", "Changing"], ["idle", "Offline or unknown"]];
const URGENCY = { bad: 2, warn: 1 };

/** Kept while one looks at a load balancer, but not for the next user. */
let choice;
const forget = () => (choice = { search: "", tone: "", page: 0 });
forget();
addEventListener("session", forget);

function prepared(balancers) {
  const words = (it) => [it.name, it.description, it.vip_address, it.id, it.project_id].join(" ").toLowerCase();
  return balancers.map((it) => ({ ...it, ...health(it), words: words(it) }))
    .sort((a, b) => (URGENCY[b.tone] ?? 0) - (URGENCY[a.tone] ?? 0) || naturally(a.name, b.name));
}

const row = (it) => h("tr", { "data-key": it.id },
  h("td", h("a", { href: `#/loadbalancers/${it.id}` }, nameOf(it)), h("small", it.status_reason ?? it.serving_status_reason ?? it.description)),
  h("td", badge(it)),
  h("td.mono", it.vip_address),
  h("td", it.listeners.length),
  h("td", it.pools.length),
  h("td.mono.muted", { title: it.project_id }, it.project_id.slice(0, 8)));

export function listView(signal) {
  document.title = "Load balancers · lbaasd";
  const [tiles, rows, pager] = [h("div.tiles"), h("div.rows", h("p.empty", "Loading…")), h("div.pager")];
  let balancers;

  function choose(change) {
    Object.assign(choice, { page: 0 }, change);
    if (balancers) draw();
  }

  function tile([tone, label]) {
    const count = balancers.filter((it) => !tone || it.tone === tone).length;
    return h(`button.tile.${(count && tone) || "idle"}`, { "aria-pressed": String(choice.tone === tone), onclick: () => choose({ tone }) },
      h("span", tone && icon(tone), label), h("strong", count.toLocaleString()));
  }

  function draw() {
    const terms = choice.search.toLowerCase().split(/\s+/);
    const found = balancers.filter((it) => (!choice.tone || it.tone === choice.tone) && terms.every((term) => it.words.includes(term)));
    const last = Math.max(0, Math.ceil(found.length / PAGE) - 1);
    const page = Math.min(choice.page, last);
    const shown = found.slice(page * PAGE, (page + 1) * PAGE);
    const turn = (label, to) => {
      const exists = to >= 0 && to <= last;
      return last > 0 && h("button", { "aria-disabled": !exists && "true", onclick: () => exists && choose({ page: to }) }, label);
    };
    const range = last ? `${page * PAGE + 1}–${page * PAGE + shown.length} of ${found.length}` : `${found.length} shown`;
    update(tiles, FILTERS.map(tile));
    update(pager, h("span.muted", { role: "status" }, range), turn("Previous", page - 1), turn("Next", page + 1));
    update(rows, shown.length
      ? table(["Name", "Health", "VIP", "Listeners", "Pools", "Project"], shown.map(row))
      : h("p.empty", balancers.length ? "No load balancer matches." : "There are no load balancers yet."));
  }

  poll(signal, 5000, async () => {
    balancers = prepared(await all("loadbalancers", { fields: FIELDS }));
    draw();
  });
  const search = h("input", {
    type: "search", value: choice.search, "aria-label": "Search", "aria-keyshortcuts": "/",
    placeholder: "Search by name, address or id  ( / )", oninput: () => choose({ search: search.value }),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    rows.querySelector("a")?.click();
  };
  return h("div.view",
    h("div.title", heading("Load balancers"),
      session.mayWrite && h("button.primary", { id: "create", onclick: createLoadBalancer }, "New load balancer")),
    tiles,
    h("section.card", h("div.toolbar", h("form", { role: "search", onsubmit }, search), pager), rows));
}
