// A page's values, which its parts watch.

export class State {
  #listeners = [];

  constructor(values) {
    Object.assign(this, values);
  }

  set(changes) {
    const changed = Object.keys(changes).filter((key) => this[key] !== changes[key]);
    Object.assign(this, changes);
    for (const [keys, listener] of this.#listeners)
      if (keys.some((key) => changed.includes(key))) listener();
  }

  /** Calls `listener` now, and whenever one of the space-separated `keys` changes. */
  watch(keys, listener) {
    this.#listeners.push([keys.split(" "), listener]);
    listener();
  }
}
