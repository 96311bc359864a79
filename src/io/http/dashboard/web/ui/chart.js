// A small chart over time, with its newest values in words.

import { h, svg } from "./dom.js";

const WIDTH = 300;
const HEIGHT = 72;

/**
 * To 1, 2 or 5 times a power of ten.
 * @param {number} value
 */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(value));
  const factor = [1, 2, 5].find((candidate) => candidate * magnitude >= value) ?? 10;
  return factor * magnitude;
}

/**
 * The stretches between a series' gaps. Each value holds until the next point, and the last one until now.
 * @param {Ui.Series} series
 * @param {number} now
 */
function stretchesOf({ points }, now) {
  const stretches = [];
  /** @type {{ time: number, value: number }[]} */
  let stretch = [];
  for (const { time, value } of [...points, { time: now, value: null }]) {
    if (value !== null) {
      stretch.push({ time, value });
    } else if (stretch.length > 0) {
      stretches.push([...stretch, { time, value: stretch[stretch.length - 1].value }]);
      stretch = [];
    }
  }
  return stretches;
}

/**
 * @param {{ key: string, title: string, format: (value: number) => string, series: Ui.Series[] }} plot
 * @param {{ start: number, end: number }} span In seconds.
 */
export function chart({ key, title, format, series }, { start, end }) {
  const minutes = Math.max(1, Math.ceil((end - start) / 60));
  const values = series.flatMap(({ points }) => points.map((point) => point.value ?? 0));
  const top = roundUp(Math.max(1, 1.1 * Math.max(...values)));
  /** @param {number} time */
  const x = (time) => (WIDTH * (1 - (end - time) / (minutes * 60))).toFixed(1);
  /** @param {number} value */
  const y = (value) => (HEIGHT - 1 - ((HEIGHT - 2) * value) / top).toFixed(1);

  const curves = series.map((one, index) =>
    stretchesOf(one, end).map((stretch) => {
      const line = `M${stretch.map(({ time, value }) => `${x(time)} ${y(value)}`).join("L")}`;
      const area = index === 0 && svg("path.area", { d: `${line}V${HEIGHT}H${x(stretch[0].time)}z` });
      return [area, svg(`path.line.series-${index}`, { d: line })];
    }),
  );
  const newest = series.map(({ points, label }, index) => {
    const value = points.at(-1)?.value ?? null;
    return h("span", h("strong", value === null ? "–" : format(value)), label && h(`small.key.series-${index}`, label));
  });
  const grid = svg("path.grid", { d: [0, top / 2, top].map((value) => `M0 ${y(value)}H${WIDTH}`).join("") });
  return h(
    "figure.card.chart",
    { "data-key": key },
    h("figcaption", h("h2", title), h("div.values", newest)),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" }, grid, curves),
    h("div.scale", h("span", `Last ${minutes} min`), h("span", `0 to ${format(top)}`)),
  );
}
