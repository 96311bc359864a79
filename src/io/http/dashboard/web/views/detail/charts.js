// The charts of a load balancer's traffic.

import { mean, percentile95, responses } from "../../model/traffic.js";
import { readsHttp } from "../../model/tree.js";
import { chart } from "../../ui/chart.js";
import { formatBytes, formatCount, formatMilliseconds } from "../../ui/format.js";

/** @import { TrafficHistory } from "../../model/traffic.js" */

/** @param {TrafficHistory} traffic */
function httpPlots(traffic) {
  return [
    { key: "requests", title: "Requests a second", format: formatCount, series: [{ points: traffic.rate(responses) }] },
    {
      key: "errors",
      title: "Errors a second",
      format: formatCount,
      series: [
        { label: "5xx", points: traffic.rate((stats) => stats.responses?.["5xx"] ?? 0) },
        { label: "unreadable", points: traffic.rate((stats) => stats.request_errors) },
      ],
    },
    {
      key: "latency",
      title: "Latency",
      format: formatMilliseconds,
      series: [
        { label: "mean", points: traffic.latency(mean) },
        { label: "95%", points: traffic.latency(percentile95) },
      ],
    },
  ];
}

/** @param {TrafficHistory} traffic */
function connectionPlots(traffic) {
  return [
    {
      key: "connections",
      title: "New connections a second",
      format: formatCount,
      series: [{ points: traffic.rate((stats) => stats.total_connections) }],
    },
    {
      key: "open",
      title: "Open connections",
      format: formatCount,
      series: [{ points: traffic.level((stats) => stats.active_connections) }],
    },
    {
      key: "bytes",
      title: "Bytes a second",
      format: formatBytes,
      series: [
        { label: "out", points: traffic.rate((stats) => stats.bytes_out) },
        { label: "in", points: traffic.rate((stats) => stats.bytes_in) },
      ],
    },
  ];
}

/**
 * @param {Api.Tree} tree
 * @param {TrafficHistory} traffic
 */
export function trafficCharts(tree, traffic) {
  // Where no HTTP is read, a line at zero would claim that there are no errors.
  const hasHttp = tree.listeners.some((listener) => readsHttp(listener.protocol));
  const plots = [...(hasHttp ? httpPlots(traffic) : []), ...connectionPlots(traffic)];
  return plots.map((plot) => chart(plot, traffic.span()));
}
