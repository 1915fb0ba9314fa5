// What the operator has typed for a draft. It outlives a refusal, a reload and a change of page.

const key = (id) => `trackseal.typed.${id}`;

export const typed = (id) => JSON.parse(sessionStorage.getItem(key(id))) ?? {};
export const keepTyped = (id, values) =>
  sessionStorage.setItem(key(id), JSON.stringify({ ...typed(id), ...values }));
export const dropTyped = (id) => sessionStorage.removeItem(key(id));
