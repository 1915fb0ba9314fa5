// The tokens that this browser is signed in with. A cookie would reach every port of the host, so
// they are in local storage. A tab stays with its own token, and a new tab takes the latest.

const LATEST = "trackseal.token";
const NAMED = "trackseal.token.";
const TAB = "trackseal.name";

/** @typedef {{secret: string, name?: string, expires?: string}} Kept */

/** @returns {Kept[]} */
const named = () =>
  Object.entries(localStorage)
    .filter(([key]) => key.startsWith(NAMED))
    .map(([, text]) => JSON.parse(text));

/** @returns {Kept | null} */
export function keptToken() {
  const [name, secret] = [sessionStorage.getItem(TAB), localStorage.getItem(LATEST)];
  if (name) return named().find((token) => token.name === name) ?? null;
  return secret ? (named().find((token) => token.secret === secret) ?? { secret }) : null;
}

/**
 * @param {Required<Kept>} token
 * @param {boolean} latest Whether the operator has just given it.
 */
export function keepToken(token, latest) {
  sessionStorage.setItem(TAB, token.name);
  if (latest) localStorage.setItem(LATEST, token.secret);
  localStorage.setItem(NAMED + token.name, JSON.stringify(token));
}

/** Lets this tab take the latest token when it is next loaded. */
export const releaseTab = () => sessionStorage.removeItem(TAB);

export function dropTokens() {
  for (const key of Object.keys(localStorage))
    if (key.startsWith(LATEST)) localStorage.removeItem(key);
}

/**
 * @param {(token: Kept) => void} signedIn Called when another tab signs in.
 * @param {() => void} signedOut Called when another tab signs out.
 */
export function watchTokens(signedIn, signedOut) {
  addEventListener("storage", ({ key, newValue }) => {
    if (key === null || (key === LATEST && newValue === null)) signedOut();
    else if (key.startsWith(NAMED) && newValue) signedIn(JSON.parse(newValue));
  });
}
