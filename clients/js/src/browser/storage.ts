// Items in localStorage, each with a time of expiry. What it refuses lasts as long as the page.

import type { Answer, AssignRequest, Event } from "../wire.js";

export const DAY = 864e5;
const PREFIX = "allocator:";

export interface Item {
  until: number;
  /** A request that waits in the outbox. */
  body?: AssignRequest | Event;
  /** The answer that was last shown. */
  last?: Answer;
}

/** Cookies and storage throw where they are blocked. */
export const attempt = <Result>(action: () => Result) => {
  try {
    return action();
  } catch {
    return undefined;
  }
};

const memory = new Map<string, Item>();

export const save = (name: string, item: Item) => {
  try {
    localStorage[PREFIX + name] = JSON.stringify(item);
  } catch {
    memory.set(name, item);
  }
};

export const forget = (name: string) => {
  memory.delete(name);
  attempt(() => delete localStorage[PREFIX + name]);
};

/** An item that has expired, or is damaged, is removed. */
export const load = (name: string) => {
  const item: Item | undefined = memory.get(name) ?? attempt(() => JSON.parse(localStorage[PREFIX + name]));
  if (item && item.until > Date.now()) return item;
  forget(name);
  return undefined;
};

export const storedNames = () => {
  const keys = attempt(() => Object.keys(localStorage)) ?? [];
  return [...keys.filter((key) => key.startsWith(PREFIX)).map((key) => key.slice(PREFIX.length)), ...memory.keys()];
};
