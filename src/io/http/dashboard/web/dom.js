// Makes elements, and brings those on the page up to date. Strings only ever become text.

const SVG_TAGS = new Set(["svg", "path", "text"]);
const HANDLERS = ["onclick", "oninput", "onsubmit"];

const nodes = (children) => children.flat(Infinity).filter((child) => child || child === 0)
  .map((child) => (child instanceof Node ? child : new Text(child)));

/** `h("p.note", { id: "a" }, "text")`. The attributes may be left out, and a false child or attribute is skipped. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (HANDLERS.includes(key)) element[key] = value;
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

/** Changes only what differs, so focus, selection and scrolling survive a refresh. `data-key` names a list's items. */
export function update(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, nodes(children));
  // An item that changes its place loses the focus.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const handler of HANDLERS) old[handler] = fresh[handler];
  patchChildren(old, [...fresh.childNodes]);
  return old;
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));

export const table = (headings, rows) =>
  h("table", h("thead", h("tr", headings.map((text) => h("th", { scope: "col" }, text)))), h("tbody", rows));

export const heading = (text) => h("h1", { tabindex: -1 }, text);

let toastTimer;

export function toast(text) {
  const element = document.querySelector("#toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), 5000);
}
