// The user's tokens for programs.

import { listCredentials } from "../api/resources.js";
import { createToken, revokeCredential } from "../changes/token.js";
import { h, update } from "../ui/dom.js";
import { nameOf, parseTime } from "../ui/format.js";
import { poll } from "../ui/poll.js";
import { actions, badge, empty, heading, table } from "../ui/widgets.js";

/** @param {Api.ApplicationCredential} credential */
function expiry({ expires_at: expiresAt }) {
  if (!expiresAt) return "Never";
  const time = parseTime(expiresAt);
  return time.getTime() < Date.now() ? badge({ tone: "idle", word: "Expired" }) : time.toLocaleString();
}

/** @param {Api.ApplicationCredential} credential */
function row(credential) {
  // Not an `action`, since a reader has tokens too.
  const attributes = { "aria-label": `Revoke ${credential.name}`, onclick: () => revokeCredential(credential) };
  const cells = [
    [h("strong", credential.name), h("small", credential.description)],
    nameOf({ id: credential.project_id, name: credential.project_name ?? "" }),
    credential.roles.map((role) => role.name).join(", ") || "None is left",
    expiry(credential),
    actions(h("button.small", attributes, "Revoke")),
  ];
  return { key: credential.id, cells };
}

/**
 * @param {AbortSignal} signal
 * @returns {Ui.View}
 */
export function tokensView(signal) {
  const card = h("section.card.rows", empty("Loading…"));
  poll(signal, 5000, listCredentials, (credentials) => {
    const headings = ["Name", "Project", "Roles", "Expires", ""];
    update(card, credentials.length > 0 ? table(headings, credentials.map(row)) : empty("You have no tokens yet."));
  });
  const create = h("button.primary", { id: "create", onclick: createToken }, "New token");
  const note = h("p.muted", "With a token, a program such as CI or Terraform acts for you without your password.");
  return { element: h("div.view", h("div.title", heading("Tokens"), create), note, card) };
}
