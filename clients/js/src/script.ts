// /allocator.js: the client with the settings of its tag, and the markup, as the global `allocator`.

import { createClient } from "./browser/client.js";
import { applyMarkup } from "./browser/markup.js";
import { attempt } from "./browser/storage.js";
import type { StandIn } from "./loader.js";
import { warn } from "./wire.js";

const page = window as { allocator?: StandIn & { assign?: unknown } };

// A second copy of the tag does nothing.
if (!page.allocator?.assign || page.allocator.handOver) {
  const { src, dataset } = document.currentScript as HTMLScriptElement;
  const standIn = page.allocator?.handOver ? page.allocator : {};
  const [calls, late] = standIn.handOver?.() ?? [];
  const client = createClient({
    server: dataset.server ?? new URL(".", src).href,
    subject: dataset.subject,
    consent: "consent" in dataset ? "required" : undefined,
    timeout: dataset.timeout ? +dataset.timeout : undefined,
    attributes: attempt(() => JSON.parse(dataset.attributes ?? "{}")) ?? warn("data-attributes is not JSON"),
    cookieDomain: dataset.cookieDomain,
  });
  page.allocator = Object.assign(standIn, client, { handOver: undefined });

  // The markup starts after an early `consent` or `identify`, but before any event, which waits for it.
  let clicked: ReturnType<typeof applyMarkup> | undefined;
  const markup = () => (clicked ??= applyMarkup(client, late));
  for (const [name, args, resolve] of calls ?? []) {
    if (name === "click" || name === "track") markup();
    const method = name === "click" ? clicked : client[name as keyof typeof client];
    const result = (method as (...given: unknown[]) => unknown)(...args);
    resolve?.(result);
  }
  calls?.clear();
  markup();
}
