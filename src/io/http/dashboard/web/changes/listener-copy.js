// A request for a new listener that is just like an existing one.

/**
 * What the API shows but does not take. Everything else is copied, also settings that the dashboard does not know.
 * A field that is missing here gets the copy refused, which is better than a setting that is lost in silence.
 */
const READ_ONLY = new Set([
  "id",
  "project_id",
  "tenant_id",
  "created_at",
  "updated_at",
  "provisioning_status",
  "operating_status",
  "status_reason",
  "serving_status",
  "serving_status_reason",
  "acme_status",
  "loadbalancers",
  "listener_id",
  "stats",
  "traffic",
]);

/**
 * @param {object} view
 * @returns {Api.Settings}
 */
function settingsOf(view) {
  const entries = Object.entries(view).filter(([name, value]) => !READ_ONLY.has(name) && value !== null);
  return Object.fromEntries(entries);
}

/** @param {Api.Listener} listener */
export function copyOfListener(listener) {
  const routes = listener.l7policies.map((route) => ({ ...settingsOf(route), rules: route.rules.map(settingsOf) }));
  return { ...settingsOf(listener), l7policies: routes };
}
