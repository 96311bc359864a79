// What a change will do, for the user to agree to.

import { h } from "../ui/dom.js";
import { formatTime } from "../ui/format.js";
import { callout } from "../ui/widgets.js";

/**
 * @param {Forms.Change} change
 * @param {Api.DryRun} dryRun
 * @param {Forms.Values} values
 * @param {boolean} isEdit
 */
export function preview(change, dryRun, values, isEdit) {
  const warnings = [...(change.warnings ?? []), ...certificateWarnings(dryRun)];
  const diff = dryRun.changes.map((it) => it.diff).join("");
  return [
    h("p", change.summary),
    settingsList(values, isEdit),
    warnings.map((warning) => callout("bad", warning)),
    h("p.effect", change.effect ?? reloadEffect(dryRun)),
    diff && h("details", h("summary", "Changes to the configuration"), diffText(diff)),
  ];
}

/** @param {Api.DryRun} dryRun */
function reloadEffect(dryRun) {
  if (dryRun.changes.length === 0) return "";
  const reloads = dryRun.changes.some((it) => it.reload);
  return reloads ? "haproxy reloads. Open connections finish on the old process." : "haproxy does not reload.";
}

/** @param {Api.DryRun} dryRun */
function certificateWarnings(dryRun) {
  return (dryRun.invalid_certificates ?? []).map(
    (it) =>
      `Clients will refuse a certificate on port ${it.protocol_port}. ` +
      `It is valid only from ${formatTime(it.not_before)} to ${formatTime(it.not_after)}.`,
  );
}

/**
 * @param {Forms.Values} values
 * @param {boolean} isEdit
 */
function settingsList(values, isEdit) {
  const rows = [];
  for (const { field, text, initial } of values.entries.values()) {
    const isListed = isEdit ? text !== initial : text.trim() || initial;
    if (!isListed) continue;
    const before = isEdit && field.kind !== "pem" && [h("span.muted", inWords(field, initial)), " → "];
    rows.push([h("dt", field.label), h("dd", before, inWords(field, text))]);
  }
  return rows.length > 0 && h("dl.settings", rows);
}

/**
 * @param {Forms.Field} field
 * @param {string} text
 */
function inWords(field, text) {
  switch (field.kind) {
    case "checkbox":
      return text ? "yes" : "no";
    case "select":
      return field.options?.[text];
    case "pem":
      // It holds a private key.
      return "new";
    case "lines":
      return text.trim().replace(/\s*\n\s*/g, ", ") || "none";
    default:
      return text.trim() || "none";
  }
}

/** @param {string} diff */
function diffText(diff) {
  const lines = diff.trimEnd().split("\n");
  const marked = lines.map((line) => {
    if (/^(\+\+\+|---|@@)/.test(line)) return h("span.muted", line);
    if (line.startsWith("+")) return h("ins", line);
    if (line.startsWith("-")) return h("del", line);
    return h("span", line || " ");
  });
  return h("pre.diff", { tabindex: 0 }, marked);
}
