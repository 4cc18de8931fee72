// The sign-in screen. It covers the page, which keeps whatever was typed there.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { explained } from "./parts.js";

const LINK = "#sign-in=";
let screen, done, waiting;

export function takeLinkCode() {
  if (!location.hash.startsWith(LINK)) return null;
  const code = location.hash.slice(LINK.length);
  history.replaceState(null, "", "#/");
  return code;
}

// A link is used only at the press of a button: a preview or a prefetch may run scripts, but presses nothing.
function ask(code, problem) {
  const token = h("input", { type: "password", autocomplete: "current-password", required: true });
  const button = h("button.primary", { type: "submit" }, code ? "Open the dashboard" : "Sign in");

  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      await request("POST", "session", code ? { code } : { token: token.value });
      done();
    } catch (error) {
      ask(error.status === 401 ? null : code, error.message);
    }
  }

  const help = "Or run `allocator dashboard` on the server for a link. `allocator tokens` prints the token.";
  fill(
    screen,
    h(
      "form.card",
      { onsubmit },
      h("img", { src: "dashboard/icon.svg", alt: "", width: 44, height: 44 }),
      h("h1", code ? "Welcome to Allocator" : "Sign in to Allocator"),
      code
        ? h("p.muted", "This link signs one browser in, once.")
        : h("label.field", h("span", "Admin token"), token),
      // A password manager files the token under this name.
      h("input", { autocomplete: "username", value: "admin", hidden: true }),
      problem && h("p.error", { role: "alert" }, explained(problem)),
      button,
      !code && h("p.muted", explained(help)),
    ),
  );
  (code ? button : token).focus();
}

export function askToSignIn(code) {
  if (waiting && !code) return waiting;
  waiting ??= new Promise((resolve) => {
    screen = document.body.appendChild(h("dialog.sign-in", { closedby: "none", "aria-label": "Sign in" }));
    screen.showModal();
    screen.onclose = () => screen.showModal();
    done = () => {
      screen.remove();
      waiting = null;
      resolve();
    };
  });
  ask(code);
  return waiting;
}
