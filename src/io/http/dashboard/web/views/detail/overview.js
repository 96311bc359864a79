// The first tab: the way from the address to the members, the traffic, the history and the configuration.

import { readConfiguration, readHistory } from "../../api/resources.js";
import { h, update } from "../../ui/dom.js";
import { formatTime } from "../../ui/format.js";
import { poll } from "../../ui/poll.js";
import { empty } from "../../ui/widgets.js";
import { trafficCharts } from "./charts.js";
import { diagramBoxes } from "./diagram.js";
import { wiredDiagram } from "./wires.js";

/** @param {Api.HistoryEntry[]} history */
function historyList(history) {
  if (history.length === 0) return empty("Nothing has happened yet.");
  const items = history.map(({ time, kind, user, text }) =>
    h(
      "li",
      h("time", { datetime: time, title: time }, formatTime(time)),
      h("span.kind", kind),
      h("span", text, user && h("span.muted", ` · ${user}`)),
    ),
  );
  return h("ol.events", items);
}

/** @param {Api.Configuration} configuration */
function configurationFiles(configuration) {
  const files = Object.entries(configuration).filter(([, text]) => text);
  if (files.length === 0) return empty("Nothing is configured yet.");
  return files.map(([name, text]) => [h("h3", name), h("pre", text)]);
}

/**
 * @param {string} id
 * @param {string} title
 */
function scrollingCard(id, title) {
  const content = h("div.scroller", { id, tabindex: 0, role: "group", "aria-label": title });
  return { content, element: h("section.card", h("h2", title), content) };
}

/**
 * @param {AbortSignal} signal
 * @param {string} id
 * @param {import("../../model/traffic.js").TrafficHistory} traffic
 * @returns {Ui.Tab}
 */
export function overviewTab(signal, id, traffic) {
  const diagram = wiredDiagram(signal);
  const charts = h("div.charts");
  const history = scrollingCard("events", "History");
  const configuration = scrollingCard("configuration", "Configuration");
  const load = () => Promise.all([readHistory(id), readConfiguration(id)]);
  poll(signal, 2000, load, ([entries, files]) => {
    update(history.content, historyList(entries));
    update(configuration.content, configurationFiles(files));
  });
  return {
    element: h("div.view", diagram.element, charts, h("div.halves", history.element, configuration.element)),
    draw(tree) {
      diagram.draw(diagramBoxes(tree));
      update(charts, trafficCharts(tree, traffic));
    },
  };
}
