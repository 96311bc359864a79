// Forms that show why they were refused, and dialogs to hold them.

import { h } from "./dom.js";

export function form(verb, submit, fields, cancel) {
  const refusal = h("p.refusal", { role: "alert" });
  // Not `disabled`, which would drop the focus.
  const button = h("button.primary", verb);
  async function onsubmit(event) {
    event.preventDefault();
    if (button.ariaDisabled) return;
    [button.ariaDisabled, refusal.textContent] = ["true", ""];
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
    } catch (error) {
      refusal.textContent = error.message;
    }
    button.ariaDisabled = null;
  }
  const buttons = h("div.buttons", cancel && h("button", { type: "button", onclick: cancel }, "Cancel"), button);
  return h("form", { onsubmit }, fields, refusal, buttons);
}

/** The browser keeps the focus inside it, closes it on Escape, and gives the focus back. */
export function ask({ title, verb, fields, submit, then }) {
  const close = () => dialog.close();
  async function finish(values) {
    const result = await submit(values);
    close();
    then(result);
  }
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), form(verb, finish, fields, close));
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

export const number = (name, value, min, max) => h("input", { name, value, min, max, type: "number", required: true });
