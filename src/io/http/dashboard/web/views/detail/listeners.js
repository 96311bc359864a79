// The tab of listeners, each with its certificates and its routes.

import { mayWrite } from "../../api/session.js";
import { editCertificates, isRemovable, removeCertificate } from "../../changes/certificates.js";
import { addListener, deleteListener, editListener } from "../../changes/listener.js";
import { addRoute, deleteRoute, editRoute, moveRoute } from "../../changes/route.js";
import { healthOf, reasonOf } from "../../model/health.js";
import { describeMatch, describeTarget, extrasOf } from "../../model/routes.js";
import {
  certificateLabel,
  certificatesOf,
  FORWARDINGS,
  forwardingOf,
  listenerLabel,
  poolName,
  readsHttp,
  sortedListeners,
} from "../../model/tree.js";
import { h, update } from "../../ui/dom.js";
import { joinPhrases } from "../../ui/format.js";
import { action, actions, badge, empty, facts, table, trafficSummary } from "../../ui/widgets.js";

/** @type {Record<NonNullable<Api.Listener["acme_status"]>["state"], Ui.Health>} */
const ORDER_STATES = {
  PENDING: { tone: "busy", word: "Ordering" },
  DONE: { tone: "good", word: "Issued" },
  FAILED: { tone: "bad", word: "Failed" },
};

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 */
function certificates(tree, listener) {
  const items = certificatesOf(listener).map((reference) => {
    const label = certificateLabel(reference);
    const remove = action("Remove", `the certificate ${label}`, () => removeCertificate(tree, listener, reference));
    const isDefault = reference === listener.default_tls_container_ref;
    const note = isDefault && h("span.muted", "default");
    return h("li", h("span.mono", { title: reference }, label), note, isRemovable(listener, reference) && remove);
  });
  const order = listener.acme_status;
  if (listener.acme) {
    const hosts = h("span", `${listener.acme.join(", ")}, by ACME`);
    items.push(h("li", hosts, order && badge(ORDER_STATES[order.state]), h("small", order?.reason)));
  }
  const change = action("Change certificates", `of ${listenerLabel(listener)}`, () => editCertificates(tree, listener));
  return [h("div.part-title", h("h3", "Certificates"), actions(change)), h("ul.certificates", items)];
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 * @param {Api.Route} route
 */
function routeRow(tree, listener, route) {
  const subject = `route ${route.position} of ${listenerLabel(listener)}`;
  const extras = extrasOf(route);
  const cells = [
    [
      h("span", h("span.position", route.position), describeMatch(route)),
      h("small", joinPhrases([!route.admin_state_up && "Disabled", route.name, route.status_reason])),
    ],
    [h("span", describeTarget(tree, route)), h("small", extras.length > 0 && `With ${extras.join(" and ")}`)],
    actions(
      route.position > 1 && action("Up", subject, () => moveRoute(tree, listener, route, -1)),
      route.position < listener.l7policies.length && action("Down", subject, () => moveRoute(tree, listener, route, 1)),
      action("Edit", subject, () => editRoute(tree, listener, route)),
      action("Delete", subject, () => deleteRoute(tree, listener, route)),
    ),
  ];
  return { key: route.id, cells };
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 */
function routes(tree, listener) {
  const rows = listener.l7policies.map((route) => routeRow(tree, listener, route));
  const add = action("Add route", `to ${listenerLabel(listener)}`, () => addRoute(tree, listener));
  return [
    h("div.part-title", h("h3", "Routes"), rows.length === 0 && h("span.muted", "None"), actions(add)),
    rows.length > 0 && h("div.routes", table(["If", "Then", ""], rows)),
  ];
}

/**
 * @param {Api.Tree} tree
 * @param {Api.Listener} listener
 */
function listenerCard(tree, listener) {
  const label = listenerLabel(listener);
  const buttons = actions(
    action("Edit", label, () => editListener(tree, listener)),
    action("Delete", label, () => deleteListener(tree, listener)),
  );
  const settings = facts([
    ["Name", listener.name],
    ["Default pool", listener.default_pool_id ? poolName(tree, listener.default_pool_id) : "None"],
    ["Traffic", trafficSummary(listener.traffic)],
    ["Allowed clients", listener.allowed_cidrs?.join(", ")],
    ["Most open connections", listener.connection_limit >= 0 && String(listener.connection_limit)],
    ["Rate limit", listener.rate_limit && `${listener.rate_limit} a second for each client`],
    ["Forwarding", listener.forwarding && FORWARDINGS[listener.forwarding]],
  ]);
  const reason = reasonOf(listener);
  const isProxied = forwardingOf(listener) === "PROXY";
  const takesRoutes = isProxied && (readsHttp(listener.protocol) || listener.protocol === "HTTPS");
  return h(
    "section.card.part",
    { "data-key": listener.id, "aria-label": `listener ${label}` },
    h("div.part-title", h("h2", label), badge(healthOf(listener)), buttons),
    h("div.part-body", reason && h("p.muted", reason), settings),
    listener.protocol === "TERMINATED_HTTPS" && certificates(tree, listener),
    takesRoutes && routes(tree, listener),
  );
}

/** @returns {Ui.Tab} */
export function listenersTab() {
  const element = h("section.view");
  return {
    element,
    draw(tree) {
      const cards = sortedListeners(tree).map((listener) => listenerCard(tree, listener));
      const add = h("button.add", { id: "add-listener", onclick: () => addListener(tree) }, "Add listener");
      const none = h("div.card", empty("It has no listener, so no port is open."));
      update(element, cards.length > 0 ? cards : none, mayWrite() && add);
    },
  };
}
