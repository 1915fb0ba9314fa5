// Repeating and thinning out work.

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Runs `work` now and then every `ms`, while the tab shows. Slow work is asked for less often. */
export function poll(ms, signal, work) {
  let timer;
  let running = false;
  async function run() {
    clearTimeout(timer);
    if (signal.aborted || running) return;
    running = true;
    const started = performance.now();
    try {
      await work();
    } finally {
      running = false;
      const wait = Math.max(ms, 3 * (performance.now() - started));
      timer = setTimeout(() => document.hidden || run(), Math.min(wait, Math.max(ms, 10_000)));
    }
  }
  document.addEventListener("visibilitychange", () => document.hidden || run(), { signal });
  run();
  return run;
}

/** `work`, run `ms` after the first of any number of calls, and never while it is still running. */
export function throttled(ms, signal, work) {
  let [wanted, busy] = [false, false];
  return async () => {
    wanted = true;
    if (busy) return;
    busy = true;
    try {
      while (wanted) {
        await sleep(ms);
        wanted = false;
        if (!signal.aborted) await work();
      }
    } finally {
      busy = false;
    }
  };
}

/** `work`, run once before the next frame, however often it is called. */
export function perFrame(work) {
  let waiting = false;
  return () => {
    if (waiting) return;
    waiting = true;
    requestAnimationFrame(() => {
      waiting = false;
      work();
    });
  };
}
