// The browser's client, which the script tag, the module, React and OpenFeature all use.

import { isMissing, randomId } from "../ids.js";
import type { AssignOptions, Attributes, Id, Preview, Script, TrackOptions } from "../types.js";
import { type Answer, type AssignRequest, isAnswered, warn } from "../wire.js";
import { createAsker } from "./asking.js";
import { createOutbox, now, waiting } from "./outbox.js";
import { attempt, DAY, load, save } from "./storage.js";
import { createViews, type Listener, type ViewOptions } from "./views.js";
import { createVisitor } from "./visitor.js";

export interface Settings {
  /** Allocator's address, which may be a path on the page's own site. */
  server: string;
  /** Your own id for the visitor. No cookie is set. */
  subject?: Id | null;
  /** Store and send nothing until `consent()`. */
  consent?: "required";
  /** Milliseconds to wait for a variant: 1000 unless given. */
  timeout?: number;
  /** For targeting and segments. */
  attributes?: Attributes;
  /** `example.com` shares the id among its subdomains. */
  cookieDomain?: string;
}

export interface Allocator extends Script {
  /** Calls the listener with a preview, and again whenever that changes. Returns a function that ends it. */
  watch(experiment: string, options: ViewOptions, listener: Listener): () => void;
  /**
   * Makes later events wait for `shown`, and count after the preview that it gives, if any, which is recorded.
   * @internal
   */
  enrolFirst(shown: Promise<Preview | undefined>): void;
}

// Milliseconds. A restart does not show in an answer, so one that is this much newer is recorded again.
const RECORDING_HOLDS = 30_000;

type Exposable = Preview & { seen(at?: number): void };

/** A preview link holds for its tab, with or without consent: it is the tester's own request, and no id. */
const previewLink = () => {
  let query = new URLSearchParams(location.search);
  attempt(() => {
    if (query.has("allocator")) sessionStorage.allocator = query;
    else query = new URLSearchParams(sessionStorage.allocator);
  });
  const [, experiment, force] = query.get("allocator")?.match(/(.+?):(.+)/) ?? [];
  if (!experiment) return undefined;
  warn("this tab is a preview, and records nothing. To end it: ?allocator=");
  return { experiment, force, preview_key: query.get("allocator_key") };
};

export const createClient = (settings: Settings): Allocator => {
  const server = new URL(settings.server.replace(/\/?$/, "/"), location.href).href;
  const link = previewLink();
  const visitor = createVisitor(settings, server);
  const outbox = createOutbox(server, visitor.allowed);
  const ask = createAsker(server);
  const recorded = new Map<string, { answer: Partial<Answer>; at: number; occasion: string }>();
  let enrolling: Promise<unknown> | undefined;

  // An account that is undefined, as for a guest, must not fall back on the visitor's id.
  const subjectOf = (options: { subject?: Id | null }) => {
    if (!("subject" in options)) return visitor.subject();
    return visitor.allowed() && !isMissing(options.subject) ? (options.subject as Id) : null;
  };

  const track = (event: string, options: TrackOptions = {}) => {
    const subject = subjectOf(options ?? {});
    const name = randomId();
    // The server drops a stand-in for an id, and a retry without one would count twice.
    const id = isMissing(options?.id) ? name : options.id;
    if (subject !== null && !link) outbox.add(name, { ...options, event, subject, id }, now(), enrolling);
  };

  const enrolFirst = (shown: Promise<Exposable | undefined>) => {
    const at = now();
    enrolling = Promise.allSettled([enrolling, shown.then((answer) => answer?.seen(at))]).then(() => {});
  };

  /** One experiment for one subject: how to ask for it, and how to record what was shown. */
  const question = (experiment: string, options: AssignOptions & Pick<AssignRequest, "flag">) => {
    const subject = subjectOf(options);
    const visit = visitor.visit();
    const name = `${subject}:${experiment}`;
    const attributes = { ...settings.attributes, ...options.attributes };
    const request = { experiment, subject: subject ?? "preview", attributes };
    const mayRecord = () => subject !== null && !link && visit === visitor.visit();
    const { flag } = options;
    const lastName = `last:${name}${flag ? `:${flag}` : ""}`;
    const lastShown = () => load(lastName)?.last;
    const remember = (last: Partial<Answer>) =>
      mayRecord() && save(lastName, { last: last as Answer, until: Date.now() + 30 * DAY });

    const fetchAnswer = async () => {
      const asked = now();
      // A variant that was shown but is not recorded yet must not change with a bandit's weights.
      const unsent = waiting().find(({ body }) => "epoch" in body && body.experiment === experiment);
      const { epoch } = (unsent?.body ?? {}) as AssignRequest;
      const answer = await ask({
        ...request,
        ...(link?.experiment === experiment && link),
        epoch,
        flag,
        record: false,
      });
      if (!answer) return undefined;
      outbox.flush(); // the server is there, so whatever waits out a pause can go
      const meanwhile = recorded.get(name);
      if (answer.reason === "preview" && meanwhile && meanwhile.at > asked) return meanwhile.answer;
      // The server does not say who is enrolled, but a variant that was shown here before can be kept.
      if (answer.reason !== "preview" || answer.variant === lastShown()?.variant) remember(answer);
      const values = Object.values(attributes);
      if (answer.reason === "excluded" && (!values.length || values.includes(null))) {
        warn(
          `${experiment} excludes this visitor. If it is targeted, it lacks attributes: ${JSON.stringify(attributes)}`,
        );
      }
      return answer;
    };

    const present = (answer: Partial<Answer>): Exposable => {
      const { reason = "unavailable", epoch } = answer;
      const given = now();
      const record = (at: unknown) => {
        const occasion = JSON.stringify([visit, location.pathname, answer.variant, epoch]);
        const before = recorded.get(name);
        const isRecorded = before?.occasion === occasion && given < before.at + RECORDING_HOLDS;
        if (reason !== "preview" || !mayRecord() || isRecorded) return;
        recorded.set(name, { answer, at: now(), occasion });
        remember(answer);
        // `seen` may be a listener, and be given an event.
        outbox.add(`seen:${name}`, { ...request, epoch }, typeof at === "number" ? at : now());
      };
      return {
        experiment,
        variant: answer.variant ?? options.default ?? null,
        payload: answer.payload ?? null,
        reason,
        seen: record as Exposable["seen"],
        track(event, more) {
          if (!isAnswered({ reason }) || !mayRecord()) return;
          record(now());
          track(event, { ...more, experiment, subject });
        },
      };
    };

    return { subject, lastShown, fetchAnswer, present, isOver: () => visit !== visitor.visit() };
  };

  // Asking enrols nobody, so an answer that comes too late to be shown is not counted.
  const preview = async (experiment: string, options: AssignOptions = {}): Promise<Exposable> => {
    const { subject, lastShown, fetchAnswer, present, isOver } = question(experiment, options);
    if (subject === null && link?.experiment !== experiment) return present({ reason: "anonymous" });
    const late = new Promise<undefined>((resolve) => setTimeout(resolve, options.timeout ?? settings.timeout ?? 1000));
    const answer = await Promise.race([fetchAnswer(), late]);
    // A variant that can no longer be recorded must not be shown either.
    if (isOver()) return preview(experiment, options);
    const last = lastShown();
    return present(answer ?? (last?.variant ? { ...last, reason: "cached" } : {}));
  };

  const assign = async (experiment: string, options?: AssignOptions) => {
    const asking = preview(experiment, options);
    enrolFirst(asking);
    const { variant, payload, reason } = await asking;
    return { experiment, variant, payload, reason: reason === "preview" ? "assigned" : reason };
  };

  const owner = () => `${visitor.visit()} ${visitor.subject()}`;
  const views = createViews({
    preview,
    owner,
    adopt(experiment, { initial, late, ...options }) {
      const { subject, present } = question(experiment, options);
      if (late) return present({});
      const usable = initial && isAnswered(initial) && !link && `${initial.subject}` === `${subject}`;
      return usable ? present(initial) : undefined;
    },
  });

  const changing =
    <Given extends unknown[]>(change: (...given: Given) => void, redraw: boolean) =>
    (...given: Given) => {
      const before = owner();
      change(...given);
      if (owner() !== before) views.reset(redraw);
    };

  return {
    assign,
    preview,
    track,
    enrolFirst,
    watch: views.watch,
    refresh() {
      visitor.ensureCookie(); // the backend may have deleted it at a logout
      views.reset(true);
    },
    subject: visitor.subject,
    identify: changing(visitor.identify, true),
    logout: changing(visitor.logout, true),
    // What somebody is reading does not change under a banner.
    consent: changing(visitor.consent, false),
  } as Allocator;
};
