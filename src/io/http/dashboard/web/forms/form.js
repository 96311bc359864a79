// The one form: fields from their descriptions, and each error where it belongs.

import { messageOf } from "../api/http.js";
import { h } from "../ui/dom.js";
import { Control } from "./control.js";
import { FieldError, FormValues } from "./values.js";

export class Form {
  #controls;
  #refusal = h("p.refusal", { role: "alert" });
  #isBusy = false;

  /**
   * @param {Forms.Field[]} fields
   * @param {Ui.Child} footer What comes after the fields, with a button that submits.
   * @param {(values: FormValues) => Promise<void>} submit What it throws is shown.
   */
  constructor(fields, footer, submit) {
    this.#controls = fields.map((field) => new Control(field));
    const controlElements = this.#controls.map((control) => control.element);
    this.fieldsElement = h("div.fields", { hidden: fields.length === 0 }, controlElements);
    this.element = h("form", this.fieldsElement, this.#refusal, footer);
    this.element.addEventListener("input", () => this.#showRelevantFields());
    this.element.addEventListener("submit", (event) => {
      event.preventDefault();
      this.run(submit);
    });
    this.#showRelevantFields();
  }

  values() {
    const entries = this.#controls.map((it) => ({ field: it.field, text: it.text(), initial: it.initial }));
    return new FormValues(entries);
  }

  focus() {
    this.#controls[0]?.input.focus();
  }

  /**
   * Checks the fields and then does the work, unless other work is under way.
   * @param {(values: FormValues) => Promise<void>} work
   */
  async run(work) {
    if (this.#isBusy) return;
    const values = this.values();
    const errors = values.errors();
    this.showErrors(errors);
    if (errors.length > 0) return;
    this.#setBusy(true);
    try {
      await work(values);
    } catch (error) {
      this.showErrors([error]);
    } finally {
      this.#setBusy(false);
    }
  }

  /**
   * Replaces the errors that are shown, and takes the user to the first.
   * @param {unknown[]} errors
   */
  showErrors(errors) {
    this.#refusal.textContent = "";
    for (const control of this.#controls) control.showError("");
    for (const error of errors.toReversed()) {
      const control = this.#controls.find((it) => error instanceof FieldError && it.field.name === error.field);
      if (control && !control.element.hidden) {
        control.showError(messageOf(error));
        control.input.focus();
        control.error.scrollIntoView({ block: "nearest" });
      } else {
        this.#refusal.textContent = messageOf(error);
        this.#refusal.scrollIntoView({ block: "nearest" });
      }
    }
  }

  /**
   * Disabling the buttons would drop the focus.
   * @param {boolean} isBusy
   */
  #setBusy(isBusy) {
    this.#isBusy = isBusy;
    this.element.classList.toggle("waiting", isBusy);
  }

  #showRelevantFields() {
    const { entries } = this.values();
    for (const control of this.#controls) control.element.hidden = !entries.has(control.field.name);
  }
}
