// Verifies an incident file: its bundle, and the seal that covers the page around it.

import { resemblesBundle, verifyBundle } from "./bundle.js";
import { fromBase64, hex, Refusal, refuseUnless, sha256, utf8 } from "./bytes.js";
import { openEnvelope, UntrustedKey } from "./envelope.js";

export const MAX_FILE_BYTES = 128 * 2 ** 20;

/**
 * @typedef {object} Outcome
 * @property {string} verdict `verified`, `signed` or `failed`.
 * @property {"key" | "evidence" | "page"} [fault] What failed.
 * @property {string} [reason]
 * @property {any[]} [segments]
 * @property {string[]} [heads]
 * @property {import("./envelope.js").Key[]} [signers]
 * @property {any} [details] The unsigned parts of an incident file.
 */

export const resemblesIncident = (text) =>
  /<script id="bundle"[^<>]{0,200}>[^<]/.test(text) || Boolean(element(text, "seal"));

/** @returns {Promise<Outcome>} For the bytes of a bundle, or of a whole incident file. */
export async function verifyFile(data, keys) {
  if (resemblesBundle(data)) return verifyBundle(data, keys).catch((e) => failure("evidence", e));
  const text = new TextDecoder().decode(data).replaceAll("\r\n", "\n");
  const [bundle, details, seal] = ["bundle", "details", "seal"].map((id) =>
    text.slice(...(element(text, id) ?? [0, 0])),
  );
  const [start, end] = element(text, "seal") ?? [0, 0];
  return verifyParts({ bundle, details, seal, page: text.slice(0, start) + text.slice(end) }, keys);
}

/**
 * A page that checks itself can't read its own file, and so gives no `page`.
 * @param {{bundle: string, details: string, seal: string, page?: string}} parts
 * @returns {Promise<Outcome>}
 */
export async function verifyParts({ bundle, details, seal, page }, keys) {
  /** @type {"evidence" | "page"} */
  let checking = "evidence";
  try {
    const data = fromBase64(bundle);
    const found = await verifyBundle(data, keys);
    checking = "page";
    const sealed = await readSeal(seal, keys);
    checking = "evidence";
    refuseUnless(
      sealed.bundle === hex(await sha256(data)),
      "the recording is not the one that this file was written with",
    );
    checking = "page";
    const holds = async (digest, text) => digest === hex(await sha256(utf8(text)));
    refuseUnless(
      await holds(sealed.details, details),
      "its floor plan, zones, transforms, labels, alerts or captions were edited",
    );
    refuseUnless(
      page === undefined || (await holds(sealed.page, page)),
      "its code or wording was edited",
    );
    return {
      ...found,
      signers: [...new Set([sealed.key, ...found.signers])],
      details: JSON.parse(details),
    };
  } catch (error) {
    return failure(checking, error);
  }
}

async function readSeal(text, keys) {
  const data = fromBase64(text);
  refuseUnless(
    data.length < 1024 && text && btoa(String.fromCharCode(...data)) === text,
    "its seal is missing or damaged",
  );
  const { reader, key } = await openEnvelope(data, keys, "TINC");
  const sealed = { key, bundle: reader.id(), details: reader.id(), page: reader.id() };
  reader.end();
  return sealed;
}

/** @returns {Outcome} */
function failure(fault, error) {
  if (!(error instanceof Refusal)) throw error;
  return {
    verdict: "failed",
    fault: error instanceof UntrustedKey ? "key" : fault,
    reason: error.message,
  };
}

/** Where the text of the first script element with that id starts and ends. */
function element(text, id) {
  const tag = text.indexOf(`<script id="${id}"`);
  const start = tag < 0 ? 0 : text.indexOf(">", tag) + 1;
  const end = start ? text.indexOf("<", start) : -1;
  return end < 0 ? null : [start, end];
}
