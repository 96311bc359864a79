// What is being looked at is in the URL, as in `#/?search=shop&page=2`, so Back, reload and links keep it.

/** @typedef {Record<string, string | number | null>} ParameterChanges An empty value removes a parameter. */

function currentUrl() {
  return new URL(location.hash.replace(/^#?[/\\]*/, "/"), location.origin);
}

export function currentPath() {
  return currentUrl().pathname;
}

/** @param {string} name */
export function parameter(name) {
  return currentUrl().searchParams.get(name) ?? "";
}

/**
 * A link to this page, with some of its parameters changed.
 * @param {ParameterChanges} changes
 */
export function linkWith(changes) {
  const url = currentUrl();
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, String(value));
    else url.searchParams.delete(name);
  }
  return `#${url.pathname}${url.search}`;
}

/**
 * Takes a step that Back undoes.
 * @param {ParameterChanges} changes
 */
export function goTo(changes) {
  location.hash = linkWith(changes);
}

/**
 * For each key that is typed, which Back should not undo one by one. The caller redraws.
 * @param {ParameterChanges} changes
 */
export function replaceParameters(changes) {
  history.replaceState(history.state, "", linkWith(changes));
}

/** @param {{ id: string }} loadBalancer */
export function linkTo(loadBalancer) {
  return `#/loadbalancers/${loadBalancer.id}`;
}

/** @param {Record<string, string>} filters */
export function linkToList(filters) {
  return `#/?${new URLSearchParams(filters)}`;
}
