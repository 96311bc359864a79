// What has been entered in a form.

/** A value that cannot be used. The form shows the message at that field. */
export class FieldError extends Error {
  /**
   * @param {string} field
   * @param {string} message
   */
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/**
 * The subject of a sentence about one line.
 * @param {Forms.Line} line
 */
export function quoteLine(line) {
  return `Line ${line.number}, “${line.text}”,`;
}

/**
 * @typedef {object} Entry
 * @property {Forms.Field} field
 * @property {string} text For a checkbox, "on" or nothing.
 * @property {string} initial The text that the form opened with.
 */

export class FormValues {
  /** @param {Entry[]} entries */
  constructor(entries) {
    /** Those of the fields that are shown. */
    this.entries = new Map(entries.map((entry) => [entry.field.name, entry]));
    for (const { field } of entries) {
      if (field.shownIf && !field.shownIf(this)) this.entries.delete(field.name);
    }
  }

  /**
   * Exactly as it was typed.
   * @param {string} name
   */
  raw(name) {
    return this.entries.get(name)?.text ?? "";
  }

  /** @param {string} name */
  text(name) {
    return this.raw(name).trim();
  }

  /** @param {string} name */
  number(name) {
    return this.text(name) ? Number(this.text(name)) : null;
  }

  /** @param {string} name */
  isChecked(name) {
    return this.raw(name) === "on";
  }

  /**
   * @param {string} name
   * @returns {Forms.Line[]} Those that are not blank.
   */
  lines(name) {
    const lines = this.raw(name).split("\n");
    return lines.map((text, index) => ({ number: index + 1, text: text.trim() })).filter((line) => line.text);
  }

  /**
   * Whether any of these differs from what the form opened with.
   * @param {...string} names
   */
  isChanged(...names) {
    return names.some((name) => this.entries.get(name)?.text !== this.entries.get(name)?.initial);
  }

  /** @param {string} name */
  isSwitchedOff(name) {
    return this.isChanged(name) && !this.isChecked(name);
  }

  /**
   * For a request that creates something: those of these fields that have a value.
   * @param {string[]} names
   * @returns {Api.Settings}
   */
  given(names) {
    const present = names.filter((name) => this.text(name) || this.entries.get(name)?.field.kind === "checkbox");
    return Object.fromEntries(present.map((name) => [name, this.setting(name)]));
  }

  /**
   * For a request that changes something: only what the user has changed, so that the rest stays exactly as it is.
   * @param {string[]} names
   * @returns {Api.Settings}
   */
  changed(names) {
    const differing = names.filter((name) => this.isChanged(name));
    return Object.fromEntries(differing.map((name) => [name, this.setting(name)]));
  }

  /**
   * As the API takes it, where `null` resets a setting.
   * @param {string} name
   */
  setting(name) {
    switch (this.entries.get(name)?.field.kind) {
      case "checkbox":
        return this.isChecked(name);
      case "number":
        return this.number(name);
      case "lines":
        return this.lines(name).map((line) => line.text);
      case "select":
        return this.text(name) || null;
      default:
        return this.text(name);
    }
  }

  /** What is wrong with the fields, as far as their descriptions can tell. */
  errors() {
    const errors = [];
    for (const { field, text } of this.entries.values()) {
      const problem = problemWith(field, text);
      if (problem) errors.push(new FieldError(field.name, problem));
    }
    return errors;
  }
}

/**
 * @param {Forms.Field} field
 * @param {string} typed
 */
function problemWith(field, typed) {
  const text = field.kind === "password" ? typed : typed.trim();
  if (!text) {
    if (!field.required) return null;
    return typed ? "This is needed, and cannot be only spaces." : "This is needed.";
  }
  if (!field.range) return null;
  const [least, most] = field.range;
  if (/^\d+$/.test(text) && Number(text) >= least && Number(text) <= most) return null;
  return `“${text}” is not a whole number from ${least} to ${most}.`;
}
