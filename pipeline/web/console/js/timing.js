// Waiting, and thinning out work.

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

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
