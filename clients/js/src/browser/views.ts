// The answers that a page is showing, kept current. All that shows one experiment shares one view of it.

import type { Preview, WatchOptions } from "../types.js";
import { type AssignRequest, isAnswered } from "../wire.js";

const FRESH = 250; // milliseconds in which an element that is rendered again asks nothing
const POLL = 60_000; // so that a stop reaches a page that stays open
const STALE = 30 * POLL; // well within the hour for which a bandit honours a preview

export interface ViewOptions extends WatchOptions, Pick<AssignRequest, "flag"> {
  /** The visitor is already reading the default, which stays as it would after a timeout. */
  late?: boolean;
}

export type Listener = (answer: Preview) => void;

interface View {
  experiment: string;
  options: ViewOptions;
  listeners: Set<Listener>;
  answer?: Preview;
  /** Whose the answer is, and where and when it was asked for. */
  owner?: string;
  path?: string;
  time?: number;
  asking?: Promise<Preview>;
}

interface Source {
  preview(experiment: string, options: ViewOptions): Promise<Preview>;
  /** The server's rendering as an answer, if it is of use. */
  adopt(experiment: string, options: ViewOptions): Preview | undefined;
  /** Differs whenever answers would be somebody else's. */
  owner(): string;
}

export const createViews = ({ preview, adopt, owner }: Source) => {
  const views = new Map<string, View>();
  const isCurrent = (view: View) => view.answer && isAnswered(view.answer) && view.owner === owner();

  const ask = async (view: View) => {
    const asking = preview(view.experiment, view.options);
    Object.assign(view, { asking, path: location.pathname });
    const answer = await asking;
    if (view.asking !== asking) return;
    view.asking = undefined;
    view.time = Date.now();
    // An outage takes nothing back.
    if (isCurrent(view) && ["unavailable", "cached"].includes(answer.reason)) return;
    Object.assign(view, { answer, owner: owner() });
    for (const listener of [...view.listeners]) listener(answer);
  };

  const refresh = (wanted: (view: View) => unknown = () => true) => {
    for (const view of views.values()) if (view.listeners.size && wanted(view)) ask(view);
  };

  // These leave a default alone: it must not turn into a variant while somebody is reading it.
  const poll = () => document.hidden || refresh((view) => !view.asking && isCurrent(view));
  setInterval(poll, POLL);
  addEventListener("visibilitychange", poll);
  (window as { navigation?: EventTarget }).navigation?.addEventListener("currententrychange", () =>
    refresh((view) => view.path !== location.pathname),
  );

  /** Calls the listener with the answer, at once if it is known, and with each later one. */
  const watch = (experiment: string, options: ViewOptions, listener: Listener) => {
    const key = JSON.stringify([experiment, options.attributes, "subject" in options, options.subject, options.flag]);
    const view = views.get(key) ?? { experiment, options, listeners: new Set() };
    views.set(key, view);
    const moved = view.path !== location.pathname;
    const age = Date.now() - (view.time ?? 0);
    const outdated = view.owner !== owner() || age > FRESH;
    if (moved || (!view.listeners.size && outdated)) {
      if (!view.listeners.size && (!isCurrent(view) || age > STALE)) {
        Object.assign(view, { answer: adopt(experiment, options), owner: owner() });
      }
      if (options.late) view.path = location.pathname;
      else if (!view.asking) ask(view);
    }
    view.listeners.add(listener);
    if (view.answer) listener(view.answer);
    return () => void view.listeners.delete(listener);
  };

  /** Forgets what nothing shows, and asks again for the rest. Without `redraw`, only for what is still waiting. */
  const reset = (redraw: boolean) => {
    for (const [key, view] of views) if (!view.listeners.size) views.delete(key);
    refresh((view) => redraw || !view.answer);
  };

  return { watch, reset };
};
