// A new load balancer: a listener, its pool, a check and members, in one request.

import { unwrap } from "../api/client.js";
import { messageOf } from "../api/http.js";
import { findLoadBalancers, listSubnets } from "../api/resources.js";
import { currentSession } from "../api/session.js";
import { inform } from "../forms/dialog.js";
import { propose } from "../forms/propose.js";
import { FieldError } from "../forms/values.js";
import { MATCH_ALL } from "../model/routes.js";
import { readsHttp } from "../model/tree.js";
import { h } from "../ui/dom.js";
import { nameOf, plural } from "../ui/format.js";
import { linkTo } from "../ui/location.js";
import { toast } from "../ui/widgets.js";
import { certificateFields, endsTls, newCertificates } from "./certificates.js";
import { NEW_CHECK } from "./check.js";
import { PROTOCOL_FIELD, portField } from "./listener.js";
import { topologyField } from "./load-balancer.js";
import { MEMBERS_FIELD, parseMembers } from "./member-lines.js";

const USUAL_PORTS = new Map([
  ["HTTP", 80],
  ["TERMINATED_HTTPS", 443],
  ["HTTPS", 443],
]);

export function noNetworkNote() {
  const project = currentSession()?.identity?.project.name;
  return [
    `The project ${project} has no network yet, and a load balancer needs an address on one. `,
    ["Ask an administrator to share a network, with ", h("code", "shared: true")],
    [" in a file for ", h("code", "lbaasd apply"), "."],
  ];
}

export async function createLoadBalancer() {
  // Inside a cloud, the subnets are not ours to list.
  let subnets = null;
  try {
    if (currentSession()?.identity) subnets = await listSubnets();
  } catch (error) {
    toast(messageOf(error));
    return;
  }
  // The button may have been pressed again while the subnets were on their way.
  if (document.querySelector("dialog")) return;
  if (subnets?.length === 0) {
    inform("This project has no network", h("p", noNetworkNote()));
    return;
  }
  const names = new Map(subnets?.map((subnet) => [subnet.id, nameOf(subnet)]));
  propose({
    title: "New load balancer",
    verb: "Create",
    fields: fields(subnets),
    plan: async (values) => ({ ...(await plan(values)), names }),
    done(reply) {
      location.hash = linkTo(unwrap(reply));
    },
  });
}

/**
 * @param {Api.Subnet[] | null} subnets
 * @returns {Forms.Field[]}
 */
function fields(subnets) {
  return [
    { name: "name", label: "Name", required: true, half: true },
    { name: "description", label: "Description", placeholder: "Optional", half: true },
    subnetField(subnets),
    { name: "vip_address", label: "Address", placeholder: "Any that is free", half: true },
    topologyField("SINGLE"),
    PROTOCOL_FIELD,
    { ...portField(null), required: false, placeholder: "80, or 443 for HTTPS" },
    ...certificateFields(null, endsTls),
    {
      name: "redirects",
      label: "Redirect HTTP on port 80 to HTTPS",
      kind: "checkbox",
      value: true,
      shownIf: endsTls,
    },
    MEMBERS_FIELD,
    {
      name: "url_path",
      label: "Path of the health check",
      placeholder: "/health",
      hint: "Without one, the check only connects.",
      shownIf: (values) => !["UDP", "SCTP"].includes(values.text("protocol")),
    },
  ];
}

/**
 * @param {Api.Subnet[] | null} subnets
 * @returns {Forms.Field}
 */
function subnetField(subnets) {
  const field = { name: "vip_subnet_id", label: "Subnet", required: true, half: true };
  if (!subnets) return { ...field, placeholder: "Its id", hint: "As “openstack subnet list” shows it." };
  const options = Object.fromEntries(subnets.map((subnet) => [subnet.id, `${nameOf(subnet)} (${subnet.cidr})`]));
  return { ...field, kind: "select", options };
}

/**
 * @param {Forms.Values} values
 * @returns {Promise<Forms.Change>}
 */
async function plan(values) {
  const name = values.text("name");
  const protocol = values.text("protocol");
  const poolProtocol = readsHttp(protocol) ? "HTTP" : protocol;
  const port = portOf(values);
  const members = parseMembers(values);
  const pool = {
    name: `${poolProtocol.toLowerCase()}-${port}`,
    protocol: poolProtocol,
    lb_algorithm: "ROUND_ROBIN",
    healthmonitor: check(poolProtocol, values.text("url_path")),
    members,
  };
  /** @type {Api.Settings[]} */
  const listeners = [{ protocol, protocol_port: port, ...newCertificates(values), default_pool: pool }];
  if (values.isChecked("redirects")) listeners.push(redirectingListener(port));
  else if (values.text("acme")) throw new FieldError("redirects", "ACME needs this listener, for its challenges.");
  const settings = values.given(["name", "description", "vip_subnet_id", "vip_address", "topology"]);
  await checkNameIsFree(name);
  return {
    method: "POST",
    path: "loadbalancers",
    body: { loadbalancer: { ...settings, listeners } },
    summary: `Creates ${name}, which serves port ${port} from a pool of ${plural(members.length, "member")}.`,
    effect: members.length === 0 ? "It serves nobody until you add a member." : "Nothing that is running changes.",
    toast: `Created ${name}.`,
  };
}

/** @param {Forms.Values} values */
function portOf(values) {
  const port = values.number("protocol_port") ?? USUAL_PORTS.get(values.text("protocol"));
  if (!port) throw new FieldError("protocol_port", "This is needed.");
  if (port === 80 && values.isChecked("redirects")) {
    throw new FieldError("protocol_port", "Port 80 is taken by the redirect to HTTPS.");
  }
  return port;
}

/** @param {number} httpsPort */
function redirectingListener(httpsPort) {
  const redirect = httpsPort === 443 ? { scheme: "https" } : { scheme: "https", port: httpsPort };
  return { protocol: "HTTP", protocol_port: 80, l7policies: [{ action: "REDIRECT", redirect, rules: [MATCH_ALL] }] };
}

/**
 * @param {string} protocol The pool's.
 * @param {string} path
 */
function check(protocol, path) {
  const { expected_codes, ...timing } = NEW_CHECK;
  if (protocol === "UDP") return { ...timing, type: "UDP-CONNECT" };
  if (protocol === "SCTP") return { ...timing, type: "SCTP" };
  if (!path) return { ...timing, type: "TCP" };
  return { ...timing, type: protocol === "HTTPS" ? "HTTPS" : "HTTP", url_path: path, expected_codes };
}

/**
 * The API allows two of one name, but the commands could not tell them apart. It may also be the user's own earlier
 * attempt, whose answer was lost.
 * @param {string} name
 */
async function checkNameIsFree(name) {
  const session = currentSession();
  const namesakes = await findLoadBalancers(name);
  // An administrator also sees those of other projects.
  const own = namesakes.filter((it) => !session?.isAdmin || it.project_id === session.identity?.project.id);
  if (own.length > 0) throw new FieldError("name", `This project already has a load balancer named “${name}”.`);
}
