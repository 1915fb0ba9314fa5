// Repeating and thinning out work.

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

/** `work`, run once `ms` after the first of any number of calls. */
export function throttled(ms, signal, work) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      if (!signal.aborted) work();
    }, ms);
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
