// One request to /v1/, with a time limit. Pages go through data.js.

export class ApiError extends Error {
  /**
   * @param {string} code The server's `error`, or one of those that data.js lists.
   * @param {string} message
   * @param {number} status 0 if no reply came.
   */
  constructor(code, message, status = 0) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

/** @typedef {Record<string, unknown>} Query */

/**
 * A list repeats its key. Null, false and "" are left out.
 * @param {Query} query
 */
export function queryString(query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    [value]
      .flat()
      .filter((one) => one != null && one !== false && one !== "")
      .map((one) => [key, String(one)]),
  );
  return new URLSearchParams(pairs).toString().replaceAll("%3A", ":").replaceAll("%2C", ",");
}

/**
 * @typedef {object} Call
 * @property {Query} [query]
 * @property {object} [body]
 * @property {number} timeoutMs For the whole reply.
 * @property {boolean} [file] Give the reply as a Blob.
 * @property {boolean} [bytes] Give it as an ArrayBuffer.
 */

/**
 * @param {string} secret
 * @param {"GET" | "POST" | "DELETE"} method
 * @param {string} route
 * @param {Call} call
 * @returns {Promise<any>}
 */
export async function request(secret, method, route, { query, body, timeoutMs, file, bytes }) {
  const signal = AbortSignal.timeout(timeoutMs);
  let reply;
  try {
    reply = await fetch(`v1/${route}?${queryString(query)}`, {
      method,
      headers: {
        authorization: `Bearer ${secret}`,
        ...(body && { "content-type": "application/json" }),
      },
      body: JSON.stringify(body),
      // Chromium otherwise holds a request back until an earlier one for the same address ends.
      cache: "no-store",
      signal,
    });
    if (reply.status === 204) return null;
    if (reply.ok) return await (file ? reply.blob() : bytes ? reply.arrayBuffer() : reply.json());
  } catch {
    throw signal.aborted
      ? new ApiError("timeout", `The server gave no answer in ${timeoutMs / 1000} s.`)
      : new ApiError("unreachable", "The server doesn't answer.");
  }
  const { error, message } = await reply.json().catch(() => ({}));
  if (error) throw new ApiError(error, message, reply.status);
  // Not our server's reply, so a proxy's.
  const code = reply.status >= 500 ? "unreachable" : "error";
  throw new ApiError(code, `The server answered with status ${reply.status}.`, reply.status);
}
