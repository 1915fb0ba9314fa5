// Reads the basic types of docs/formats.md. Whatever breaks a rule there throws a Refusal.

export class Refusal extends Error {}

export function refuseUnless(holds, reason) {
  if (!holds) throw new Refusal(reason);
}

const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

export class Reader {
  /** @param {Uint8Array} data */
  constructor(data) {
    this.data = data;
    this.view = new DataView(data.buffer, data.byteOffset, data.length);
    this.at = 0;
  }

  get left() {
    return this.data.length - this.at;
  }

  /** Moves on by `count` bytes, and gives the place where they start. */
  skip(count) {
    refuseUnless(count <= this.left, "the data ends too soon");
    this.at += count;
    return this.at - count;
  }

  take(count) {
    return this.data.subarray(this.skip(count), this.at);
  }

  byte() {
    return this.data[this.skip(1)];
  }

  int64() {
    return this.view.getBigInt64(this.skip(8), true);
  }

  varint() {
    let value = 0n;
    for (let shift = 0n; shift < 70n; shift += 7n) {
      const byte = this.byte();
      value |= BigInt(byte & 0x7f) << shift;
      if (byte < 0x80) {
        refuseUnless((byte || !shift) && value >> 64n === 0n, "a varint is malformed");
        return value;
      }
    }
    throw new Refusal("a varint is too long");
  }

  /** A varint of at most `most`, as a Number. */
  count(most, what) {
    const value = this.varint();
    refuseUnless(value <= most, `${what} is ${value}, and the limit is ${most}`);
    return Number(value);
  }

  /** A varint that fits an int64. */
  offset() {
    const value = this.varint();
    refuseUnless(value < 2n ** 63n, "an offset is out of range");
    return value;
  }

  /** A first offset and a length, as the first and their sum. */
  offsets() {
    const first = this.offset();
    const last = first + this.offset();
    refuseUnless(last < 2n ** 63n, "an offset is out of range");
    return [first, last];
  }

  bytes(most = this.left) {
    return this.take(this.count(most, "a length"));
  }

  text() {
    return textOf(this.bytes());
  }

  id() {
    return hex(this.take(32));
  }

  end() {
    refuseUnless(this.left === 0, "bytes follow the last field");
  }
}

export function textOf(bytes) {
  try {
    return UTF8.decode(bytes);
  } catch {
    throw new Refusal("a text is not UTF-8");
  }
}

export const utf8 = (text) => new TextEncoder().encode(text);
export const hex = (bytes) => Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join("");
export const sha256 = async (bytes) => new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));

export function joined(...parts) {
  const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}

export function fromBase64(text) {
  let binary;
  try {
    binary = atob(text);
  } catch {
    throw new Refusal("it is not base64");
  }
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

/** How many of the first items satisfy `holds`, which is true up to some place and then false. */
export function leading(items, holds) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (holds(items[middle])) low = middle + 1;
    else high = middle;
  }
  return low;
}

export const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
