// Keeps a view fresh, and says so when it cannot.

import { messageOf } from "../api/http.js";
import { find, update } from "./dom.js";

/** A request is given much longer, but by then the user should know that something is wrong. */
const PATIENCE_MS = 4000;

const refreshes = new EventTarget();

/**
 * What is wrong with each poll that is failing.
 * @type {Map<symbol, string>}
 */
const troubles = new Map();

/** Makes every poll run now, as after a change. */
export function refreshNow() {
  refreshes.dispatchEvent(new Event("refresh"));
}

document.addEventListener("visibilitychange", refreshNow);

/**
 * @param {symbol} source
 * @param {string | null} trouble
 */
function report(source, trouble) {
  if (trouble) troubles.set(source, trouble);
  else troubles.delete(source);
  const [first] = troubles.values();
  update(find("#trouble"), first && `${first} What you see may be out of date. Trying again…`);
}

/**
 * Loads and draws until `signal` aborts: one request at a time, and none in a hidden tab.
 * @template T
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => Promise<T>} load
 * @param {(data: T) => void} draw
 */
export async function poll(signal, intervalMs, load, draw) {
  const source = Symbol();
  /** @param {string | null} trouble */
  const setTrouble = (trouble) => report(source, signal.aborted ? null : trouble);
  signal.addEventListener("abort", () => setTrouble(null));

  async function refresh() {
    const impatience = setTimeout(() => setTrouble("lbaasd is not answering."), PATIENCE_MS);
    try {
      const data = await load();
      if (!signal.aborted) draw(data);
      setTrouble(null);
    } catch (error) {
      setTrouble(messageOf(error));
    }
    clearTimeout(impatience);
  }

  while (!signal.aborted) {
    // It listens from before the request, whose answer may be older than a change that is made meanwhile.
    const turn = new AbortController();
    const hurried = new Promise((resolve) => refreshes.addEventListener("refresh", resolve, { signal: turn.signal }));
    if (!document.hidden) await refresh();
    await Promise.race([hurried, new Promise((resolve) => setTimeout(resolve, intervalMs))]);
    turn.abort();
  }
}
