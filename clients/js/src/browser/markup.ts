// Experiments made of data attributes. The observer runs before the browser paints, so nothing flickers.

import type { Preview } from "../types.js";
import { warn } from "../wire.js";
import type { Allocator } from "./client.js";
import { watchScreen } from "./screen.js";
import { setText } from "./text.js";

const OWNER = "[data-allocator]";
const BRANCH = "[data-allocator-show]";
const LONGEST_LOOK = 1000; // milliseconds: a hidden tab never tells what is on screen
const LABEL_DELAY = 500; // milliseconds within which a label passes a click on to its control

/** An element's tie to its experiment. */
interface Binding {
  key: string;
  answer?: Preview;
  release(): void;
}

const subjectOn = ({ dataset }: HTMLElement) =>
  "allocatorSubject" in dataset ? { subject: dataset.allocatorSubject } : {};
const keyOf = ({ dataset }: HTMLElement) => JSON.stringify([dataset.allocator, dataset.allocatorSubject]);

/**
 * Makes the page's `data-allocator` attributes work. With `arrivedLate`, the visitor is already reading the page's
 * defaults, which then stay. Returns the handler of clicks, for those that came before.
 */
export const applyMarkup = (client: Allocator, arrivedLate?: boolean) => {
  const bindings = new Map<HTMLElement, Binding>();
  const drawn = new Set<HTMLElement>();
  const wasHidden = new WeakMap<HTMLElement, HTMLElement["hidden"]>();
  const warned = new WeakSet<HTMLElement>();
  const answerFor = (element: HTMLElement) => bindings.get(element.closest(OWNER) as HTMLElement)?.answer;

  const textFor = (element: HTMLElement, payload: unknown) => {
    const field = element.dataset.allocatorText;
    if (!field && (!bindings.has(element) || element.querySelector(BRANCH))) return undefined;
    const value = field ? (payload as Record<string, unknown> | null | undefined)?.[field] : payload;
    // A number on a wrapper of other elements is more likely meant for its CSS than in place of them all.
    const fits =
      typeof value === "string" ||
      (field ? typeof value !== "object" : typeof value === "number" && !element.children[0]);
    if (value == null) return undefined;
    if (fits) return `${value}`;
    if ((field || typeof value === "number") && !warned.has(element)) {
      warned.add(element);
      warn(`the payload ${JSON.stringify(value)} is not shown: it needs text or a number, and an element of its own`);
    }
    return undefined;
  };

  const drawBranch = (element: HTMLElement, variant?: string | null) => {
    const own = element.dataset.allocatorShow;
    const branches = (own && element.closest(OWNER)?.querySelectorAll<HTMLElement>(BRANCH)) || [];
    // A variant for which the page has no branch keeps the markup as it is written.
    if ([...branches].some((branch) => branch.dataset.allocatorShow === variant)) {
      if (!wasHidden.has(element)) wasHidden.set(element, element.hidden);
      element.hidden = own !== variant;
    } else if (wasHidden.has(element)) {
      element.hidden = wasHidden.get(element) ?? false;
      wasHidden.delete(element);
    }
  };

  const draw = () => {
    const parts = new Set(document.querySelectorAll<HTMLElement>(`${OWNER},${BRANCH},[data-allocator-text]`));
    for (const element of parts) drawn.add(element);
    for (const element of drawn) {
      const answer = parts.has(element) ? answerFor(element) : undefined;
      setText(element, textFor(element, answer?.payload));
      drawBranch(element, answer?.variant);
      if (!parts.has(element)) drawn.delete(element);
    }
  };

  let drawing = false;
  const drawSoon = () => {
    if (drawing) return;
    drawing = true;
    queueMicrotask(() => {
      drawing = false;
      draw();
    });
  };

  const bind = (element: HTMLElement, late?: boolean) => {
    const { dataset, style } = element;
    const { visibility } = style;
    const reveal = () => {
      if (!binding.answer && style.visibility === "hidden") style.visibility = visibility;
    };
    let stopLooking = () => {};
    let firstLook = (_shown?: Preview) => {};
    const binding: Binding = {
      key: keyOf(element),
      release() {
        stopWatching();
        stopLooking();
        firstLook();
        reveal();
        delete dataset.allocatorVariant;
        bindings.delete(element);
      },
    };
    bindings.set(element, binding);
    style.visibility = "hidden";
    // A click that is made while the element is invisible counts for the variant that then appears.
    client.enrolFirst(new Promise((resolve) => (firstLook = resolve)));
    const stopWatching = client.watch(dataset.allocator ?? "", { ...subjectOn(element), late }, (answer) => {
      if (binding.answer) firstLook();
      reveal();
      binding.answer = answer;
      dataset.allocatorVariant = answer.variant ?? "";
      drawSoon();
      stopLooking();
      // After the drawing, which decides where the boxes are.
      queueMicrotask(() => {
        if (bindings.get(element) !== binding) return;
        stopLooking();
        stopLooking = watchScreen(element, (onScreen) => {
          firstLook(onScreen ? answer : undefined);
          if (onScreen) queueMicrotask(answer.seen);
        });
      });
      setTimeout(firstLook, LONGEST_LOOK);
    });
  };

  const update = (late?: boolean) => {
    // A framework may reuse an element for something else.
    for (const [element, binding] of bindings) {
      if (!element.isConnected || binding.key !== keyOf(element)) binding.release();
    }
    for (const element of document.querySelectorAll<HTMLElement>(OWNER)) {
      if (element.dataset.allocator && !bindings.has(element)) bind(element, late);
    }
    draw();
  };

  let onLabel: { click: MouseEvent; control: unknown; event?: string } | undefined;
  const clicked = (click: MouseEvent) => {
    const target = click.target as HTMLElement;
    const element = target.closest?.<HTMLElement>("[data-allocator-click]");
    const event = element?.dataset.allocatorClick;
    const isEcho =
      onLabel?.control === target &&
      onLabel.event === event &&
      !onLabel.click.defaultPrevented &&
      click.timeStamp - onLabel.click.timeStamp < LABEL_DELAY;
    const control = target.closest?.("label")?.control;
    onLabel = control && control !== target && !click.button ? { click, control, event } : undefined;
    if (!element || !event || click.button > 1 || isEcho) return;
    const owner = element.closest<HTMLElement>(OWNER) ?? element;
    const answer = answerFor(element);
    if (answer) answer.track(event);
    else client.track(event, { ...subjectOn(owner), experiment: owner.dataset.allocator || undefined });
  };

  const attributeFilter = ["", "-subject", "-text", "-show"].map((suffix) => `data-allocator${suffix}`);
  new MutationObserver(() => update()).observe(document, { childList: true, subtree: true, attributeFilter });
  addEventListener("DOMContentLoaded", () => update());
  addEventListener("click", clicked, true);
  addEventListener("auxclick", clicked, true);
  update(arrivedLate);
  return clicked;
};
