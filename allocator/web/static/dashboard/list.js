// All experiments at a glance.

import { listExperiments } from "./api.js";
import { fill, h, patch } from "./dom.js";
import { capital, count, percent, UNDEFINED } from "./format.js";
import { ALARMS, POLICIES, SIGNS, VERDICTS } from "./labels.js";
import { badge, cell, explained, isOver, stateBadge, tabs } from "./parts.js";

const REFRESH_MS = 1000;
const MOST_ROWS = 200;
const STATES = ["running", "paused", "draft", "stopped", "archived"];

const STEPS = [
  ["Create an experiment", "Name two or more variants, and the event that means success."],
  ["Add it to your site", "Copy a few lines for the browser, Python or plain HTTP."],
  ["Read the verdict", "Results arrive live, and stay valid however often you look."],
];

const newButton = (text) => h("a.button.primary", { href: "#/new" }, text);

const firstSteps = () =>
  h(
    "section.card.empty",
    h("h2", "Run your first experiment"),
    h(
      "ol.steps",
      STEPS.map(([title, text]) => h("li", h("strong", title), h("span.muted", text))),
    ),
    newButton("Create an experiment"),
    h("p.muted", explained("Just looking? `allocator demo` runs samples with simulated visitors.")),
  );

function verdict({ decision, state, subjects, alarms }) {
  const { tone, ...names } = VERDICTS[decision];
  const label = names[isOver(state) ? "over" : subjects ? "running" : "empty"] ?? names.running;
  const alarm = (name) => name.replace(/^(\w+):?/, (_, code) => `${ALARMS[code] ?? code} `).trim();
  return [
    badge(tone, decision === "wait" ? label : `${SIGNS[tone]} ${label}`),
    alarms.map((name) => h("small.bad", alarm(name))),
  ];
}

const row = (one) =>
  h(
    "tr",
    h(
      "th.lead",
      { scope: "row" },
      h("a", { href: `#/experiments/${one.key}` }, one.key),
      h("small", h("bdi", one.description)),
    ),
    h("td", stateBadge(one.state), h("small", one.serving ? ["Serving ", h("bdi", one.serving), one.rollout < 1 && ` to ${percent(one.rollout)}`] : POLICIES[one.policy])),
    cell("Subjects", count(one.subjects)),
    h("td", h("span.label", "Leader"), h("bdi", one.leader ?? UNDEFINED)),
    h("td", h("span.label", "Verdict"), verdict(one)),
  );

function table(found) {
  if (!found.length) return h(".empty.muted", "No experiment matches.");
  const headings = ["Experiment", "State", "Subjects", "Leader", "Verdict"];
  return [
    h(
      "table.stacking.experiments",
      h(
        "thead",
        h(
          "tr",
          headings.map((text) => h(text === "Subjects" ? "th.number" : "th", text)),
        ),
      ),
      h("tbody", found.slice(0, MOST_ROWS).map(row)),
    ),
    found.length > MOST_ROWS &&
      h("p.more.muted", `${count(found.length - MOST_ROWS)} more: search to find them.`),
  ];
}

export async function listPage({ element, signal }) {
  document.title = "Experiments · Allocator";
  let all = await listExperiments();
  let state = null;
  const search = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": "Search experiments",
    oninput: render,
  });
  const [filter, body, lost] = [h("div"), h("div"), h("p.lost", { role: "status" })];
  const tools = h(".toolbar", search, filter);
  fill(
    element,
    lost,
    h("header.page-head", h("h1", "Experiments"), newButton("New experiment")),
    tools,
    body,
  );

  function choose(chosen) {
    state = chosen;
    render();
  }

  function render() {
    const words = search.value.toLowerCase().split(/\s+/);
    const matches = (one) =>
      words.every((word) => `${one.key} ${one.description}`.toLowerCase().includes(word));
    const found = all
      .filter((one) => (!state || one.state === state) && matches(one))
      .sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
    tools.hidden = !all.length;
    patch(filter, tabs("State", [[null, "All"], ...STATES.map((one) => [one, capital(one)])], state, choose));
    patch(body, all.length ? h("section.card.flush", table(found)) : firstSteps());
  }

  render();
  while (!signal.aborted) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (document.hidden || signal.aborted) continue;
    try {
      all = await listExperiments();
      patch(lost);
      render();
    } catch {
      patch(lost, "Connection lost, so this list may be out of date. Trying again…");
    }
  }
}
