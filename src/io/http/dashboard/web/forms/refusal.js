// Puts the API's refusal in the user's words. The API names a place in the request, such as
// `listeners[0].default_pool.members[1].address`, where the user knows only fields and lines.

import { FieldError, quoteLine } from "./values.js";

const QUOTED_PATH = /'([a-z][\w.[\]]*)'/g;
const ID = /[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/g;

/**
 * @param {string} refusal
 * @param {Forms.Change} change
 * @param {Forms.Values} values
 * @returns {Error} A `FieldError`, if the refusal is about one of the form's fields.
 */
export function explainRefusal(refusal, change, values) {
  if (refusal.includes("'Idempotency-Key'")) {
    return new Error(
      "The attempt that got no answer did succeed, so nothing more was made. Cancel, and edit that one.",
    );
  }
  /** @type {string | undefined} */
  let blamed;
  const reworded = tidy(refusal).replace(QUOTED_PATH, (quoted, path) => {
    const source = findSource(path, change, values);
    if (!source) return wasTyped(path, values) ? quoted : lastWords(path);
    blamed ??= source.field.name;
    return source.line ? quoteLine(source.line) : `“${source.field.label}”`;
  });
  const named = reworded.replace(ID, (id) => change.names?.get(id) ?? id);
  const message = named.charAt(0).toUpperCase() + named.slice(1);
  if (/^The address \S+ is already in use/.test(message)) blamed = "vip_address";
  return blamed ? new FieldError(blamed, message) : new Error(message);
}

/**
 * Drops the words that say nothing at a field. The API tells the last steps of some paths in words, which go into the
 * path instead.
 * @param {string} refusal
 */
function tidy(refusal) {
  return refusal
    .replace(/^(Invalid input|Policy does not allow this request to be performed): /, "")
    .replace(/' has an item, at (\d+), that/, "[$1]'")
    .replace(/' has a '(\w+)' that/, ".$1'");
}

/**
 * The field that a place in the request comes from, and the line if that field is a list.
 * @param {string} path
 * @param {Forms.Change} change
 * @param {Forms.Values} values
 * @returns {{ field: Forms.Field, line?: Forms.Line } | undefined}
 */
function findSource(path, change, values) {
  // From the whole path to its ever shorter beginnings, since the innermost field says the most.
  const steps = path.split(".");
  for (let end = steps.length; end > 0; end--) {
    for (let start = 0; start < end; start++) {
      const part = steps.slice(start, end).join(".");
      const field = values.entries.get(change.origins?.[part] ?? part)?.field;
      if (field) return { field };
      const item = part.match(/^(.+)\[(\d+)\]$/);
      const list = item && values.entries.get(item[1])?.field;
      if (item && list) return { field: list, line: values.lines(list.name)[Number(item[2])] };
    }
  }
  return undefined;
}

/**
 * A refusal may also quote the user's own text.
 * @param {string} text
 * @param {Forms.Values} values
 */
function wasTyped(text, values) {
  return [...values.entries.values()].some((entry) => entry.text.includes(text));
}

/**
 * For a setting that the form does not have.
 * @param {string} path
 */
function lastWords(path) {
  const name = path.slice(path.lastIndexOf(".") + 1).replace(/\[\d+\]/, "");
  return `“${name.replaceAll("_", " ")}”`;
}
