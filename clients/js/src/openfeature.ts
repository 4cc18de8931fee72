// Providers for OpenFeature's web and server SDKs. An experiment is a flag, and reading it enrols.
// Neither SDK is imported, so a project needs only the one that it uses.

import {
  type AnyProviderEvent,
  ClientProviderEvents,
  ErrorCode,
  type EvaluationContext,
  type EventHandler,
  type JsonValue,
  type ResolutionDetails,
  type TrackingEventDetails,
} from "@openfeature/core";
import type { Allocator } from "./browser/client.js";
import type { Client, Refused } from "./node/index.js";
import type { Assignment, Attributes, EventOptions, Id, Preview, Reason } from "./types.js";
import type { FlagType } from "./wire.js";

export type { FlagType };

const REASONS: Partial<Record<Reason, string>> = {
  assigned: "SPLIT",
  returning: "SPLIT",
  preview: "SPLIT",
  cached: "CACHED",
  paused: "DISABLED",
};
const FAILURES: Partial<Record<Reason, [ErrorCode, string]>> = {
  unknown_experiment: [ErrorCode.FLAG_NOT_FOUND, "there is no such experiment"],
  unavailable: [ErrorCode.GENERAL, "the server did not answer"],
  refused: [ErrorCode.GENERAL, "the server refused; the console has its reason"],
  anonymous: [ErrorCode.TARGETING_KEY_MISSING, "there is no id, or no consent"],
};

function failure<Value>(value: Value, errorCode: ErrorCode, errorMessage: string): ResolutionDetails<Value> {
  return { value, reason: "ERROR", errorCode, errorMessage };
}

/** The payload is the flag's value, which the server has checked. Null stands for the code's default. */
function details<Value>({ variant, payload, reason }: Assignment, fallback: Value): ResolutionDetails<Value> {
  const failed = FAILURES[reason];
  if (failed) return failure(fallback, ...failed);
  const value = (payload ?? fallback) as Value;
  return { value, variant: variant ?? undefined, reason: REASONS[reason] ?? "STATIC", flagMetadata: { reason } };
}

const isScalar = (value: unknown) => ["string", "number", "boolean"].includes(typeof value);

/** A date becomes text, and what the server has no use for is left out. */
function flat(fields: Record<string, unknown>, lists: boolean) {
  const entries = Object.entries(fields).map(([name, value]) => [name, value instanceof Date ? value.toJSON() : value]);
  const kept = entries.filter(
    ([, value]) => isScalar(value) || (lists && Array.isArray(value) && value.every(isScalar)),
  );
  return kept.length ? Object.fromEntries(kept) : undefined;
}

function parse({ targetingKey, same_as, user_agent, ...rest }: EvaluationContext) {
  const attributes: Attributes | undefined = flat(rest, true);
  return { subject: targetingKey, sameAs: same_as as Id | undefined, userAgent: user_agent?.toString(), attributes };
}

/** In a browser, a context without a key stands for the visitor. */
const subjectIn = ({ targetingKey }: EvaluationContext) => (targetingKey ? { subject: targetingKey } : {});

function eventOf({ value, id, ...rest }: TrackingEventDetails = {}): EventOptions {
  return { value, id: id as Id | undefined, properties: flat(rest, false) };
}

/** For `@openfeature/server-sdk`. Closing it closes the client, which sends the events that wait. */
export class AllocatorServerProvider {
  readonly runsOn = "server";
  readonly metadata = { name: "allocator" } as const;

  constructor(private readonly client: Client) {}

  resolveBooleanEvaluation(key: string, fallback: boolean, context: EvaluationContext) {
    return this.#resolve(key, "boolean", fallback, context);
  }

  resolveStringEvaluation(key: string, fallback: string, context: EvaluationContext) {
    return this.#resolve(key, "string", fallback, context);
  }

  resolveNumberEvaluation(key: string, fallback: number, context: EvaluationContext) {
    return this.#resolve(key, "number", fallback, context);
  }

  resolveObjectEvaluation<Value extends JsonValue>(key: string, fallback: Value, context: EvaluationContext) {
    return this.#resolve(key, "object", fallback, context);
  }

  track(event: string, context: EvaluationContext, given?: TrackingEventDetails): void {
    const { subject, sameAs } = parse(context);
    this.client.track(subject, event, { ...eventOf(given), sameAs });
  }

  async onClose(): Promise<void> {
    await this.client.close();
  }

  async #resolve<Value>(key: string, flag: FlagType, fallback: Value, context: EvaluationContext) {
    const { subject, ...options } = parse(context);
    try {
      return details(await this.client.assign(key, subject, { ...options, flag }), fallback);
    } catch (error) {
      const { status, message } = error as Refused;
      const code = status === 409 ? ErrorCode.TYPE_MISMATCH : status === 400 ? ErrorCode.INVALID_CONTEXT : undefined;
      return failure(fallback, code ?? ErrorCode.GENERAL, message);
    }
  }
}

/** What the SDK needs of an emitter. Its own is in `@openfeature/web-sdk`, which a server's project lacks. */
class Events {
  readonly #handlers = new Map<AnyProviderEvent, EventHandler[]>();

  getHandlers(type: AnyProviderEvent): EventHandler[] {
    return this.#handlers.get(type) ?? [];
  }

  addHandler(type: AnyProviderEvent, handler: EventHandler): void {
    this.#handlers.set(type, [...this.getHandlers(type), handler]);
  }

  removeHandler(type: AnyProviderEvent, handler: EventHandler): void {
    this.#handlers.set(
      type,
      this.getHandlers(type).filter((other) => other !== handler),
    );
  }

  removeAllHandlers(type?: AnyProviderEvent): void {
    if (type) this.#handlers.delete(type);
    else this.#handlers.clear();
  }

  emit(type: AnyProviderEvent, context?: object): void {
    for (const handler of this.getHandlers(type)) handler({ providerName: "allocator", ...context });
  }

  setLogger(): this {
    return this;
  }
}

/** For `@openfeature/web-sdk`. It fetches `flags` in one request, and enrols in each when it is read. */
export class AllocatorWebProvider {
  readonly runsOn = "client";
  readonly metadata = { name: "allocator" } as const;
  readonly events = new Events();
  readonly #answers = new Map<string, Preview>();
  #stop = () => {};

  /** `flags` has each experiment's key, and the type as which the page reads it. */
  constructor(
    private readonly client: Allocator,
    private readonly flags: Record<string, FlagType>,
  ) {}

  async initialize(context: EvaluationContext = {}): Promise<void> {
    this.#stop();
    // The SDK allows reads meanwhile, and these must not enrol whoever was here before.
    this.#answers.clear();
    const { attributes } = parse(context);
    const stops: (() => void)[] = [];
    this.#stop = () => {
      for (const stop of stops) stop();
    };
    const fetched = (key: string, flag: FlagType) =>
      new Promise<void>((resolve) => {
        const receive = (answer: Preview) => {
          const before = this.#answers.get(key);
          this.#answers.set(key, answer);
          resolve();
          if (before) this.events.emit(ClientProviderEvents.ConfigurationChanged, { flagsChanged: [key] });
        };
        stops.push(this.client.watch(key, { ...subjectIn(context), attributes, flag }, receive), resolve);
      });
    await Promise.all(Object.entries(this.flags).map(([key, flag]) => fetched(key, flag)));
  }

  onContextChange(_before: EvaluationContext, context: EvaluationContext): Promise<void> {
    return this.initialize(context);
  }

  resolveBooleanEvaluation(key: string, fallback: boolean) {
    return this.#resolve(key, "boolean", fallback);
  }

  resolveStringEvaluation(key: string, fallback: string) {
    return this.#resolve(key, "string", fallback);
  }

  resolveNumberEvaluation(key: string, fallback: number) {
    return this.#resolve(key, "number", fallback);
  }

  resolveObjectEvaluation<Value extends JsonValue>(key: string, fallback: Value) {
    return this.#resolve(key, "object", fallback);
  }

  track(event: string, context: EvaluationContext, given?: TrackingEventDetails): void {
    this.client.track(event, { ...eventOf(given), ...subjectIn(context) });
  }

  async onClose(): Promise<void> {
    this.#stop();
  }

  #resolve<Value>(key: string, flag: FlagType, fallback: Value): ResolutionDetails<Value> {
    const answer = this.#answers.get(key);
    if (!Object.hasOwn(this.flags, key)) {
      return failure(fallback, ErrorCode.FLAG_NOT_FOUND, `the provider's \`flags\` do not list ${key}`);
    }
    if (this.flags[key] !== flag) return failure(fallback, ErrorCode.TYPE_MISMATCH, `${key} is a ${this.flags[key]}`);
    if (!answer) return failure(fallback, ErrorCode.PROVIDER_NOT_READY, "the answer is on its way");
    answer.seen();
    return details(answer, fallback);
  }
}
