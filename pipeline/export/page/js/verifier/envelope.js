// Envelopes, and the public keys that check them.

import { fromBase64, hex, Reader, Refusal, refuseUnless, sha256 } from "./bytes.js";

/** The highest version of each signed domain that is read here. */
const VERSIONS = { TSEG: 2, TCKP: 1, TMAN: 1, TINC: 1 };
const SPKI_PREFIX = "302a300506032b6570032100";
const PUBLIC_KEY =
  /(?:^Retired: (\{.*\})\s*)?-----BEGIN PUBLIC KEY-----([^-]*)-----END PUBLIC KEY-----/gm;

export class UntrustedKey extends Refusal {}

/**
 * @typedef {object} Key
 * @property {string} fingerprint The SHA-256 of the raw key. Its first 16 digits are the key's id.
 * @property {CryptoKey} key
 * @property {Map<string, {heads: Record<string, string>}>} retired By namespace.
 */

/** @returns {Promise<Map<string, Key>>} The keys in a PEM text, by id. */
export async function readKeys(pem) {
  refuseUnless(!pem.includes("PRIVATE KEY"), "it is a private key, which should never be shared");
  const keys = new Map();
  for (const [, retirement, text] of pem.matchAll(PUBLIC_KEY)) {
    const der = fromBase64(text);
    refuseUnless(der.length === 44 && hex(der).startsWith(SPKI_PREFIX), "a key is not Ed25519");
    const fingerprint = hex(await sha256(der.subarray(12)));
    const key = await crypto.subtle.importKey("spki", der, "Ed25519", false, ["verify"]);
    const retired = new Map(Object.entries(JSON.parse(retirement ?? "{}")));
    keys.set(fingerprint.slice(0, 16), { fingerprint, key, retired });
  }
  refuseUnless(keys.size, "it holds no public key");
  return keys;
}

/** Checks the signature. The reader that it returns stands after the tag and the version. */
export async function openEnvelope(data, keys, ...tags) {
  const outer = new Reader(data);
  refuseUnless(outer.byte() === 0x93, "a signed record is malformed");
  const [body, keyId, signature] = [0, 1, 2].map(() => readBinary(outer));
  refuseUnless(
    !outer.left && keyId.length === 8 && signature.length === 64,
    "a signed record is malformed",
  );
  const key = keys.get(hex(keyId));
  if (!key) throw new UntrustedKey(`it names another key, ${hex(keyId)}, as its signer`);
  refuseUnless(
    await crypto.subtle.verify("Ed25519", key.key, signature, body),
    "a signature doesn't match",
  );
  const reader = new Reader(body);
  const [tag, version] = [String.fromCharCode(...reader.take(4)), reader.byte()];
  refuseUnless(tags.includes(tag) && version >= 1, "a signed record is out of place");
  refuseUnless(version <= VERSIONS[tag], "it is from a later release of Trackseal than this page");
  return { id: hex(await sha256(body)), tag, version, key, reader };
}

/** A byte string of msgpack, in its shortest spelling. */
function readBinary(reader) {
  const width = [1, 2, 4][reader.byte() - 0xc4];
  refuseUnless(width, "a signed record is malformed");
  const length = reader.take(width).reduce((sum, byte) => sum * 256 + byte, 0);
  refuseUnless(width === 1 || length >= 256 ** (width / 2), "a signed record is malformed");
  return reader.take(length);
}
