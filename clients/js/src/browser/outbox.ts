// Recordings and events stay in storage until the server has acknowledged them.
//
// They leave one request at a time, in the order in which they happened. So an event cannot overtake the
// recording before it, and what someone did on the default cannot count for a variant that they got later.

import { type AssignRequest, type Event, warn } from "../wire.js";
import { post } from "./post.js";
import { DAY, forget, load, save, storedNames } from "./storage.js";

const MOST_WAITING = 250;
const LARGEST_BATCH = 100; // the server's limit without a token
const LARGEST_BODY = 15_000; // characters: the requests that outlive a page share 64 KiB

type Body = AssignRequest | Event;
type Waiting = { name: string; body: Body; until: number };

const isEvent = (body: Body): body is Event => "event" in body;

let latest = 0;
/** The time, made to rise with every call so that it orders what happens within a millisecond. */
export const now = () => {
  latest = Math.max(Date.now(), latest + 0.01);
  return latest;
};

export const waiting = () =>
  storedNames()
    .map((name) => ({ name, ...load(name) }))
    .filter((item): item is Waiting => !!item.body)
    .sort((one, other) => one.until - other.until);

export const createOutbox = (server: string, allowed: () => boolean) => {
  const held = new Set<string>();
  const sending = new Set<string>();
  const suspects = new Set<string>(); // of a refused batch: each goes alone, so that only the culprit is lost
  let failures = 0;
  let timer: ReturnType<typeof setTimeout> | undefined;
  let leaving = false;

  const nextBatch = () => {
    const batch: Waiting[] = [];
    let size = 0;
    for (const item of waiting().slice(0, LARGEST_BATCH)) {
      const previous = batch.at(-1);
      size += JSON.stringify(item.body).length;
      if (held.has(item.name)) break;
      if (previous && (size > LARGEST_BODY || suspects.has(previous.name))) break;
      // A recording waits until earlier events are acknowledged, or a retry of them would come after it.
      if (previous && isEvent(previous.body) && !isEvent(item.body)) break;
      batch.push(item);
    }
    return batch;
  };

  const deliver = (batch: Waiting[]) => {
    // A recording is dated back to when it was shown, so that a purchase which overtook it still counts.
    const bodies = batch.map(({ body, until }) =>
      isEvent(body) ? body : { ...body, age: Math.max(0, Math.round(Date.now() + DAY - until)) / 1000 },
    );
    const assignments = bodies.filter((body) => !isEvent(body));
    const events = bodies.filter(isEvent);
    const event = events[1] ? events : events[0];
    const keepalive = JSON.stringify(bodies).length < 4 * LARGEST_BODY;
    const to = (path: string, body: unknown) => post(`${server}v1/${path}`, body, keepalive);
    if (event) return assignments[0] ? to("beacon", { assignments, event }) : to("events", event);
    return assignments[1] ? to("assign/batch", assignments) : to("assign", assignments[0]);
  };

  /** With `lastChance`, it does not wait for a request that is on its way. */
  const flush = async (lastChance?: boolean) => {
    cancel();
    if (!allowed() || (sending.size && !lastChance)) return;
    const batch = nextBatch();
    const names = batch.map((item) => item.name);
    if (names.every((name) => sending.has(name))) return;
    for (const name of names) sending.add(name);
    const reply = await deliver(batch);
    for (const name of names) {
      sending.delete(name);
      if (reply?.refusal && names[1]) suspects.add(name);
      else if (reply) forget(name);
    }
    failures = reply ? 0 : failures + 1;
    cancel(); // An event that came just now must not cut the pause short.
    flushIn(reply ? 0 : Math.min(250 * 2 ** failures, 60_000) * (1 + Math.random()));
  };

  const cancel = () => {
    clearTimeout(timer);
    timer = undefined;
  };

  const flushIn = (milliseconds: number) => {
    timer ??= setTimeout(flush, milliseconds);
  };

  /** `at` is its place in the order. With `after`, it stays until that has settled or the page leaves. */
  const add = (name: string, body: Body, at: number, after?: Promise<unknown>): void => {
    if ((document as { prerendering?: boolean }).prerendering) {
      document.addEventListener("prerenderingchange", () => add(name, body, at, after));
    } else if (isEvent(body) && waiting().length >= MOST_WAITING) {
      warn("too many events are waiting");
    } else if (allowed() && !load(name)) {
      save(name, { body, until: at + DAY });
      if (leaving) flush(true);
      else if (!after) flushIn(0);
      else {
        held.add(name);
        after.then(() => held.delete(name) && flushIn(0));
      }
    }
  };

  addEventListener("pageshow", () => {
    leaving = false;
    flush();
  });
  addEventListener("pagehide", () => {
    leaving = true;
    held.clear();
    flush(true);
  });
  // A phone may end a page that is in the background without a `pagehide`.
  addEventListener("visibilitychange", () => flush(document.hidden));
  addEventListener("online", () => flush());
  flush();

  return { add, flush };
};
