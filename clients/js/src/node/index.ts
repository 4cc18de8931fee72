import { randomUUID } from "node:crypto";
import { isMissing } from "../ids.js";
import type { Assignment, Attributes, EventOptions, Id, ServerPreview } from "../types.js";
import type { Answer, AssignRequest, FlagType } from "../wire.js";
import { Asker } from "./asking.js";
import { Cache } from "./cache.js";
import { Connection, Refused, Unavailable } from "./connection.js";
import { type Logger, Outbox } from "./outbox.js";

export type { Assignment, Attributes, Id, Reason, ServerPreview } from "../types.js";
export { Refused, Unavailable };

const WARNING_INTERVAL = 10_000; // milliseconds
const CACHED_SUBJECTS = 100_000;
const EVENTS_SHARE = 0.25; // the most of its timeout that an assignment waits for its subject's earlier events

export interface ClientOptions {
  /** Allocator's address. */
  server: string;
  /** The server token. */
  token?: string;
  /** Milliseconds that `assign`, `preview` and `link` wait: 1000 unless given. */
  timeout?: number;
  /** Events that may wait to be sent: 100,000 unless given. */
  buffer?: number;
  /** Answer enrolled subjects and shipped winners from memory. A number is how many answers to keep. */
  cache?: boolean | number;
  logger?: Logger;
}

export interface AssignOptions<Payload = unknown> {
  /** What to answer on failure. */
  default?: string;
  defaultPayload?: Payload;
  attributes?: Attributes;
  /** Each metric's value before the experiment. */
  covariates?: Record<string, number | null>;
  /** The visitor's `User-Agent` header, so that crawlers are left out. */
  userAgent?: string | null;
  /** The browser's id, where `subject` is a login. */
  sameAs?: Id | null;
  /** A variant to show for QA, without counting. */
  force?: string;
  /** A preview's epoch, to enrol in the variant that it gave. */
  epoch?: number | null;
  /** @internal */
  flag?: FlagType;
}

export interface TrackOptions extends EventOptions {
  /** Count it in this experiment alone. */
  experiment?: string;
  /** For something that happened earlier. */
  timestamp?: Date;
  /** With a negative `value`: the `id` of the order that this takes back. */
  refundOf?: Id;
  /** As for `assign`. */
  sameAs?: Id | null;
}

export interface Assigned<Payload = unknown> extends Assignment<Payload> {
  epoch: number | null;
}

type Subject = Id | null | undefined;

/** The server takes "undefined" for no id, as it does other stand-ins, but it refuses null and "". */
const sent = (subject: Subject) => (subject == null || subject === "" ? "undefined" : subject);

const idsOf = (...ids: Subject[]) => ids.filter((id) => id != null).map(String);

function requirePositive(name: string, value: number): number {
  if (!(value > 0 && value < 2 ** 31)) throw new RangeError(`\`${name}\` must be above 0 and below 2^31, not ${value}`);
  return value;
}

/** Make one for the process. */
export class Client {
  readonly #connection: Connection;
  readonly #asker: Asker;
  readonly #outbox: Outbox;
  readonly #cache?: Cache;
  readonly #timeout: number;
  readonly #log: Logger;
  readonly #warned = new Map<string, number>();

  constructor({ server, token, timeout = 1000, buffer = 100_000, cache = false, logger = console }: ClientOptions) {
    this.#timeout = requirePositive("timeout", timeout);
    this.#log = logger;
    this.#connection = new Connection(server, token);
    this.#asker = new Asker(this.#connection, timeout);
    this.#outbox = new Outbox(this.#connection, requirePositive("buffer", buffer), logger);
    if (cache) {
      if (!token) throw new TypeError("`cache` needs the server `token`");
      const size = cache === true ? CACHED_SUBJECTS : requirePositive("cache", cache);
      this.#cache = new Cache(this.#connection, size, (error) => this.#warn("cache", `the cache is idle: ${error}`));
    }
  }

  /** How many events were given up. */
  get dropped(): number {
    return this.#outbox.dropped;
  }

  /** Gives the subject's variant and enrols them. If the server is away, it gives the default. */
  assign<Payload = unknown>(experiment: string, subject: Subject, options: AssignOptions<Payload> = {}) {
    return this.#answer(experiment, subject, options, undefined) as Promise<Assigned<Payload>>;
  }

  /** As `assign`, but enrols nobody. Give the result to React as `initial`, which enrols once it is seen. */
  async preview<Payload = unknown>(
    experiment: string,
    subject: Subject,
    options: Pick<AssignOptions<Payload>, "default" | "defaultPayload" | "attributes" | "userAgent"> = {},
  ): Promise<ServerPreview<Payload>> {
    const answer = (await this.#answer(experiment, subject, options, false)) as Assigned<Payload>;
    return { ...answer, subject: subject ?? null, attributes: options.attributes ?? {} };
  }

  /** Queues an event, which is sent in the background. Returns false if there was no room for it. */
  track(subject: Subject, event: string, options: TrackOptions = {}): boolean {
    const { value, experiment, properties, timestamp } = options;
    // JSON would turn either into null, which the server takes for "not given".
    if (value != null && !Number.isFinite(value))
      throw new TypeError(`\`value\` must be a finite number, not ${value}`);
    if (timestamp && Number.isNaN(+new Date(timestamp))) throw new TypeError("`timestamp` must be a valid Date");
    const id = isMissing(options.id) ? randomUUID() : options.id;
    const links = { same_as: options.sameAs, refund_of: options.refundOf };
    const body = { subject: sent(subject), event, value, id, experiment, properties, ...links };
    return this.#outbox.add(JSON.stringify(timestamp ? { ...body, timestamp } : body), idsOf(subject, options.sameAs));
  }

  /** Makes a login and a browser's id one subject. Gives false if that id is another login's. */
  async link(subject: Id, sameAs: Id): Promise<boolean> {
    const body = JSON.stringify({ subject, same_as: sameAs });
    const answer = await this.#connection.call<{ linked: boolean } | undefined>("/v1/links", body, this.#timeout);
    return answer?.linked ?? true;
  }

  /** Waits for the queued events. Gives false if none got through for `timeout` milliseconds. */
  flush(timeout = 10_000): Promise<boolean> {
    return this.#outbox.flush(timeout);
  }

  /** Flushes, then drops and logs what is left. */
  async close(timeout = 10_000): Promise<boolean> {
    try {
      return await this.flush(timeout);
    } finally {
      this.#outbox.abandon();
      this.#cache?.close();
      this.#connection.close();
    }
  }

  #answer(experiment: string, subject: Subject, options: AssignOptions, record: false | undefined): Promise<Answer> {
    const request: AssignRequest = {
      experiment,
      subject: sent(subject),
      record,
      attributes: options.attributes,
      covariates: options.covariates,
      user_agent: options.userAgent?.slice(0, 2000),
      same_as: options.sameAs,
      force: options.force,
      epoch: options.epoch,
      flag: options.flag,
    };
    return this.#cache?.current(request) ?? this.#ask(request, options);
  }

  async #ask(request: AssignRequest, options: AssignOptions): Promise<Answer> {
    const { experiment } = request;
    const changes = this.#cache?.changes;
    const fallback = (reason: Answer["reason"]) => {
      return {
        experiment,
        variant: options.default ?? null,
        payload: options.defaultPayload ?? null,
        reason,
        epoch: null,
      };
    };
    try {
      const json = JSON.stringify(request);
      // An event that was overtaken by an enrolment would be credited to a variant that came after it.
      const enrolling = request.record === false ? [] : idsOf(request.subject, request.same_as);
      await this.#outbox.hurry(enrolling, EVENTS_SHARE * this.#timeout);
      const answer = await this.#asker.ask(json);
      if (answer.reason !== "unknown_experiment") {
        this.#cache?.keep(request, answer, changes);
        return answer;
      }
      this.#warn(answer.reason, `there is no experiment ${JSON.stringify(experiment)}`);
      return fallback(answer.reason);
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      this.#warn("unavailable", `no variant of ${JSON.stringify(experiment)}: ${error.message}`);
      return this.#cache?.remembered(request)?.answer ?? fallback("unavailable");
    }
  }

  #warn(kind: string, message: string): void {
    const now = performance.now();
    if (now < (this.#warned.get(kind) ?? 0)) return;
    this.#warned.set(kind, now + WARNING_INTERVAL);
    this.#log.warn(`Allocator: ${message}`);
  }
}
