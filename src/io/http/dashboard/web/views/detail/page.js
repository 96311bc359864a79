// One load balancer: what it is, whether it serves, and a tab for the rest.

import { hasStatus } from "../../api/http.js";
import { readExplanation, readTree } from "../../api/resources.js";
import { currentSession } from "../../api/session.js";
import { deleteLoadBalancer, editLoadBalancer } from "../../changes/load-balancer.js";
import { healthOf } from "../../model/health.js";
import { TrafficHistory } from "../../model/traffic.js";
import { hostLabels, projectName, TOPOLOGIES } from "../../model/tree.js";
import { h, update } from "../../ui/dom.js";
import { nameOf } from "../../ui/format.js";
import { linkTo, linkToList, parameter } from "../../ui/location.js";
import { poll } from "../../ui/poll.js";
import { action, actions, badge, callout, empty, facts, heading } from "../../ui/widgets.js";
import { accessLogTab } from "./access-log.js";
import { listenersTab } from "./listeners.js";
import { overviewTab } from "./overview.js";
import { poolsTab } from "./pools.js";

/** @typedef {(signal: AbortSignal, id: string, traffic: TrafficHistory) => Ui.Tab} OpenTab */

/** @type {{ name: string, title: string, open: OpenTab }[]} */
const TABS = [
  { name: "", title: "Overview", open: overviewTab },
  { name: "listeners", title: "Listeners", open: listenersTab },
  { name: "pools", title: "Pools", open: poolsTab },
  { name: "log", title: "Access log", open: accessLogTab },
];

function chosenTab() {
  return TABS.find((tab) => tab.name === parameter("tab")) ?? TABS[0];
}

/** @param {string} id */
async function load(id) {
  try {
    const [tree, explanation] = await Promise.all([readTree(id), readExplanation(id)]);
    return { tree, explanation };
  } catch (error) {
    if (hasStatus(error, 403, 404)) return null;
    throw error;
  }
}

/**
 * @param {Api.Explanation} explanation
 * @param {Api.ServingStatus} status
 * @returns {[Ui.Tone, string]}
 */
function headline({ serving, remarks }, status) {
  if (status === "NOT_SERVING") return ["bad", "Not serving any client"];
  if (!serving || status === "PARTIAL") return ["bad", "Not serving every client"];
  if (status === "PENDING") return ["warn", "Not known to serve yet"];
  if (status === "UNKNOWN") return ["warn", "No known problem"];
  return remarks.length > 0 ? ["warn", "Serving, with warnings"] : ["good", "Serving. All is well."];
}

/**
 * @param {Api.Explanation} explanation
 * @param {Api.ServingStatus} status
 */
function verdict(explanation, status) {
  const [tone, words] = headline(explanation, status);
  const items = explanation.remarks.map(({ severity, text }) => {
    const label = severity === "problem" ? "Problem: " : "Warning: ";
    return h("li", !explanation.serving && h("b", label), text);
  });
  return callout(tone, h("strong", words), h("ul", items));
}

/** @param {Api.Tree} tree */
function summary(tree) {
  const addresses = [tree.vip_address, ...tree.additional_vips.map((vip) => vip.ip_address)];
  const hosts = hostLabels(tree).map((label, index) => {
    const link = h("a.link", { href: linkToList({ host: tree.hosts[index] }) }, label);
    return [index > 0 && ", ", currentSession()?.isAdmin ? link : label];
  });
  return facts([
    ["Address", h("span.mono", addresses.join(", "))],
    ["Subnet", tree.vip_subnet_name || tree.vip_subnet_id],
    ["Project", projectName(tree)],
    ["Topology", TOPOLOGIES[tree.topology] + (tree.copies ? `, ${tree.copies} copies` : "")],
    [hosts.length > 1 ? "Hosts" : "Host", hosts.length > 0 ? hosts : "None yet"],
    ["Id", h("span.mono.muted", tree.id)],
  ]);
}

/** @param {string} id */
function tabLinks(id) {
  return TABS.map((tab) => {
    const href = linkTo({ id }) + (tab.name && `?tab=${tab.name}`);
    return h("a", { href, "aria-current": tab === chosenTab() && "page" }, tab.title);
  });
}

/**
 * @param {AbortSignal} leaving
 * @param {string} id
 * @returns {Ui.View}
 */
export function detailView(leaving, id) {
  const gone = new AbortController();
  const signal = AbortSignal.any([leaving, gone.signal]);
  const traffic = new TrafficHistory();
  const title = heading("Loading…");
  const status = h("div.status");
  const about = h("div.about");
  const why = h("div", { id: "explanation", role: "status" });
  const tabs = h("nav.tabs", { "aria-label": "Parts of the load balancer" });
  const panel = h("div");
  const body = h("div.view", about, why, tabs, panel);
  /** @type {Api.Tree | undefined} */
  let tree;
  /** @type {{ name: string, tab: Ui.Tab, closing: AbortController } | undefined} */
  let shown;

  function redraw() {
    if (!tree) return;
    const { name, open } = chosenTab();
    if (shown?.name !== name) {
      shown?.closing.abort();
      const closing = new AbortController();
      shown = { name, tab: open(AbortSignal.any([signal, closing.signal]), id, traffic), closing };
      panel.replaceChildren(shown.tab.element);
    }
    update(tabs, tabLinks(id));
    shown.tab.draw(tree);
  }

  /** @param {{ tree: Api.Tree, explanation: Api.Explanation } | null} data */
  function draw(data) {
    if (!data) {
      gone.abort();
      update(title, "Not found");
      update(status);
      body.replaceChildren(h("div.card", empty("This load balancer has been deleted, or is in another project.")));
      return;
    }
    const name = nameOf(data.tree);
    const edit = action("Edit", "the load balancer", () => editLoadBalancer(data.tree));
    const remove = action("Delete", "the load balancer", () => deleteLoadBalancer(data.tree));
    tree = data.tree;
    traffic.record(tree.stats);
    document.title = `${name} · lbaasd`;
    update(title, name);
    update(status, badge(healthOf(tree)), actions(edit, remove));
    update(about, tree.description && h("p.muted", tree.description), summary(tree));
    update(why, verdict(data.explanation, tree.serving_status));
    redraw();
  }

  poll(signal, 2000, () => load(id), draw);
  const back = h("a.back", { href: "#/", "aria-label": "All load balancers" }, "←");
  return { element: h("div.view", h("div.title", back, title, status), body), redraw };
}
