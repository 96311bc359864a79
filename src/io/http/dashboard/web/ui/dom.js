// Makes elements, and brings those on the page up to date. Strings only ever become text.

/**
 * `h("p.note", { id: "a" }, "text")`. The attributes may be left out, and a false child or attribute is skipped.
 * @param {string} name A tag, and its classes.
 * @param {...(Ui.Attributes | Ui.Child)} content
 */
export function h(name, ...content) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElement(tag), classes, content);
}

/**
 * The same for the elements of a drawing.
 * @param {string} name
 * @param {...(Ui.Attributes | Ui.Child)} content
 */
export function svg(name, ...content) {
  const [tag, ...classes] = name.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

/**
 * An element that is known to be on the page.
 * @param {string} selector
 */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`The page has no ${selector}.`);
  return element;
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {string[]} classes
 * @param {(Ui.Attributes | Ui.Child)[]} content
 */
function fill(element, classes, content) {
  if (classes.length > 0) element.classList.add(...classes);
  for (const item of content) {
    if (isAttributes(item)) setAttributes(element, item);
    else element.append(...toNodes(item));
  }
  return element;
}

/**
 * @param {Ui.Attributes | Ui.Child} item
 * @returns {item is Ui.Attributes}
 */
function isAttributes(item) {
  return typeof item === "object" && item !== null && !Array.isArray(item) && !(item instanceof Node);
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {Ui.Attributes} attributes
 */
export function setAttributes(element, { onclick, ...attributes }) {
  if (onclick) element.onclick = onclick;
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : String(value));
  }
}

/**
 * @param {Ui.Child} child
 * @returns {Node[]}
 */
function toNodes(child) {
  if (Array.isArray(child)) return child.flatMap(toNodes);
  if (child instanceof Node) return [child];
  if (child || child === 0) return [new Text(String(child))];
  return [];
}

/**
 * Changes only what differs, so focus, selection and scrolling survive a refresh. `data-key` names a list's items.
 * @param {Element} parent
 * @param {...Ui.Child} children
 */
export function update(parent, ...children) {
  const focused = document.activeElement;
  const section = focused?.closest("section");
  patchChildren(parent, toNodes(children));
  if (!(focused instanceof HTMLElement) || focused === document.activeElement) return;
  // An item that changes its place loses the focus. If it has gone, the keyboard stays nearby.
  const next = focused.isConnected ? focused : section?.querySelector("button");
  next?.focus({ preventScroll: true });
}

/** @param {Node} node */
function identity(node) {
  const key = node instanceof Element ? node.getAttribute("data-key") : null;
  return `${node.nodeName} ${key}`;
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function patchChildren(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const kept = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    if (old) patch(old, node);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of kept) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
  patchChildren(old, [...fresh.childNodes]);
}
