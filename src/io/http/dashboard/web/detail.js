// One load balancer: why it is as it is, its tree, traffic, events and configuration.

import { all, show } from "./api.js";
import { h, heading, update } from "./dom.js";
import { badge, health, icon, nameOf } from "./health.js";
import { poll } from "./poll.js";
import { topology } from "./topology.js";
import { trafficCharts } from "./traffic.js";
import { wired } from "./wires.js";

async function load(id) {
  const part = (name) => show(`loadbalancers/${id}${name}`);
  const [balancer, statuses, explanation, events, configuration, listeners, pools] = await Promise.all([
    ...["", "/status", "/explanation", "/events"].map(part),
    // A configuration that cannot be written must not hide the explanation of that.
    part("/configuration").catch((error) => ({ haproxy: `# ${error.message}` })),
    ...["listeners", "pools"].map((plural) => all(plural, { loadbalancer_id: id })),
  ]);
  const gone = (error) => (error.status === 404 ? [] : Promise.reject(error));
  await Promise.all(pools.map(async (pool) => (pool.members = await all(`pools/${pool.id}/members`).catch(gone))));
  return { balancer, tree: statuses.loadbalancer, explanation, events, configuration, listeners, pools };
}

function headline({ serving, remarks }, status) {
  if (!serving) return ["bad", status === "NOT_SERVING" ? "Not serving any client" : "Not serving every client"];
  if (status === "PENDING") return ["warn", "Not known to serve yet"];
  if (status === "UNKNOWN") return ["warn", "No known problem"];
  return remarks.length ? ["warn", "Serving, with warnings"] : ["good", "Serving. All is well."];
}

function verdict({ serving, remarks }, status) {
  const [tone, words] = headline({ serving, remarks }, status);
  const remark = ({ severity, text }) => h("li", !serving && h("strong", severity === "problem" ? "Problem: " : "Warning: "), text);
  return h(`div.verdict.${tone}`, icon(tone), h("div", h("strong", words), h("ul", remarks.map(remark))));
}

function happening({ time, kind, user, text }) {
  const at = new Date(time);
  const when = at.toDateString() === new Date().toDateString() ? at.toLocaleTimeString() : at.toLocaleString();
  return h("li", h("time", { datetime: time, title: time }, when), h("span.kind", kind),
    h("span", text, user && h("span.muted", ` · ${user}`)));
}

function files(configuration) {
  const texts = Object.entries(configuration).filter(([, text]) => text);
  return texts.length ? texts.map(([name, text]) => [h("h3", name), h("pre", text)]) : h("p.empty", "Nothing is configured yet.");
}

const panel = (title, body) => h("section.card", h("h2", title), body);
const scroller = (id, label) => h("div.scroller", { id, tabindex: 0, role: "group", "aria-label": label });

export function detailView(signal, id) {
  const [title, facts, why] = [heading("Loading…"), h("div.facts"), h("div", { id: "explanation", role: "status" })];
  const [history, texts] = [scroller("events", "Events"), scroller("configuration", "Configuration")];
  const [diagram, shown] = [wired(signal), new AbortController()];
  const live = AbortSignal.any([signal, shown.signal]);
  const body = h("div.view", why, diagram.element, trafficCharts(live, id),
    h("div.halves", panel("Events", history), panel("Configuration", texts)));

  const refresh = poll(live, 2000, async () => {
    const data = await load(id).catch((error) => ([403, 404].includes(error.status) ? null : Promise.reject(error)));
    if (signal.aborted) return;
    if (!data) {
      shown.abort();
      update(title, "Not found");
      update(facts);
      return body.replaceChildren(h("p.card.empty", "This load balancer has been deleted, or is in another project."));
    }
    document.title = `${nameOf(data.balancer)} · lbaasd`;
    update(title, nameOf(data.balancer));
    update(facts, badge(health(data.balancer)), h("span.muted", data.balancer.description), h("span.mono.muted", id));
    update(why, verdict(data.explanation, data.balancer.serving_status));
    diagram.draw(topology(data, refresh));
    update(history, data.events.length ? h("ol.events", data.events.map(happening)) : h("p.empty", "Nothing has happened yet."));
    update(texts, files(data.configuration));
  });
  return h("div.view", h("div.title", h("a.back", { href: "#/", "aria-label": "All load balancers" }, "←"), title, facts), body);
}
