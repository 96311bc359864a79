// The tab with a listener's latest requests.

import { hasStatus } from "../../api/http.js";
import { readAccessLog } from "../../api/resources.js";
import { toggleAccessLog } from "../../changes/listener.js";
import { forwardingOf, listenerLabel, sortedListeners } from "../../model/tree.js";
import { h, update } from "../../ui/dom.js";
import { formatBytes, formatMilliseconds, formatTime } from "../../ui/format.js";
import { linkWith, parameter } from "../../ui/location.js";
import { poll, refreshNow } from "../../ui/poll.js";
import { action, actions, empty, table } from "../../ui/widgets.js";

/** @param {Api.AccessLine[]} lines */
function logTable(lines) {
  const newestFirst = lines.toSorted((a, b) => b.time.localeCompare(a.time));
  const rows = newestFirst.map((line) => ({
    key: `${line.time} ${line.client}`,
    cells: [
      h("span.mono", line.request || "Connection"),
      h((line.status ?? 0) >= 500 ? "span.errors" : "span", line.status ?? "–"),
      h("span.muted", formatTime(line.time)),
      h("span.mono", line.client),
      h("span.mono", line.member ?? "–"),
      formatMilliseconds(line.milliseconds),
      formatBytes(line.bytes_out),
    ],
  }));
  return table(["Request", "Status", "Time", "Client", "Member", "Took", "Size"], rows);
}

/**
 * @param {Api.Listener} listener
 * @param {Api.AccessLine[] | undefined} lines
 */
function logBody(listener, lines) {
  if (!listener.access_log) return empty("The access log of this listener is off.");
  if (!lines) return empty("Loading…");
  return lines.length > 0 ? logTable(lines) : empty("No request has come yet. Lines arrive within a few seconds.");
}

/**
 * @param {AbortSignal} signal
 * @returns {Ui.Tab}
 */
export function accessLogTab(signal) {
  const element = h("section.card.log");
  /** @type {{ tree: Api.Tree, listener: Api.Listener } | undefined} */
  let shown;
  /** @type {{ listenerId: string, lines: Api.AccessLine[] } | undefined} */
  let log;

  /** @param {Api.Tree} tree */
  function draw(tree) {
    const listeners = sortedListeners(tree).filter((it) => forwardingOf(it) === "PROXY");
    if (listeners.length === 0) {
      shown = undefined;
      update(element, empty("No listener has an access log. Those for UDP, SCTP, NAT and direct return keep none."));
      return;
    }
    const named = listeners.find((it) => String(it.protocol_port) === parameter("port"));
    const listener = named ?? listeners.find((it) => it.access_log) ?? listeners[0];
    const isAnother = shown?.listener.id !== listener.id;
    shown = { tree, listener };
    if (isAnother) refreshNow();

    const choices = listeners.map((it) => {
      const attributes = { href: linkWith({ port: it.protocol_port }), "aria-current": it === listener && "true" };
      return h("a.chip", attributes, listenerLabel(it));
    });
    const verb = listener.access_log ? "Turn off" : "Turn on";
    const toggle = action(verb, "the access log", () => toggleAccessLog(tree, listener));
    const lines = log?.listenerId === listener.id ? log.lines : undefined;
    update(element, h("div.toolbar", h("div.chips", choices), actions(toggle)), logBody(listener, lines));
  }

  async function load() {
    const listener = shown?.listener;
    if (!listener) return undefined;
    try {
      return { listenerId: listener.id, lines: (await readAccessLog(listener.id)).lines };
    } catch (error) {
      // It has just been deleted.
      if (hasStatus(error, 404)) return undefined;
      throw error;
    }
  }

  poll(signal, 2000, load, (loaded) => {
    log = loaded;
    if (shown) draw(shown.tree);
  });
  return { element, draw };
}
