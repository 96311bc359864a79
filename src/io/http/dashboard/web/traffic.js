// Turns a load balancer's counters into rates. lbaasd keeps no series, so they start when the page opens.

import { show } from "./api.js";
import { chart, LONGEST_SPAN } from "./chart.js";
import { h, update } from "./dom.js";
import { poll } from "./poll.js";

const COUNTERS = ["total_connections", "bytes_in", "bytes_out", "request_errors"];
/** In seconds. Counters move in steps, at most this far apart. Only a longer stillness means no traffic. */
const LONGEST_STEP = 10;

const scaled = (units) => (value) => {
  const power = Math.min(units.length - 1, Math.max(0, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))}${units[power]}`;
};
const [count, bytes] = [scaled(["", "k", "M"]), scaled([" B/s", " kB/s", " MB/s", " GB/s"])];

/** From step to step, over several steps, so that neither they nor our polling show as spikes. */
function rates(steps, counter) {
  return steps.slice(1).map((step, index) => {
    const since = steps.findLast((earlier) => step.time - earlier.time >= LONGEST_STEP) ?? steps[Math.min(index, 1)];
    // The first reading is of an unknown age, so it is no measure of time.
    const seconds = since === steps[0] ? Math.max(LONGEST_STEP, step.time - since.time) : step.time - since.time;
    return [step.time, Math.max(0, step[counter] - since[counter]) / seconds];
  });
}

export function trafficCharts(signal, id) {
  const element = h("div.charts");
  let [steps, open] = [[], []];
  poll(signal, 1000, async () => {
    const reading = { ...(await show(`loadbalancers/${id}/stats`)), time: Date.now() / 1000 };
    const [last, now] = [steps.at(-1), reading.time];
    if (!last || now - last.time > LONGEST_STEP || COUNTERS.some((name) => reading[name] !== last[name])) steps.push(reading);
    open.push([now, reading.active_connections]);
    steps = steps.filter((step) => now - step.time < LONGEST_SPAN + 3 * LONGEST_STEP);
    open = open.filter(([time]) => now - time < LONGEST_SPAN);
    const plot = (title, format, ...series) => chart(title, format, series, open[0][0], now);
    update(element,
      plot("New connections a second", count, { points: rates(steps, "total_connections") }),
      plot("Open connections", count, { points: open }),
      plot("Throughput", bytes, { label: "out", points: rates(steps, "bytes_out") }, { label: "in", points: rates(steps, "bytes_in") }),
      plot("Unreadable requests a second", count, { points: rates(steps, "request_errors") }));
  });
  return element;
}
