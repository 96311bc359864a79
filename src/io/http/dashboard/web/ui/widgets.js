// The small parts that several views use.

import { mayWrite } from "../api/session.js";
import { find, h, svg } from "./dom.js";
import { formatCount, formatMilliseconds, formatShare } from "./format.js";

const RING = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 0 0 0-13z";

/** @type {Record<Ui.Tone, string>} */
const SHAPES = {
  good: `${RING}M5.2 8.2l2 2l3.6-4`,
  warn: "M8 1.8l6.7 12H1.3zM8 6.5v3M8 11.7v.1",
  bad: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  busy: `${RING}M8 4.5V8l2.4 1.5`,
  drain: `${RING}M6.4 5.7v4.6M9.6 5.7v4.6`,
  idle: `${RING}M5.2 8h5.6`,
};

/** @param {Ui.Tone} tone */
export function icon(tone) {
  return svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: SHAPES[tone] }));
}

/**
 * A colour, a shape and a word, so that none of them is needed alone.
 * @param {Ui.Health} health
 */
export function badge({ tone, word }) {
  return h(`span.badge.${tone}`, icon(tone), word);
}

/**
 * @param {Ui.Tone} tone
 * @param {...Ui.Child} content
 */
export function callout(tone, ...content) {
  return h(`div.callout.${tone}`, icon(tone), h("div", content));
}

/**
 * @param {string} label
 * @param {() => void} onclick
 */
export function button(label, onclick) {
  return h("button", { type: "button", onclick }, label);
}

/**
 * A button that starts a change, which a reader does not get.
 * @param {string} verb
 * @param {string} subject Tells a screen reader which of many such buttons this is.
 * @param {() => void} onclick
 */
export function action(verb, subject, onclick) {
  return mayWrite() && h("button.small", { type: "button", "aria-label": `${verb} ${subject}`, onclick }, verb);
}

/** @param {...Ui.Child} buttons */
export function actions(...buttons) {
  return h("div.actions", buttons);
}

/** @param {string} text */
export function heading(text) {
  document.title = `${text} · lbaasd`;
  return h("h1", { tabindex: -1 }, text);
}

/** @param {...Ui.Child} content */
export function empty(...content) {
  return h("p.empty", content);
}

/**
 * On a narrow screen each row becomes a block, and each cell shows its own heading.
 * @param {string[]} headings An empty one is for buttons.
 * @param {{ key: string, cells: Ui.Child[] }[]} rows
 */
export function table(headings, rows) {
  const headingCells = headings.map((text) => h("th", { scope: "col" }, text));
  const bodyRows = rows.map(({ key, cells }) => {
    const labelled = cells.map((cell, column) => h("td", { "data-label": headings[column] }, cell));
    return h("tr", { "data-key": key }, labelled);
  });
  return h("table", h("thead", h("tr", headingCells)), h("tbody", bodyRows));
}

/**
 * Leaves out the entries that have no value.
 * @param {[string, Ui.Child][]} entries
 */
export function facts(entries) {
  const present = entries.filter(([, value]) => value);
  const items = present.map(([term, value]) => h("div", { "data-key": term }, h("dt", term), h("dd", value)));
  return h("dl.facts", items);
}

/**
 * @param {number} used
 * @param {number} most
 */
export function meter(used, most) {
  return h("progress", { value: used, max: Math.max(most, 1), "aria-hidden": "true" });
}

/** @param {Api.Traffic | null} traffic */
export function trafficSummary(traffic) {
  if (!traffic?.requests_per_second) return h("span.muted", "Idle");
  const { requests_per_second: rate, error_share: errorShare, mean_latency_ms: latency } = traffic;
  return h(
    "span.traffic",
    h("span", `${formatCount(rate)}/s`),
    latency !== null && h("span.muted", formatMilliseconds(latency)),
    errorShare ? h("span.errors", `${formatShare(errorShare)} 5xx`) : null,
  );
}

let toastTimer = 0;

/** @param {string} text */
export function toast(text) {
  const element = find("#toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 5000);
}
