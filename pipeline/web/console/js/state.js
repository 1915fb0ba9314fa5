// Values that several parts of a page watch.

class Watched {
  /** @type {Set<[string[], () => void]>} */
  #listeners = new Set();

  constructor(values) {
    Object.assign(this, values);
  }

  set(changes) {
    const changed = Object.keys(changes).filter((key) => this[key] !== changes[key]);
    Object.assign(this, changes);
    for (const [keys, listener] of [...this.#listeners])
      if (keys.some((key) => changed.includes(key))) listener();
  }

  watch(keys, listener, signal) {
    if (signal?.aborted) return;
    /** @type {[string[], () => void]} */
    const entry = [keys.split(" "), listener];
    this.#listeners.add(entry);
    signal?.addEventListener("abort", () => this.#listeners.delete(entry));
    listener();
  }
}

/**
 * `watch` calls `listener` now, and whenever one of the space-separated `keys` changes.
 * @template T
 * @typedef {Readonly<T> & {
 *   set(changes: Partial<T>): void,
 *   watch(keys: string, listener: () => unknown, signal?: AbortSignal): void,
 * }} StateOf
 */

export const State = /** @type {new <T>(values: T) => StateOf<T>} */ (Watched);
