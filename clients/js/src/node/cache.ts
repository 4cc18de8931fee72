// Answers that stay the same until an experiment changes: an enrolled subject's, and a shipped winner's.
// The server's version of all experiments is polled, and a new one empties the cache.

import { isMissing } from "../ids.js";
import type { Answer, AssignRequest } from "../wire.js";
import type { Connection } from "./connection.js";

// In milliseconds.
const POLL = 400;
const TRUSTED = 1000; // from the start of the last good poll, which bounds how long a stop takes to arrive
const IDLE = 60_000; // without a call, after which the polling ends
const WINNER_BY_SUBJECT = 60_000; // a link can move an id in or out of a holdout or a rollout, and changes no version

const MOST_USER_AGENTS = 10_000;

interface Changes {
  version: string;
  /** The stopped experiments whose answer does not depend on the subject's id, each with its targeting or null. */
  shipped?: Record<string, unknown>;
}

export interface Entry {
  answer: Promise<Answer>;
  until: number;
  /** As JSON, where the answer may depend on them. */
  attributes?: string;
}

/** Every caller gets the same object, so none may change it. */
function frozen<Value>(value: Value): Value {
  if (value && typeof value === "object") Object.values(Object.freeze(value)).forEach(frozen);
  return value;
}

const topicOf = ({ experiment, flag }: AssignRequest) => (flag ? `${flag} ${experiment}` : experiment);
const attributesOf = ({ attributes }: AssignRequest) => JSON.stringify(attributes ?? {});
const subjectOf = ({ subject, same_as }: AssignRequest) =>
  same_as == null ? `${subject}` : `\0${JSON.stringify([`${subject}`, `${same_as}`])}`;

/** Two halves, of which the older is dropped when the newer is full. A hit in the older is copied over. */
class Recent {
  #newer = new Map<string, Map<string, Entry>>();
  #older = this.#newer;
  #size = 0;

  constructor(private readonly capacity: number) {}

  get(topic: string, subject: string): Entry | undefined {
    const entry = this.#newer.get(topic)?.get(subject);
    if (entry) return entry;
    const old = this.#older.get(topic)?.get(subject);
    if (old) this.set(topic, subject, old);
    return old;
  }

  set(topic: string, subject: string, entry: Entry): void {
    if (++this.#size > this.capacity / 2) [this.#older, this.#newer, this.#size] = [this.#newer, new Map(), 1];
    const subjects = this.#newer.get(topic) ?? new Map();
    this.#newer.set(topic, subjects.set(subject, entry));
  }
}

export class Cache {
  /** Undefined until the first poll has been answered. */
  changes?: Changes;
  #subjects: Recent;
  readonly #winners = new Map<string, Entry>();
  readonly #people = new Set<string>(); // user agents that the server has not called a crawler's
  #trustedUntil = 0;
  #used = 0;
  #timer?: NodeJS.Timeout;
  #polling = false;

  constructor(
    private readonly connection: Connection,
    private readonly capacity: number,
    private readonly onFailure: (error: unknown) => void,
  ) {
    this.#subjects = new Recent(capacity);
  }

  /** An answer that is known to hold. */
  current(request: AssignRequest): Promise<Answer> | undefined {
    const now = performance.now();
    this.#used = now;
    if (now < this.#trustedUntil) {
      const entry = this.remembered(request);
      return entry && now < entry.until ? entry.answer : undefined;
    }
    if (!this.#timer && !this.#polling) this.#poll();
    return undefined;
  }

  /** An answer that held when the server was last reached. */
  remembered(request: AssignRequest): Entry | undefined {
    if (request.force != null || (request.user_agent != null && !this.#people.has(request.user_agent)))
      return undefined;
    const topic = topicOf(request);
    if (this.#isForEveryone(request)) return isMissing(request.subject) ? undefined : this.#winners.get(topic);
    const entry = this.#subjects.get(topic, subjectOf(request));
    return entry?.attributes && entry.attributes !== attributesOf(request) ? undefined : entry;
  }

  /** A call with a link must reach the server once, whatever its answer. */
  #isForEveryone({ experiment, same_as }: AssignRequest): boolean {
    return this.changes?.shipped?.[experiment] === null && same_as == null;
  }

  /** `changes` is as it was when the request left: an answer from before a change may be out of date. */
  keep(request: AssignRequest, answer: Answer, changes: Changes | undefined): void {
    const { reason } = answer;
    if (!changes || changes !== this.changes || !["assigned", "returning", "disabled", "stopped"].includes(reason))
      return;
    if (reason === "disabled" && request.record === false) return; // a preview, which has enrolled nobody
    if (request.user_agent != null) {
      if (this.#people.size >= MOST_USER_AGENTS) this.#people.clear();
      this.#people.add(request.user_agent);
    }
    const kept = frozen({ ...structuredClone(answer), reason: reason === "assigned" ? "returning" : reason } as Answer);
    const entry: Entry = { answer: Promise.resolve(kept), until: Number.POSITIVE_INFINITY };
    if (this.#isForEveryone(request)) {
      if (reason === "stopped") this.#winners.set(topicOf(request), entry);
      return;
    }
    if (reason === "stopped") {
      entry.until = performance.now() + WINNER_BY_SUBJECT;
      entry.attributes = attributesOf(request);
    }
    this.#subjects.set(topicOf(request), subjectOf(request), entry);
  }

  close(): void {
    clearTimeout(this.#timer);
    this.#used = Number.NEGATIVE_INFINITY;
  }

  async #poll(): Promise<void> {
    const began = performance.now();
    this.#timer = undefined;
    if (began - this.#used > IDLE) return;
    this.#polling = true;
    try {
      const known = this.changes ? `?known=${encodeURIComponent(this.changes.version)}` : "";
      const changes = await this.connection.call<Changes>(`/v1/changes${known}`, undefined, TRUSTED);
      if (changes.version !== this.changes?.version) {
        this.changes = changes;
        this.#subjects = new Recent(this.capacity);
        this.#winners.clear();
      }
      this.#trustedUntil = began + TRUSTED;
    } catch (error) {
      this.onFailure(error);
    }
    this.#polling = false;
    // Never at once: a request keeps the process alive, and only the pause lets it end.
    this.#timer = setTimeout(() => this.#poll(), Math.max(POLL / 4, began + POLL - performance.now())).unref();
  }
}
