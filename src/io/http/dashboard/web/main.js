// The frame, and which view is in it.

import { session, signOut } from "./api.js";
import { detailView } from "./detail.js";
import { h, update } from "./dom.js";
import { hostsView } from "./hosts.js";
import { listView } from "./list.js";
import { signInView } from "./sign-in.js";

let leaving = new AbortController();

function frame(isHosts) {
  const link = (href, text, isHere) => h("a", { href, "aria-current": isHere && "page" }, text);
  return [
    h("span.brand", h("img", { src: "/dashboard/logo.svg", alt: "" }), "lbaasd"),
    h("nav", link("#/", "Load balancers", !isHosts), session.isAdmin && link("#/hosts", "Hosts", isHosts)),
    h("span.who", session.who),
    h("button", { onclick: signOut }, "Sign out"),
  ];
}

function route(reason) {
  leaving.abort();
  leaving = new AbortController();
  document.querySelector("dialog")?.close();
  const { signal } = leaving;
  const id = location.hash.match(/^#\/loadbalancers\/([\w-]+)$/)?.[1];
  const isHosts = location.hash === "#/hosts" && session?.isAdmin;
  const view = !session ? signInView(signal, reason) : isHosts ? hostsView(signal) : id ? detailView(signal, id) : listView(signal);
  update(document.querySelector("header"), session && frame(isHosts));
  document.querySelector("main").replaceChildren(view);
  // A new view starts the keyboard and a screen reader at its top.
  view.querySelector("h1").focus();
  scrollTo(0, 0);
}

addEventListener("hashchange", () => route());
addEventListener("session", (event) => route(event.detail));
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.closest("input, textarea, dialog")) return;
  event.preventDefault();
  search.select();
  search.focus();
});
route();
