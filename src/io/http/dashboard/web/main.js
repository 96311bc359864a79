// The frame, and which view is in it.

import { readRoles } from "./api/resources.js";
import { currentSession, onSessionChange, revokeToken, setSession } from "./api/session.js";
import { find, h, update } from "./ui/dom.js";
import { currentPath } from "./ui/location.js";
import { poll } from "./ui/poll.js";
import { restoreScroll, saveScroll } from "./ui/scroll.js";
import { button, toast } from "./ui/widgets.js";
import { detailView } from "./views/detail/page.js";
import { hostsView } from "./views/hosts.js";
import { listView } from "./views/list.js";
import { projectsView } from "./views/projects.js";
import { signInView } from "./views/sign-in.js";
import { tokensView } from "./views/tokens.js";

/** @import { Session } from "./api/session.js" */

/** @type {{ path: string, view: Ui.View, leaving: AbortController } | undefined} */
let shown;

/**
 * The pages that this user has, beside the list of load balancers.
 * @param {Session} session
 */
function otherPages(session) {
  const pages = [];
  if (session.isAdmin) {
    pages.push({ path: "/hosts", title: "Hosts", view: hostsView });
    pages.push({ path: "/projects", title: "Projects", view: projectsView });
  }
  if (session.identity) pages.push({ path: "/tokens", title: "Tokens", view: tokensView });
  return pages;
}

/** @param {Session} session */
function header(session) {
  const pages = otherPages(session);
  const current = pages.find((page) => page.path === currentPath());
  const { identity } = session;
  return [
    h("span.brand", h("img", { src: "/dashboard/logo.svg", alt: "" }), "lbaasd"),
    h(
      "nav.tabs",
      h("a", { href: "#/", "aria-current": !current && "page" }, "Load balancers"),
      pages.map((page) => h("a", { href: `#${page.path}`, "aria-current": page === current && "page" }, page.title)),
    ),
    h("span.who", identity ? `${identity.user.name} · ${identity.project.name}` : "Cloud token"),
    button("Sign out", () => signOut(session)),
  ];
}

/**
 * Forgets the token at once, and revokes it so that no copy of it goes on working.
 * @param {Session} session
 */
async function signOut(session) {
  if (!session.identity) {
    setSession(null, "You have signed out. The token is the cloud's, and stays valid until it expires.");
    return;
  }
  setSession(null);
  const banner = find("#unrevoked");
  while (!(await revokeToken(session.token))) {
    const expiry = new Date(session.identity.expiresAt).toLocaleString();
    update(
      banner,
      `lbaasd does not answer, so your token is not revoked, and stays valid until ${expiry}. `,
      "Leave this tab open to keep trying.",
    );
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
  if (banner.textContent) toast("Your token is now revoked.");
  update(banner);
}

/**
 * A role that is given or taken away changes which pages and buttons there are.
 * @param {AbortSignal} signal
 * @param {Session} session
 */
function followRoles(signal, session) {
  poll(signal, 2000, readRoles, (roles) => {
    if (roles.join() === session.roles.join()) return;
    setSession({ ...session, roles });
    toast(`Your roles are now: ${roles.join(", ")}.`);
  });
}

/**
 * @param {AbortSignal} signal
 * @param {Session} session
 * @returns {Ui.View}
 */
function viewAtPath(signal, session) {
  const path = currentPath();
  const id = path.match(/^\/loadbalancers\/([\w-]+)$/)?.[1];
  if (id) return detailView(signal, id);
  const page = otherPages(session).find((candidate) => candidate.path === path);
  return page ? page.view(signal) : listView(signal);
}

/** @param {string} [reason] Why the user has to sign in again. */
function showView(reason) {
  shown?.leaving.abort();
  document.querySelector("dialog")?.close();
  const leaving = new AbortController();
  const session = currentSession();
  if (session) followRoles(leaving.signal, session);
  const view = session ? viewAtPath(leaving.signal, session) : signInView(leaving.signal, reason);
  shown = { path: currentPath(), view, leaving };
  update(find("header"), session && header(session));
  find("main").replaceChildren(view.element);
  // A new view starts the keyboard and a screen reader at its top.
  find("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
}

addEventListener("hashchange", () => {
  saveScroll();
  if (shown?.path === currentPath() && shown.view.redraw) {
    document.querySelector("dialog")?.close();
    shown.view.redraw();
  } else {
    showView();
  }
  restoreScroll();
});
onSessionChange(showView);
showView();
restoreScroll();
