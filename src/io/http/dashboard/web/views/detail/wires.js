// Draws a wire to each box from those in its `data-from`. The browser lays the boxes out, and this measures them.

import { h, svg, update } from "../../ui/dom.js";

/**
 * A curve from the right side of one box to the left side of another.
 * @param {DOMRect} from
 * @param {DOMRect} to
 * @param {DOMRect} canvas
 */
function curve(from, to, canvas) {
  const startX = from.right - canvas.left;
  const startY = from.top + from.height / 2 - canvas.top;
  const endX = to.left - canvas.left;
  const endY = to.top + to.height / 2 - canvas.top;
  const middleX = (startX + endX) / 2;
  return `M${startX} ${startY}C${middleX} ${startY} ${middleX} ${endY} ${endX} ${endY}`;
}

/** @param {HTMLElement} boxes */
function wiresBetween(boxes) {
  const canvas = boxes.getBoundingClientRect();
  const nodes = [...boxes.querySelectorAll("[data-from]")];
  const places = new Map(nodes.map((node) => [node.getAttribute("data-key"), node.getBoundingClientRect()]));
  const wires = [];
  for (const node of nodes) {
    for (const source of node.getAttribute("data-from")?.split(" ") ?? []) {
      const from = places.get(source);
      if (!from) continue;
      const path = curve(from, node.getBoundingClientRect(), canvas);
      wires.push(svg(`path.${node.getAttribute("data-tone")}`, { d: path }));
    }
  }
  return wires;
}

/** @param {AbortSignal} signal */
export function wiredDiagram(signal) {
  const wires = svg("svg.wires", { "aria-hidden": "true" });
  const boxes = h("div.boxes");
  const observer = new ResizeObserver(() => update(wires, wiresBetween(boxes)));
  observer.observe(boxes);
  signal.addEventListener("abort", () => observer.disconnect());
  const label = { "aria-label": "From the address to the members" };
  return {
    element: h("section.card.diagram", label, h("div.canvas", wires, boxes)),
    /** @param {Ui.Child} content */
    draw(content) {
      update(boxes, content);
      update(wires, wiresBetween(boxes));
    },
  };
}
