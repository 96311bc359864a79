// The list of load balancers. One request brings a thousand, and only a page of them is drawn.

import { listLoadBalancers, listSubnets } from "../api/resources.js";
import { currentSession, mayWrite } from "../api/session.js";
import { createLoadBalancer, noNetworkNote } from "../changes/create.js";
import { healthOf, reasonOf } from "../model/health.js";
import { search } from "../model/search.js";
import { hostLabels, projectName } from "../model/tree.js";
import { h, setAttributes, update } from "../ui/dom.js";
import { nameOf } from "../ui/format.js";
import { goTo, linkTo, linkWith, parameter, replaceParameters } from "../ui/location.js";
import { poll } from "../ui/poll.js";
import { badge, empty, heading, icon, table, trafficSummary } from "../ui/widgets.js";

const PAGE_SIZE = 50;

/** @type {{ name: string, label: string, tone?: Ui.Tone }[]} */
const HEALTH_FILTERS = [
  { name: "", label: "All" },
  { name: "online", label: "Online", tone: "good" },
  { name: "degraded", label: "Degraded", tone: "warn" },
  { name: "failing", label: "Failing", tone: "bad" },
  { name: "changing", label: "Changing", tone: "busy" },
  { name: "other", label: "Other", tone: "idle" },
];

async function load() {
  const loadBalancers = await listLoadBalancers();
  const mayLackNetwork = loadBalancers.length === 0 && currentSession()?.identity;
  const hasNoNetwork = Boolean(mayLackNetwork) && (await listSubnets()).length === 0;
  return { loadBalancers, hasNoNetwork };
}

/**
 * Those on the host and in the project that the URL names.
 * @param {Api.LoadBalancer[]} loadBalancers
 */
function inScope(loadBalancers) {
  const host = parameter("host");
  const project = parameter("project");
  return loadBalancers.filter((it) => (!host || it.hosts.includes(host)) && (!project || it.project_id === project));
}

/** @param {Api.LoadBalancer[]} loadBalancers */
function matching(loadBalancers) {
  const tone = HEALTH_FILTERS.find((filter) => filter.name === parameter("health"))?.tone;
  const filtered = inScope(loadBalancers).filter((it) => !tone || healthOf(it).tone === tone);
  return search(filtered, parameter("search"));
}

/** @param {Api.LoadBalancer[]} loadBalancers */
function healthTiles(loadBalancers) {
  return HEALTH_FILTERS.map(({ name, label, tone }) => {
    const count = loadBalancers.filter((it) => !tone || healthOf(it).tone === tone).length;
    const attributes = {
      "data-key": name,
      "aria-pressed": String(parameter("health") === name),
      onclick: () => goTo({ health: name, page: null }),
    };
    const colour = count > 0 && tone ? tone : "idle";
    return h(`button.tile.${colour}`, attributes, h("span", tone && icon(tone), label), h("strong", count));
  });
}

/** @param {Api.LoadBalancer[]} loadBalancers */
function scopeChips(loadBalancers) {
  /**
   * @param {string} name
   * @param {string} text
   */
  function chip(name, text) {
    if (!parameter(name)) return null;
    return h("a.chip", { href: linkWith({ [name]: null, page: null }), title: "Remove this filter" }, `${text} ✕`);
  }
  const inProject = loadBalancers.find((it) => it.project_id === parameter("project"));
  return [
    chip("host", `On the host ${parameter("host")}`),
    chip("project", inProject ? `In the project ${projectName(inProject)}` : "In one project"),
  ];
}

/**
 * @param {number} page From 1.
 * @param {number} total How many load balancers were found.
 */
function pageButtons(page, total) {
  if (total <= PAGE_SIZE) return h("span.muted", { role: "status" }, `${total} shown`);
  /**
   * @param {string} label
   * @param {number} to
   */
  function turn(label, to) {
    const exists = to >= 1 && (to - 1) * PAGE_SIZE < total;
    const onclick = exists ? () => goTo({ page: to > 1 ? to : null }) : undefined;
    return h("button", { "data-key": label, "aria-disabled": !exists && "true", onclick }, label);
  }
  const range = `${(page - 1) * PAGE_SIZE + 1}–${Math.min(page * PAGE_SIZE, total)} of ${total}`;
  return [h("span.muted", { role: "status" }, range), turn("Previous", page - 1), turn("Next", page + 1)];
}

/** @param {Api.LoadBalancer[]} loadBalancers */
function loadBalancerTable(loadBalancers) {
  const isAdmin = currentSession()?.isAdmin;
  const rows = loadBalancers.map((it) => {
    const cells = [
      [h("a.row-link", { href: linkTo(it) }, nameOf(it)), h("small", reasonOf(it) ?? it.description)],
      badge(healthOf(it)),
      [h("span.mono", it.vip_address), h("small", it.vip_subnet_name)],
      trafficSummary(it.traffic),
      hostLabels(it).join(", ") || "–",
    ];
    return { key: it.id, cells: isAdmin ? [...cells, projectName(it)] : cells };
  });
  const headings = ["Name", "Health", "Address", "Traffic", "Hosts"];
  return table(isAdmin ? [...headings, "Project"] : headings, rows);
}

/**
 * The box, which `/` reaches from anywhere on the page.
 * @param {AbortSignal} signal
 */
function searchBox(signal) {
  const input = document.createElement("input");
  setAttributes(input, {
    type: "search",
    placeholder: "Search by name, address or host  ( / )",
    "aria-label": "Search",
    "aria-keyshortcuts": "/",
  });
  /** @param {KeyboardEvent} event */
  function onKey(event) {
    if (event.key !== "/" || document.activeElement?.closest("input, dialog")) return;
    event.preventDefault();
    input.select();
    input.focus();
  }
  addEventListener("keydown", onKey, { signal });
  return input;
}

/**
 * @param {AbortSignal} signal
 * @returns {Ui.View}
 */
export function listView(signal) {
  const input = searchBox(signal);
  const searchForm = h("form", { role: "search" }, input);
  const tiles = h("div.tiles");
  const chips = h("div.chips");
  const pager = h("div.pager");
  const rows = h("div.rows", empty("Loading…"));
  /** @type {Awaited<ReturnType<typeof load>> | undefined} */
  let data;

  function redraw() {
    if (input.value !== parameter("search")) input.value = parameter("search");
    if (!data) return;
    const found = matching(data.loadBalancers);
    const lastPage = Math.ceil(found.length / PAGE_SIZE);
    const page = Math.max(1, Math.min(Number.parseInt(parameter("page"), 10) || 1, lastPage));
    update(tiles, healthTiles(inScope(data.loadBalancers)));
    update(chips, scopeChips(data.loadBalancers));
    update(pager, pageButtons(page, found.length));
    if (found.length > 0) update(rows, loadBalancerTable(found.slice((page - 1) * PAGE_SIZE, page * PAGE_SIZE)));
    else if (data.loadBalancers.length > 0) update(rows, empty("No load balancer matches."));
    else update(rows, empty(data.hasNoNetwork ? noNetworkNote() : "There are no load balancers yet."));
  }

  input.addEventListener("input", () => {
    replaceParameters({ search: input.value, page: null });
    redraw();
  });
  searchForm.addEventListener("submit", (event) => {
    event.preventDefault();
    rows.querySelector("a")?.click();
  });
  poll(signal, 5000, load, (loaded) => {
    data = loaded;
    redraw();
  });
  redraw();

  const create = h("button.primary", { id: "create", onclick: createLoadBalancer }, "New load balancer");
  const element = h(
    "div.view",
    h("div.title", heading("Load balancers"), mayWrite() && create),
    tiles,
    h("section.card", h("div.toolbar", searchForm, chips, pager), rows),
  );
  return { element, redraw };
}
