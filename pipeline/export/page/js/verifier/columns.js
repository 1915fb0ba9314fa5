// Decodes docs/column-coding.md. Typed arrays of 64 bits do its arithmetic modulo 2^64.

import { refuseUnless } from "./bytes.js";

const NAN_BITS = 0x7ff8000000000000n;

const unzigzag = (number) => (number >> 1n) ^ -(number & 1n);
const signed = (reader) => unzigzag(reader.varint());

export function readInts(reader, n) {
  const values = new BigInt64Array(n);
  if (n === 0) return values;
  const head = reader.byte();
  if (head === 0) for (let i = 0; i < n; i++) values[i] = reader.int64();
  else if (head === 1) values.fill(signed(reader));
  else if (head === 2)
    for (let i = 0; i < n; i++) values[i] = signed(reader) + (values[i - 1] ?? 0n);
  else readBlock(reader, head, values);
  return values;
}

function readBlock(reader, head, values) {
  refuseUnless(head >= 0x20 && head <= 0x3f && values.length > 1, "a column has an unknown head");
  const [deltas, zigzag, code] = [head & 0x10 ? 1 : 0, head & 0x08, head & 7];
  const k = reader.byte();
  refuseUnless(k <= 63, "a column has too many plain bits");
  if (deltas) values[0] = signed(reader);
  const [base, step] = [signed(reader), reader.varint()];
  const bits = new Bits(reader);
  const classes = Array.from({ length: values.length - deltas }, () => {
    const found = code === 7 ? bits.zeros() : bits.small(code);
    refuseUnless(k + found <= 64, "a column has a number of over 64 bits");
    return found;
  });
  classes.forEach((c, i) => {
    const number = c ? (1n << BigInt(k + c - 1)) + bits.field(k + c - 1) : bits.field(k);
    const term = base + step * (zigzag ? unzigzag(number) : number);
    values[i + deltas] = deltas ? values[i] + term : term;
  });
  refuseUnless(bits.held === 0, "a column's padding is not zero");
}

class Bits {
  constructor(reader) {
    this.reader = reader;
    this.held = 0;
    this.count = 0;
  }

  /** A field of up to 16 bits. */
  small(width) {
    for (; this.count < width; this.count += 8) this.held |= this.reader.byte() << this.count;
    const value = this.held & ((1 << width) - 1);
    this.held >>= width;
    this.count -= width;
    return value;
  }

  field(width) {
    let value = 0n;
    for (let done = 0; done < width; done += 16) {
      value |= BigInt(this.small(Math.min(16, width - done))) << BigInt(done);
    }
    return value;
  }

  zeros() {
    let count = 0;
    while (count <= 64 && !this.small(1)) count++;
    return count;
  }
}

/** The bit patterns of floats. A NaN keeps its payload only while it is handled this way. */
export const bitsOf = (floats) =>
  new BigInt64Array(floats.buffer, floats.byteOffset, floats.length);

export function readFloats(reader, n) {
  const values = new Float64Array(n);
  if (n === 0) return values;
  const head = reader.byte();
  if (head === 0) bitsOf(values).set(readInts(reader, n));
  else if (head === 1) bitsOf(values).fill(NAN_BITS);
  else readDecimals(reader, head, values);
  return values;
}

function readDecimals(reader, head, values) {
  const [n, digits] = [values.length, head & 0x1f];
  refuseUnless(head >> 6 === 1 && digits <= 18, "a column has an unknown head");
  const exceptions = head & 0x20 ? reader.count(n - 1, "a column's count of exceptions") : 0;
  refuseUnless(exceptions || !(head & 0x20), "a column lists no exception");
  const rows = readInts(reader, exceptions);
  const rising = rows.every((row, i) => row > (rows[i - 1] ?? -1n) && row < n);
  refuseUnless(rising, "a column's exceptions are out of order");
  const patterns = readInts(reader, exceptions);
  const units = readInts(reader, n - exceptions);
  const [bits, scale] = [bitsOf(values), Number(10n ** BigInt(digits))];
  for (let row = 0, passed = 0; row < n; row++) {
    if (Number(rows[passed]) === row) bits[row] = patterns[passed++];
    else values[row] = Number(units[row - passed]) / scale;
  }
}
