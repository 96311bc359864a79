// Draws a wire to each box from those in its `data-from`. The browser lays the boxes out; this only measures them.

import { h, update } from "./dom.js";

export function wired(signal) {
  const [wires, boxes] = [h("svg.wires", { "aria-hidden": "true" }), h("div.boxes")];

  function connect() {
    const origin = boxes.getBoundingClientRect();
    const nodes = [...boxes.querySelectorAll("[data-from]")];
    const places = new Map(nodes.map((node) => [node.dataset.key, node.getBoundingClientRect()]));
    const middle = (place) => place.top + place.height / 2 - origin.top;
    function wire(from, to, tone) {
      const [x1, y1, x2, y2] = [from.right - origin.left, middle(from), to.left - origin.left, middle(to)];
      return h(`path.${tone}`, { d: `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}` });
    }
    update(wires, nodes.map(({ dataset: { key, from, tone } }) =>
      from.split(" ").filter((id) => places.has(id)).map((id) => wire(places.get(id), places.get(key), tone))));
  }

  const observer = new ResizeObserver(connect);
  observer.observe(boxes);
  signal.addEventListener("abort", () => observer.disconnect());
  return {
    element: h("section.card.topology", { "aria-label": "From the VIP to the members" }, h("div.canvas", wires, boxes)),
    draw(content) {
      update(boxes, content);
      connect();
    },
  };
}
