// A simple load balancer: one listener, its pool, a monitor and members, in one request.

import { all, call } from "./api.js";
import { ask, number } from "./dialog.js";
import { field, h } from "./dom.js";
import { nameOf } from "./health.js";

function member(text, defaultPort) {
  const [, address = text, port = defaultPort] = text.match(/^\[(.+)\](?::(\d+))?$/) ?? text.match(/^([^:]+):(\d+)$/) ?? [];
  return { address, protocol_port: Number(port) };
}

function monitor(protocol, path) {
  const timing = { delay: 3, timeout: 2, max_retries: 2, max_retries_down: 2 };
  if (!path) return { ...timing, type: protocol === "UDP" ? "UDP-CONNECT" : "TCP" };
  return { ...timing, type: protocol === "HTTPS" ? "HTTPS" : "HTTP", url_path: path, expected_codes: "200-204" };
}

function tree({ name, subnet, protocol, port, members, path }) {
  const default_pool = {
    name: `${protocol.toLowerCase()}-${port}`,
    protocol,
    lb_algorithm: "ROUND_ROBIN",
    healthmonitor: monitor(protocol, path.trim()),
    members: members.split(/[\s,]+/).filter(Boolean).map((text) => member(text, port)),
  };
  return { name, vip_subnet_id: subnet.trim(), listeners: [{ protocol, protocol_port: Number(port), default_pool }] };
}

export async function createLoadBalancer() {
  // Inside a cloud, the subnets are not ours to list.
  const subnets = await all("/network/v2.0/subnets", { fields: "id,name,cidr" }).catch(() => []);
  if (document.querySelector("dialog")) return;
  const subnet = subnets.length
    ? h("select", { name: "subnet" }, subnets.map((it) => h("option", { value: it.id }, `${nameOf(it)} (${it.cidr})`)))
    : h("input", { name: "subnet", required: true, placeholder: "The subnet's id" });
  const protocols = ["HTTP", "HTTPS", "TCP", "UDP"].map((protocol) => h("option", protocol));
  ask({
    title: "New load balancer",
    verb: "Create",
    fields: [
      field("Name", h("input", { name: "name", required: true, maxlength: 255, autocomplete: "off" })),
      field("Subnet of the VIP", subnet),
      h("div.pair", field("Protocol", h("select", { name: "protocol" }, protocols)), field("Port", number("port", 80, 1, 65535))),
      field("Members", h("textarea", { name: "members", rows: 3, placeholder: "192.0.2.10:8080\n192.0.2.11:8080" }),
        "An address and port on each line. You can add more later."),
      field("Health check path", h("input", { name: "path", placeholder: "/health" }), "Without one, the check only connects."),
    ],
    submit: (values) => call("POST", "loadbalancers", { loadbalancer: tree(values) }),
    then: ({ loadbalancer }) => (location.hash = `#/loadbalancers/${loadbalancer.id}`),
  });
}
