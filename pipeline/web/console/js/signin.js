// The sign-in form. It opens over the page, so whatever the operator had typed there is kept.

import { keepToken, openSession } from "./api.js";
import { h } from "./dom.js";
import { field } from "./widgets.js";

/** Resolves to the session. `secret` is tried first. */
export async function signIn(secret, reason = "") {
  try {
    if (secret) return await accept(secret);
  } catch (error) {
    return ask(error.message);
  }
  return ask(reason);
}

async function accept(text) {
  const secret = text.match(/tsk_\w+/)?.[0];
  if (!secret) throw new Error("That is not a token. A token starts with tsk_.");
  const session = await openSession(secret);
  if (!session.can("read"))
    throw new Error("This token can't read. Make one with --role read or --role operate.");
  keepToken(secret);
  return session;
}

function ask(reason) {
  return new Promise((resolve) => {
    const input = h("input", {
      type: "password",
      required: true,
      autofocus: true,
      autocomplete: "off",
    });
    const problem = h("p.problem", { role: "alert" }, reason);
    async function onsubmit(event) {
      event.preventDefault();
      try {
        resolve(await accept(input.value));
        dialog.remove();
      } catch (error) {
        problem.textContent = error.message;
      }
    }
    const dialog = h(
      "dialog.signin",
      { "aria-label": "Sign in", onclose: () => dialog.isConnected && dialog.showModal() },
      h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }),
      h("h1", "Sign in to Trackseal"),
      h(
        "p",
        "Open the link that ",
        h("code", "trackseal serve"),
        " printed, or paste a token. To make one:",
      ),
      h("pre", "trackseal token create NAME --role operate"),
      h("form.stack", { onsubmit }, field("Token", input), problem, h("button.primary", "Sign in")),
    );
    document.body.append(dialog);
    dialog.showModal();
  });
}
