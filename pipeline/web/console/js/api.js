// Calls to /v1/. The token is kept by this origin alone: a cookie would reach every port of the host.

const KEY = "trackseal.token";
let skewMs = 0;

class ApiError extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export const hasToken = () => localStorage.getItem(KEY) !== null;
export const keepToken = (secret) => localStorage.setItem(KEY, secret);
export const dropToken = () => localStorage.removeItem(KEY);

/** The server's clock, which is the one that live data is judged by. */
export const now = () => Date.now() + skewMs;

export async function openSession(secret) {
  const session = await (await send("GET", "session", { secret })).json();
  skewMs = Date.parse(session.now) - Date.now();
  const can = (role) => session.roles.includes(role) || session.roles.includes("operate");
  return { ...session, can };
}

const content = (reply) => (reply.status === 204 ? null : reply.json());
export const get = (route, query) => send("GET", route, { query }).then(content);
export const post = (route, body) => send("POST", route, { body }).then(content);
export const remove = (route, query) => send("DELETE", route, { query }).then(content);

export async function download(route, query, name) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await send("GET", route, { query })).blob());
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** A list repeats its key. Null, false and "" are left out. */
export function queryString(query = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) =>
    [value].flat().map((one) => [key, one]),
  );
  const given = pairs.filter(([, value]) => value != null && value !== false && value !== "");
  return new URLSearchParams(given).toString().replaceAll("%3A", ":").replaceAll("%2C", ",");
}

async function send(method, route, { query, body, secret }) {
  const headers = { authorization: `Bearer ${secret ?? localStorage.getItem(KEY)}` };
  if (body) headers["content-type"] = "application/json";
  let reply;
  try {
    reply = await fetch(`v1/${route}?${queryString(query)}`, {
      method,
      headers,
      body: JSON.stringify(body),
    });
  } catch {
    throw new ApiError(
      "unreachable",
      "The server doesn't answer. Check that “trackseal serve” is running.",
    );
  }
  if (reply.ok) return reply;
  const fallback = { error: "error", message: `The server answered with status ${reply.status}.` };
  const { error, message } = await reply.json().catch(() => fallback);
  if (reply.status === 401 && !secret) dispatchEvent(new Event("signedout"));
  throw new ApiError(error, message);
}
