// @ts-check
// The latest events, each with whether it counted. Asking is costly, so it asks only while it is open and in sight.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { fieldsOf } from "./fields.js";
import { badge, explained } from "./parts.js";
import { seenEvents } from "./seen.js";

const PAUSE_MS = 2000;
const TYPING_MS = 300;
const RESULTS = { counted: ["good", "counted"], uncounted: ["warn", "not counted"], unknown: ["plain", "not known"] };
const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "short", timeStyle: "medium" });

const outcome = ({ metric, result, why }) => h("div", h("bdi", metric), " ", badge(...RESULTS[result]), why && h("small", explained(why)));

function row({ received, event, subject, with_token: withToken, outcomes, timestamp, value, properties = {} }) {
  const details = [
    value != null && `value ${value}`,
    timestamp && `dated ${clock.format(new Date(timestamp))}`,
    ...Object.entries(properties).map(([name, text]) => `${name}: ${text}`),
  ].filter(Boolean);
  return h(
    "li",
    h("div", h("strong", h("bdi", event)), h("small", details.map((text, at) => [at > 0 && " · ", h("bdi", text)]))),
    h("div", outcomes.length ? outcomes.map(outcome) : h("span.muted", "No metric here listens for it")),
    h("div", clock.format(new Date(received)), h("small", `${subject.slice(0, 8)}, ${withToken ? "from a backend" : "without a token"}`)),
  );
}

export function arrivals({ path, journal }, signal) {
  const summary = h("summary", h("h2", "Arriving events"), h("span.muted", "Whether each one counted, and why not."));
  if (!journal) {
    return h("details.card.arrivals", summary, h("p.muted", "This needs a journal: start the server with --journal."));
  }
  const filter = {};
  const [list, problem] = [h("div", h("p.muted", "Looking…")), h("p.error", { role: "status" })];
  const name = fieldsOf(filter, "").text("event", "Only events named", {
    type: "search",
    maxlength: 64,
    suggest: () => seenEvents(journal).events(),
    afterwards: () => askIn(TYPING_MS),
  });
  const element = h("details.card.arrivals", { ontoggle: () => askIn(0) }, summary, name, problem, list);
  let timer;
  let inSight = false;
  let asking = false;

  function askIn(delay) {
    clearTimeout(timer);
    timer = setTimeout(ask, delay);
  }

  function show(found) {
    const none = filter.event ? "No event of exactly this name has come." : "No event has come since the experiment was made.";
    patch(problem);
    patch(list, found.length ? h("ol.log.scrolling", { tabindex: 0, "aria-label": "Arriving events" }, found.map(row)) : h("p.muted", none));
  }

  async function ask() {
    if (asking || !element.open || !inSight || document.hidden || signal.aborted) return;
    const { event } = filter;
    asking = true;
    try {
      const found = await get(`${path}/arrivals?${new URLSearchParams(filter)}`);
      if (event === filter.event) show(found);
    } catch (error) {
      patch(problem, explained(/** @type {Error} */ (error).message));
    }
    asking = false;
    askIn(event === filter.event ? PAUSE_MS : 0);
  }

  const watcher = new IntersectionObserver((entries) => {
    inSight = entries[entries.length - 1].isIntersecting;
    askIn(0);
  });
  watcher.observe(element);
  document.addEventListener("visibilitychange", () => askIn(0), { signal });
  signal.addEventListener("abort", () => watcher.disconnect());
  return element;
}
