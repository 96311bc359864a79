// Keeps a view fresh, and says so when it cannot.

const troubles = new Map();

function report(source, text) {
  if (text) troubles.set(source, text);
  else troubles.delete(source);
  const [banner, [first]] = [document.querySelector("#trouble"), troubles.values()];
  const words = first ? `${first} What you see may be out of date. Trying again…` : "";
  if (banner.textContent !== words) banner.textContent = words;
}

/** Runs `refresh` until `signal` aborts: one at a time, and not in a hidden tab. Returns a way to run it now. */
export function poll(signal, milliseconds, refresh) {
  let wake, isDue;
  const hurry = () => {
    isDue = true;
    wake?.();
  };
  document.addEventListener("visibilitychange", hurry, { signal });
  signal.addEventListener("abort", hurry);
  (async () => {
    while (!signal.aborted) {
      isDue = false;
      if (!document.hidden) await refresh().then(() => report(hurry), (error) => report(hurry, error.message));
      if (isDue) continue;
      await new Promise((resolve) => {
        wake = resolve;
        setTimeout(resolve, milliseconds);
      });
    }
    report(hurry);
  })();
  return hurry;
}
