// Signing in: with a password where lbaasd is its own Keystone, and otherwise with a cloud's token.

import { unwrap } from "../api/client.js";
import { hasStatus, request } from "../api/http.js";
import { guessCloudRoles, rolesOf, setSession, TOKENS } from "../api/session.js";
import { Form } from "../forms/form.js";
import { FieldError } from "../forms/values.js";
import { h } from "../ui/dom.js";
import { poll } from "../ui/poll.js";
import { heading } from "../ui/widgets.js";

/** @type {Forms.Field[]} */
const PASSWORD_FIELDS = [
  { name: "user", label: "User", required: true, autocomplete: "username" },
  { name: "password", label: "Password", kind: "password", required: true, autocomplete: "current-password" },
  { name: "project", label: "Project", placeholder: "Your default project" },
];

/** @type {Forms.Field[]} */
const TOKEN_FIELDS = [
  {
    name: "token",
    label: "Token",
    kind: "password",
    required: true,
    hint: "Paste what “openstack token issue -f value -c id” prints.",
  },
];

/** @param {Forms.Values} values */
async function withPassword(values) {
  const domain = { id: "default" };
  const user = { name: values.text("user"), password: values.raw("password"), domain };
  const scope = values.text("project") ? { project: { name: values.text("project"), domain } } : undefined;
  const auth = { identity: { methods: ["password"], password: { user } }, scope };
  const reply = await request("POST", TOKENS, { body: { auth } }).catch((error) => {
    throw hasStatus(error, 401) ? new Error("The user, password or project is wrong.") : error;
  });
  /** @type {Api.Token} */
  const about = unwrap(reply.body);
  if (!about.project) throw new FieldError("project", "This user has no default project. Name one.");
  setSession({
    token: reply.headers.get("x-subject-token") ?? "",
    roles: rolesOf(about),
    identity: { user: about.user, project: about.project, expiresAt: about.expires_at },
  });
}

/** @param {Forms.Values} values */
async function withToken(values) {
  const token = values.text("token");
  const refusal = new FieldError("token", "The cloud does not accept this token.");
  // A header cannot hold other characters.
  if (!/^[!-~]+$/.test(token)) throw refusal;
  const roles = await guessCloudRoles(token).catch((error) => {
    throw hasStatus(error, 401) ? refusal : error;
  });
  setSession({ token, roles, identity: null });
}

async function isStandalone() {
  try {
    await request("GET", "/identity/v3");
    return true;
  } catch (error) {
    if (hasStatus(error, 404)) return false;
    throw error;
  }
}

/**
 * @param {AbortSignal} signal
 * @param {string} [reason]
 * @returns {Ui.View}
 */
export function signInView(signal, reason) {
  const logo = h("img", { src: "/dashboard/logo.svg", alt: "" });
  const element = h("section.card.sign-in", logo, heading("Sign in"), reason && h("p.muted", reason));
  const answered = new AbortController();
  poll(AbortSignal.any([signal, answered.signal]), 2000, isStandalone, (standalone) => {
    answered.abort();
    const footer = h("button.primary", "Sign in");
    const form = standalone
      ? new Form(PASSWORD_FIELDS, footer, withPassword)
      : new Form(TOKEN_FIELDS, footer, withToken);
    element.append(form.element);
    form.focus();
  });
  return { element };
}
