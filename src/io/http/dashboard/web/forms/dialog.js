// A modal dialog. The browser keeps the focus inside it, closes it on Escape, and gives the focus back.

import { h } from "../ui/dom.js";
import { button } from "../ui/widgets.js";

/**
 * @param {string} title
 * @param {...Ui.Child} content
 */
export function openDialog(title, ...content) {
  const dialog = document.createElement("dialog");
  dialog.ariaLabel = title;
  dialog.append(h("div.sheet", h("h2", title), content));
  const section = document.activeElement?.closest("section");
  dialog.addEventListener("close", () => {
    dialog.remove();
    // The button that opened it has gone, with whatever was deleted.
    if (document.activeElement === document.body) section?.querySelector("button")?.focus({ preventScroll: true });
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * One that only has something to say.
 * @param {string} title
 * @param {...Ui.Child} content
 */
export function inform(title, ...content) {
  const close = button("Close", () => dialog.close());
  const dialog = openDialog(title, content, h("div.buttons", close));
}
