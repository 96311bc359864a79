// Returns to where the user was on a page. The browser would try before the page's data has come, and give up.

import { randomKey } from "../api/client.js";

/** Names the entry of the browser's history that is on the screen. */
let entryKey = "";

/**
 * A position that the page is still too short for.
 * @type {number | null}
 */
let wanted = null;

export function saveScroll() {
  sessionStorage.setItem(`scroll ${entryKey}`, String(wanted ?? scrollY));
}

/** An entry that is new has no position to return to. */
export function restoreScroll() {
  if (typeof history.state !== "string") history.replaceState(randomKey(), "");
  entryKey = history.state;
  const saved = sessionStorage.getItem(`scroll ${entryKey}`);
  wanted = saved === null ? null : Number(saved);
  scrollToWanted();
}

function scrollToWanted() {
  if (wanted === null) return;
  scrollTo(0, wanted);
  if (Math.abs(scrollY - wanted) < 1) wanted = null;
}

history.scrollRestoration = "manual";
addEventListener("pagehide", saveScroll);
new ResizeObserver(scrollToWanted).observe(document.body);
for (const input of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(input, () => {
    wanted = null;
  });
}
