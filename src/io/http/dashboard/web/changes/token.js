// Making and revoking tokens for programs, which are Keystone's application credentials.

import { unwrap } from "../api/client.js";
import { credentialsPath, listCredentials } from "../api/resources.js";
import { currentSession } from "../api/session.js";
import { inform } from "../forms/dialog.js";
import { propose } from "../forms/propose.js";
import { FieldError } from "../forms/values.js";
import { h } from "../ui/dom.js";
import { button, callout } from "../ui/widgets.js";

const DAY_MS = 86_400_000;

/** Each implies those after it. */
const STANDARD_ROLES = new Map([
  ["admin", "admin: changes anything, in every project"],
  ["member", "member: changes this project's load balancers"],
  ["reader", "reader: only looks"],
]);

/** The user's own roles, and those that they imply. */
function rolesToPassOn() {
  const own = currentSession()?.roles ?? [];
  const standard = [...STANDARD_ROLES.keys()];
  const highest = standard.findIndex((role) => own.includes(role));
  return [...new Set([...(highest < 0 ? [] : standard.slice(highest)), ...own])];
}

/**
 * @param {string[]} roles
 * @returns {Forms.Field[]}
 */
function roleFields(roles) {
  const usual = roles.includes("member") ? "member" : roles[0];
  return roles.map((role) => ({
    name: `role ${role}`,
    label: `Role ${STANDARD_ROLES.get(role) ?? role}`,
    kind: "checkbox",
    value: role === usual,
  }));
}

export function createToken() {
  const roles = rolesToPassOn();
  const project = currentSession()?.identity?.project.name;
  propose({
    title: "New token",
    verb: "Create",
    fields: [
      { name: "name", label: "Name", required: true, placeholder: "ci", half: true },
      {
        name: "expires_at",
        label: "Days until it expires",
        kind: "number",
        range: [1, 3650],
        value: 90,
        placeholder: "Never",
        half: true,
      },
      { name: "description", label: "Description", placeholder: "Optional" },
      ...roleFields(roles),
    ],
    async plan(values) {
      if ((await listCredentials()).some((other) => other.name === values.text("name"))) {
        throw new FieldError("name", `You already have a token named “${values.text("name")}”.`);
      }
      const chosen = roles.filter((role) => values.isChecked(`role ${role}`));
      // With none, Keystone would give it all of the user's.
      if (chosen.length === 0) throw new FieldError(`role ${roles.at(-1)}`, "Choose at least one role.");
      const days = values.number("expires_at");
      const credential = {
        ...values.given(["name", "description"]),
        roles: chosen.map((name) => ({ name })),
        expires_at: days === null ? null : new Date(Date.now() + days * DAY_MS).toISOString(),
      };
      return {
        method: "POST",
        path: credentialsPath(),
        body: { application_credential: credential },
        summary: `Creates a token with which a program acts for you in the project ${project}.`,
        toast: `Created the token ${values.text("name")}.`,
      };
    },
    done: (reply) => showSecret(unwrap(reply)),
  });
}

/** @param {Api.ApplicationCredential & { secret: string }} credential */
function showSecret(credential) {
  const lines = [
    "export OS_AUTH_TYPE=v3applicationcredential",
    `export OS_AUTH_URL=${location.origin}/identity/v3`,
    `export OS_APPLICATION_CREDENTIAL_ID=${credential.id}`,
    `export OS_APPLICATION_CREDENTIAL_SECRET=${credential.secret}`,
  ].join("\n");
  const text = h("pre.secret", { tabindex: 0 }, lines);
  const status = h("span.muted", { role: "status" });
  async function copy() {
    getSelection()?.selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(lines);
      status.textContent = "Copied.";
    } catch {
      // Browsers give a page the clipboard only over HTTPS.
      status.textContent = "The lines are selected. Copy them with the keyboard.";
    }
  }
  inform(
    `The token ${credential.name}`,
    callout("warn", "Copy these lines now. The secret is not shown again."),
    text,
    h("div.actions", button("Copy", copy), status),
  );
}

/** @param {Api.ApplicationCredential} credential */
export function revokeCredential(credential) {
  propose({
    title: `Revoke the token ${credential.name}?`,
    verb: "Revoke",
    plan: () => ({
      method: "DELETE",
      path: `${credentialsPath()}/${credential.id}`,
      summary: "Revokes the token. Load balancers that were made with it keep serving.",
      warnings: ["Every program that uses it is locked out at once. This cannot be undone."],
      toast: `Revoked the token ${credential.name}.`,
    }),
  });
}
