// The few lines that follow an `async` script tag. They stand in for allocator.js until it arrives, so
// that a server which hangs delays no page. `npm run build` puts them in the dashboard's snippet.

import type { AssignOptions } from "./types.js";

/** A method's name, or "click"; its arguments; and who waits for its result. */
export type Call = [name: string, args: unknown[], resolve?: (result: unknown) => void];

export interface StandIn {
  /** Ends the waiting. Gives the calls so far, and whether the page has shown its defaults. */
  handOver?(): [calls: Set<Call>, late: boolean];
}

const page = window as { allocator?: StandIn & Record<string, unknown> };

if (!page.allocator) {
  const tag = document.currentScript?.previousElementSibling as HTMLScriptElement;
  const timeout = +(tag.dataset.timeout ?? 1000);
  const calls = new Set<Call>();
  const hiding = new CSSStyleSheet();
  const clicked = (click: Event) => calls.add(["click", [click]]);
  let late = false;

  hiding.replaceSync("[data-allocator]{visibility:hidden}");
  document.adoptedStyleSheets.push(hiding);
  const giveUp = () => {
    late = hiding.disabled = true;
  };
  setTimeout(giveUp, timeout);
  tag.onerror = giveUp;
  addEventListener("click", clicked, true);

  page.allocator = {
    subject: () => null,
    handOver() {
      hiding.disabled = true;
      removeEventListener("click", clicked, true);
      return [calls, late];
    },
  };
  for (const name of ["assign", "preview", "track", "consent", "identify", "logout", "refresh"]) {
    page.allocator[name] = (...args: [string, AssignOptions?]) =>
      new Promise((resolve) => {
        const call: Call = [name, args, resolve];
        const [experiment, options] = args;
        const variant = options?.default ?? null;
        const fallback = { experiment, variant, payload: null, reason: "unavailable", seen() {}, track() {} };
        calls.add(call);
        if (name === "assign" || name === "preview") {
          setTimeout(() => calls.delete(call) && resolve(fallback), late ? 0 : (options?.timeout ?? timeout));
        }
      });
  }
}
