// One word for a resource's three statuses.

/** @type {Record<Api.OperatingStatus, Ui.Health>} */
const OPERATING = {
  ONLINE: { tone: "good", word: "Online" },
  DEGRADED: { tone: "warn", word: "Degraded" },
  ERROR: { tone: "bad", word: "Error" },
  DRAINING: { tone: "drain", word: "Draining" },
  NO_MONITOR: { tone: "idle", word: "Not checked" },
  OFFLINE: { tone: "idle", word: "Offline" },
};

/** @type {Partial<Record<Api.ProvisioningStatus, Ui.Health>>} */
const PROVISIONING = {
  PENDING_CREATE: { tone: "busy", word: "Creating" },
  PENDING_UPDATE: { tone: "busy", word: "Updating" },
  PENDING_DELETE: { tone: "busy", word: "Deleting" },
  ERROR: { tone: "bad", word: "Not applied" },
};

/** @type {Partial<Record<Api.ServingStatus, Ui.Health>>} */
const SERVING = {
  NOT_SERVING: { tone: "bad", word: "Not serving" },
  PARTIAL: { tone: "warn", word: "Partly serving" },
  PENDING: { tone: "busy", word: "Checking" },
  UNKNOWN: { tone: "idle", word: "Unknown" },
};

/**
 * @param {Api.ServingResource} resource
 * @returns {Ui.Health}
 */
export function healthOf(resource) {
  const provisioning = PROVISIONING[resource.provisioning_status];
  if (provisioning) return provisioning;
  if (!resource.admin_state_up) return { tone: "idle", word: "Disabled" };
  const operating = OPERATING[resource.operating_status];
  const serving = SERVING[resource.serving_status];
  switch (resource.operating_status) {
    // These say nothing of clients, so `serving_status` comes first.
    case "ONLINE":
    case "NO_MONITOR":
      return serving ?? operating;
    case "DEGRADED":
      return serving && ["NOT_SERVING", "PARTIAL"].includes(resource.serving_status) ? serving : operating;
    case "OFFLINE":
      return serving && resource.serving_status === "PENDING" ? serving : operating;
    default:
      return operating;
  }
}

/**
 * @param {Api.Member} member
 * @returns {Ui.Health}
 */
export function memberHealth(member) {
  const health = healthOf(member);
  return health.tone === "drain" && member.stats.drained ? { tone: "drain", word: "Drained" } : health;
}

/**
 * Why it is not simply serving, if it is not.
 * @param {Api.ServingResource} resource
 */
export function reasonOf(resource) {
  if (!resource.admin_state_up) return "It is disabled, so it gets no clients. Edit it to enable it.";
  return resource.status_reason ?? resource.serving_status_reason;
}
