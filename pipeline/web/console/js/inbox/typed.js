// What the operator has typed for a draft. It outlives a refusal, a reload and a change of page,
// and no other token sees it.

import { client } from "../data.js";

const key = (id) => `trackseal.typed.${client.session?.name}.${id}`;

/** @type {(id: string) => {text?: string, reason?: string}} */
export const typed = (id) => JSON.parse(sessionStorage.getItem(key(id))) ?? {};
export const keepTyped = (id, values) =>
  sessionStorage.setItem(key(id), JSON.stringify({ ...typed(id), ...values }));
export const dropTyped = (id) => sessionStorage.removeItem(key(id));

/** The operator's words for the draft, if they differ from its own. */
export function editOf({ id, text }) {
  const edited = typed(id).text;
  return edited === text ? undefined : edited;
}
