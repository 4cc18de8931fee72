// Asks before acting. A failure is shown in the dialog, which stays open.

import { fill, h } from "./dom.js";
import { explained } from "./parts.js";

export function confirmAction({ title, body, label, danger = false, act }) {
  const problem = h("p.error", { role: "alert" });
  const button = h(danger ? "button.danger" : "button.primary", { type: "submit" }, label);

  async function onsubmit(event) {
    event.preventDefault();
    button.disabled = true;
    try {
      await act();
      dialog.close();
    } catch (error) {
      fill(problem, explained(error.message.replace(/ - at `\$.*`$/, "")));
    }
    button.disabled = false;
  }

  const cancel = h("button", { onclick: () => dialog.close() }, "Cancel");
  const dialog = h(
    "dialog.card",
    { onclose: () => dialog.remove(), "aria-label": title },
    h("form", { onsubmit }, h("h2", title), body, problem, h(".buttons", cancel, button)),
  );
  document.body.append(dialog);
  addEventListener("hashchange", () => dialog.close(), { once: true });
  dialog.showModal();
}
