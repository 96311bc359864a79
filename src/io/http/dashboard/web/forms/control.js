// One field of a form on the screen: its label, its input, its hint and its error.

import { h, setAttributes } from "../ui/dom.js";

export class Control {
  /** @param {Forms.Field} field */
  constructor(field) {
    const id = `field-${field.name}`;
    this.field = field;
    this.input = createInput(field);
    setAttributes(this.input, {
      id,
      name: field.name,
      placeholder: field.placeholder,
      autocomplete: field.autocomplete ?? "off",
      autocapitalize: "none",
      spellcheck: "false",
      "aria-required": field.required && "true",
      "aria-describedby": `${id}-error ${id}-hint`,
    });
    /** Read back from the input, which may have tidied it. That must not count as a change. */
    this.initial = this.text();
    this.error = h("p.error", { id: `${id}-error`, role: "alert" });
    this.element = h(
      `div.field.${field.kind ?? "text"}.${field.half ? "half" : "whole"}`,
      { "data-field": field.name },
      h("label", { for: id }, field.label),
      this.input,
      field.kind === "pem" && this.fileChooser(),
      this.error,
      h("small", { id: `${id}-hint` }, field.hint),
    );
    this.input.addEventListener("input", () => this.showError(""));
  }

  text() {
    if (this.input instanceof HTMLInputElement && this.input.type === "checkbox") return this.input.checked ? "on" : "";
    return this.input.value;
  }

  /** @param {string} message An empty one clears the error. */
  showError(message) {
    this.error.textContent = message;
    this.input.ariaInvalid = message ? "true" : null;
  }

  /** Adds to the text, since a certificate and its key often come as two files. */
  fileChooser() {
    const chooser = document.createElement("input");
    setAttributes(chooser, { type: "file", multiple: true, "aria-label": `Files for ${this.field.label}` });
    chooser.addEventListener("change", async () => {
      const files = [...(chooser.files ?? [])];
      const texts = await Promise.all(files.map((file) => file.text()));
      chooser.value = "";
      const other = files.find((_, index) => !texts[index].includes("-----BEGIN "));
      if (other) {
        this.showError(`“${other.name}” is not in PEM, the text form that starts with “-----BEGIN”.`);
        return;
      }
      this.input.value = [this.input.value, ...texts].join("\n").trim();
      this.input.dispatchEvent(new Event("input", { bubbles: true }));
    });
    return chooser;
  }
}

/** @param {Forms.Field} field */
function createInput({ kind = "text", value, options = {} }) {
  const text = Array.isArray(value) ? value.join("\n") : String(value ?? "");
  if (kind === "select") {
    const select = document.createElement("select");
    for (const [choice, label] of Object.entries(options))
      select.add(new Option(label, choice, false, choice === text));
    return select;
  }
  if (kind === "textarea" || kind === "lines" || kind === "pem") {
    const area = document.createElement("textarea");
    area.rows = 3;
    area.value = text;
    return area;
  }
  const input = document.createElement("input");
  if (kind === "checkbox") {
    input.type = "checkbox";
    input.checked = value === true;
    return input;
  }
  // An input of the type "number" would not tell what was typed, if that is no number.
  input.type = kind === "password" ? "password" : "text";
  if (kind === "number") input.inputMode = "numeric";
  input.value = text;
  return input;
}
