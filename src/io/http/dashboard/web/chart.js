// A small chart over time, with its newest values in words.

import { h } from "./dom.js";

/** In seconds. */
export const LONGEST_SPAN = 300;
const [WIDTH, HEIGHT] = [300, 72];

function roundedUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((factor) => factor * magnitude >= value) * magnitude;
}

/** Each of `series` has `points` of `[seconds, value]`, and may have a `label`. */
export function chart(title, format, series, start, now) {
  const minutes = Math.max(1, Math.ceil((now - start) / 60));
  const top = roundedUp(Math.max(1, ...series.flatMap(({ points }) => points.map(([, value]) => value * 1.1))));
  const x = (time) => (WIDTH * (1 - (now - time) / (minutes * 60))).toFixed(1);
  const y = (value) => (HEIGHT - 1 - ((HEIGHT - 2) * value) / top).toFixed(1);
  function curve({ points }, index) {
    if (!points.length) return null;
    const line = `M${[...points, [now, points.at(-1)[1]]].map(([time, value]) => `${x(time)} ${y(value)}`).join("L")}`;
    return [!index && h("path.area", { d: `${line}V${HEIGHT}H${x(points[0][0])}z` }), h(`path.line.series-${index}`, { d: line })];
  }
  const newest = ({ points, label }, index) =>
    h("span", h("strong", points.length ? format(points.at(-1)[1]) : "–"), label && h(`small.key.series-${index}`, label));
  return h("figure.card.chart",
    h("figcaption", h("h2", title), h("div.values", series.map(newest))),
    h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
      h("path.grid", { d: [0, top / 2, top].map((value) => `M0 ${y(value)}H${WIDTH}`).join("") }), series.map(curve)),
    h("div.scale", h("span", `Last ${minutes} min`), h("span", `0 to ${format(top)}`)));
}
