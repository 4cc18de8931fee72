import { type Allocator, createClient, type Settings } from "./browser/client.js";
import { applyMarkup as apply } from "./browser/markup.js";
import type { AssignOptions, Preview } from "./types.js";

export type * from "./types.js";
export type { Allocator, Settings };

/** On a server there is no visitor: one module serves everybody, and must remember nobody. */
function withoutBrowser(): Allocator {
  const nothing = () => {};
  const preview = async <Payload>(experiment: string, options?: AssignOptions): Promise<Preview<Payload>> => {
    const variant = options?.default ?? null;
    return { experiment, variant, payload: null, reason: "anonymous", seen: nothing, track: nothing };
  };
  return {
    assign: preview,
    preview,
    track: nothing,
    consent: nothing,
    identify: nothing,
    logout: nothing,
    refresh: nothing,
    enrolFirst: nothing,
    subject: () => null,
    watch: () => nothing,
  };
}

/** Make one for the page. It may be made in a module that a server renders too, where it does nothing. */
export function createAllocator(settings: Settings): Allocator {
  if (typeof settings?.server !== "string") throw new TypeError("createAllocator needs `server`, Allocator's address");
  return typeof document === "undefined" ? withoutBrowser() : createClient(settings);
}

/** Makes the page's `data-allocator` attributes work, as the script tag does. Call it once. */
export function applyMarkup(client: Allocator): void {
  if (typeof document !== "undefined") apply(client);
}
