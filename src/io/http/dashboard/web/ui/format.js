// Names, numbers and times, as people read them.

export const compareNaturally = new Intl.Collator(undefined, { numeric: true }).compare;

/** @param {Api.Named} resource */
export function nameOf(resource) {
  return resource.name.trim() || resource.id.slice(0, 8);
}

/**
 * @param {number} count
 * @param {string} noun One whose plural ends in "s".
 */
export function plural(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Three significant digits, in the largest unit that fits. Each unit is a thousand of the one before.
 * @param {number} value
 * @param {string[]} units
 */
function scaled(value, units) {
  let rest = Number(value.toPrecision(3));
  let unit = 0;
  while (rest >= 1000 && unit < units.length - 1) {
    rest /= 1000;
    unit += 1;
  }
  return `${Number(rest.toFixed(2))}${units[unit]}`;
}

/** @param {number} value */
export function formatCount(value) {
  return scaled(value, ["", "k", "M"]);
}

/** @param {number} value */
export function formatBytes(value) {
  return scaled(value, [" B", " kB", " MB", " GB"]);
}

/** @param {number} value */
export function formatMilliseconds(value) {
  return scaled(value, [" ms", " s"]);
}

/** @param {number} share From 0 to 1. */
export function formatShare(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${Number((share * 100).toFixed(1))}%`;
}

/**
 * The APIs give times in UTC, mostly without saying so.
 * @param {string} text
 */
export function parseTime(text) {
  return new Date(`${text.replace(" ", "T").replace(/Z$/, "")}Z`);
}

/**
 * The date is left out if it is today's.
 * @param {string} text
 */
export function formatTime(text) {
  const time = parseTime(text);
  const isToday = time.toDateString() === new Date().toDateString();
  return isToday ? time.toLocaleTimeString() : time.toLocaleString();
}

/**
 * Leaves out the phrases that do not apply.
 * @param {(string | false | null | undefined)[]} phrases
 */
export function joinPhrases(phrases) {
  return phrases.filter(Boolean).join(" · ");
}
