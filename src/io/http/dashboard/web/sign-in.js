// Signing in: with a password where lbaasd is its own Keystone, and otherwise with a cloud's token.

import { AGENTS, request, setSession } from "./api.js";
import { form } from "./dialog.js";
import { field, h, heading } from "./dom.js";
import { poll } from "./poll.js";

/** Whether the call succeeds. Only `refusal` means no: any other failure is thrown. */
const allows = (path, token, refusal) =>
  request("GET", path, undefined, token).then(() => true, (error) => (error.status === refusal ? false : Promise.reject(error)));

const isAdmin = (token) => allows(`${AGENTS}?limit=1`, token, 403);

const reworded = (words) => (error) => Promise.reject(error.status === 401 ? new Error(words) : error);

async function withPassword({ user, password, project }) {
  const domain = { id: "default" };
  const auth = { identity: { methods: ["password"], password: { user: { name: user, password, domain } } } };
  if (project) auth.scope = { project: { name: project, domain } };
  const response = await request("POST", "/identity/v3/auth/tokens", { auth })
    .catch(reworded("The user, password or project is wrong."));
  const [token, { token: about }] = [response.headers.get("x-subject-token"), await response.json()];
  if (!about.project) throw new Error("This user has no default project. Name one.");
  const mayWrite = about.roles.some((role) => ["member", "admin"].includes(role.name));
  setSession({ token, who: `${about.user.name} · ${about.project.name}`, mayWrite, isAdmin: await isAdmin(token) });
}

async function withToken({ token }) {
  token = token.trim();
  await request("GET", "loadbalancers?limit=1", undefined, token).catch(reworded("The cloud does not accept this token."));
  // Only the cloud knows the roles, so a reader learns of them when a change is refused.
  setSession({ token, who: "Cloud token", mayWrite: true, isAdmin: await isAdmin(token) });
}

const passwordForm = () => form("Sign in", withPassword, [
  field("User", h("input", { name: "user", required: true, autocomplete: "username", autocapitalize: "none" })),
  field("Password", h("input", { name: "password", type: "password", required: true, autocomplete: "current-password" })),
  field("Project", h("input", { name: "project", placeholder: "Your default project", autocapitalize: "none" })),
]);

const tokenForm = () => form("Sign in", withToken, [
  field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
    ["Paste what ", h("code", "openstack token issue -f value -c id"), " prints."]),
]);

export function signInView(signal, reason) {
  document.title = "Sign in · lbaasd";
  const logo = h("img", { src: "/dashboard/logo.svg", alt: "" });
  const view = h("section.card.sign-in", logo, heading("Sign in to lbaasd"), reason && h("p.muted", reason));
  poll(signal, 2000, async () => {
    if (view.querySelector("form")) return;
    view.append((await allows("/identity/v3", null, 404)) ? passwordForm() : tokenForm());
    view.querySelector("input").focus();
  });
  return view;
}
