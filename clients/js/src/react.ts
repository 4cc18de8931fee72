"use client";

import {
  type ComponentPropsWithoutRef,
  createContext,
  createElement,
  type ReactElement,
  type ReactNode,
  useCallback,
  useContext,
  useEffect,
  useInsertionEffect,
  useLayoutEffect,
  useState,
} from "react";
import type { Allocator } from "./browser/client.js";
import { watchScreen } from "./browser/screen.js";
import type { Assignment, AssignOptions, Id, Preview, ServerPreview } from "./types.js";
import { isAnswered } from "./wire.js";

const Context = createContext<Allocator | null>(null);

// React 18 warns of a layout effect on a server, where neither kind runs.
const useBeforePaint = typeof document === "undefined" ? useEffect : useLayoutEffect;

export interface ProviderProps {
  client: Allocator;
  /** The id of whoever is logged in, or null for the cookie's. Leave it out to call `identify` yourself. */
  subject?: Id | null;
  children?: ReactNode;
}

export function AllocatorProvider({ client, subject, children }: ProviderProps): ReactElement {
  // This kind of effect runs before those of the children, which ask under the id.
  useInsertionEffect(() => {
    if (subject !== undefined) client.identify(subject);
  }, [client, subject]);
  return createElement(Context.Provider, { value: client }, children);
}

export function useAllocator(): Allocator {
  const client = useContext(Context);
  if (!client) throw new Error("Allocator's hooks need an <AllocatorProvider> above them");
  return client;
}

export interface ExperimentOptions<Payload = unknown> extends AssignOptions {
  /** From the Node client's `preview`, so that the server renders the variant. */
  initial?: ServerPreview<Payload>;
}

export interface ExperimentState<Payload = unknown> extends Pick<Preview, "track"> {
  /** False until the answer or the timeout. Show nothing of the experiment until then. */
  ready: boolean;
  variant: string | null;
  payload: Payload | null;
  reason: Assignment["reason"] | null;
  /** Put it on the element that shows the experiment, in every variant. It enrols when that is on screen. */
  ref(element: Element | null): void;
}

/** A subject that is given as undefined is nobody, and one that is left out is the visitor. */
const subjectIn = (options: AssignOptions) => ("subject" in options ? { subject: options.subject ?? null } : {});

export function useExperiment<Payload = unknown>(
  experiment: string,
  options: ExperimentOptions<Payload> = {},
): ExperimentState<Payload> {
  const client = useAllocator();
  const { initial, timeout } = options;
  const subject = subjectIn(options);
  const attributes = { ...initial?.attributes, ...options.attributes };
  const question = JSON.stringify([experiment, attributes, subject]);
  const [latest, setLatest] = useState<{ question: string; answer: Preview }>();
  const [element, ref] = useState<Element | null>(null);

  // `question` stands for objects that every render makes anew.
  useBeforePaint(() => {
    const asked = { attributes: Object.keys(attributes).length ? attributes : undefined, ...subject, timeout, initial };
    return client.watch(experiment, asked, (answer) => setLatest({ question, answer }));
  }, [client, question]);

  // An answer to the last question is none to this one, even for a single render.
  const answer = latest?.question === question ? latest.answer : undefined;

  useBeforePaint(() => {
    if (answer && element) return watchScreen(element, (onScreen) => onScreen && answer.seen());
    return undefined;
  }, [answer, element]);

  const track = useCallback<Preview["track"]>((event, more) => answer?.track(event, more), [answer]);
  const shown = answer ?? (initial && isAnswered(initial) ? initial : undefined);
  return {
    ready: !!shown,
    variant: shown?.variant ?? options.default ?? null,
    payload: (shown?.payload ?? null) as Payload | null,
    reason: shown?.reason ?? null,
    ref,
    track,
  };
}

export interface ExperimentProps<Payload = unknown>
  extends Omit<ExperimentOptions<Payload>, "default">,
    Omit<ComponentPropsWithoutRef<"div">, "children"> {
  name: string;
  /** What each variant shows. The first is the default, and stands in for a variant that is not listed. */
  variants?: Record<string, ReactNode>;
  /** The default, where it is not the first: JavaScript puts keys that are whole numbers before all others. */
  default?: string;
  /** In place of `variants`. */
  children?: (state: Omit<ExperimentState<Payload>, "ref">) => ReactNode;
  /** The wrapper's tag: `div` unless given. */
  as?: string;
}

/** A wrapper that is invisible, and keeps its place, until the answer. It enrols when it is on screen. */
export function Experiment<Payload = unknown>(props: ExperimentProps<Payload>): ReactElement {
  const { name, variants = {}, children, as = "div", default: given, ...rest } = props;
  const { initial, attributes, subject: _, timeout, style, ...wrapper } = rest;
  const fallback = given ?? Object.keys(variants)[0];
  const { ref, ...state } = useExperiment(name, {
    default: fallback,
    initial,
    attributes,
    timeout,
    ...subjectIn(props),
  });
  const branch = state.variant !== null && Object.hasOwn(variants, state.variant) ? state.variant : fallback;
  return createElement(
    as,
    { ...wrapper, ref, style: state.ready ? style : { ...style, visibility: "hidden" } },
    children ? children(state) : variants[branch ?? ""],
  );
}
