// One experiment's page: it holds the state, and has each part show it.

import { actions } from "./actions.js";
import { experimentPath, get, readExperiment } from "./api.js";
import { chartGrid } from "./charts.js";
import { fill, h, patch } from "./dom.js";
import { moment, POLICIES } from "./format.js";
import { guardrails, health } from "./health.js";
import { install, previews } from "./install.js";
import { follow } from "./live.js";
import { comparison } from "./pair.js";
import { cardHead, stateBadge, toast } from "./parts.js";
import { segments } from "./segments.js";
import { variants } from "./variants.js";
import { verdict } from "./verdict.js";

function heading(view) {
  const { key, experiment, status, connected } = view;
  return [
    h(
      "div",
      h("a.back", { href: "#/" }, "Experiments"),
      h(".title", h("h1", key), stateBadge(status.state)),
      h(
        "p.muted.summary",
        experiment.description && h("bdi", experiment.description),
        h("span", POLICIES[status.policy]),
        h(connected ? "span.live" : "span", connected ? "Live" : "Not live"),
      ),
    ),
    actions(view),
  ];
}

const changes = ({ log }) => [
  cardHead("Changes"),
  h(
    "ol.log.scrolling",
    { tabindex: 0, "aria-label": "Changes" },
    log.map(({ at, text }) => h("li", h("bdi", text), h("time.muted", moment(at)))),
  ),
];

// Keeps the chosen metric and pair to ones that exist. By default the pair is the control and its best rival.
function settle(view) {
  const { status, focus } = view;
  view.keys = status.variants.map(({ key }) => key);
  view.metric = status.metrics.find(({ key }) => key === focus.metric) ?? status.metrics[0];
  focus.metric = view.metric.key;
  if (!view.keys.includes(focus.baseline)) focus.baseline = view.keys[0];
  const rivals = status.metrics[0].variants.filter(({ key }) => key !== focus.baseline);
  if (!rivals.some(({ key }) => key === focus.variant)) {
    const score = (one) => (one.key === status.decision.variant ? 2 : one.subjects && one.probability_best);
    focus.variant = rivals.reduce((best, one) => (score(one) > score(best) ? one : best)).key;
  }
}

export async function experimentPage({ element, signal, fail, key, query }) {
  document.title = `${key} · Allocator`;
  const path = experimentPath(key);
  const focus = Object.fromEntries(["metric", "baseline", "variant"].map((name) => [name, query.get(name)]));
  const view = { key, path, focus, connected: true, set, choose, reload };
  const parts = new Map();
  const part = (selector, show) => {
    parts.set(show, h(selector));
    return parts.get(show);
  };

  function set(changed) {
    settle(Object.assign(view, changed));
    for (const [show, where] of parts) patch(where, show(view));
  }

  function choose(changed) {
    Object.assign(focus, changed);
    set({});
    history.replaceState(null, "", `#/experiments/${key}?${new URLSearchParams(focus)}`);
    charts.expire();
    reconnect();
  }

  async function reload() {
    const { experiment } = await readExperiment(key);
    const [status, log, preview] = await Promise.all(["status", "log", "preview"].map((name) => get(`${path}/${name}`)));
    set({ experiment, status, log, previewKey: preview.preview_key });
  }

  await reload();
  if (signal.aborted) return;
  const charts = chartGrid(signal);
  const lost = h("p.lost", { role: "status" });
  fill(
    element,
    lost,
    part("header.page-head", heading),
    part("section.card.flush.verdict", verdict),
    part("section.card.flush.results", variants),
    part("section.pair", comparison),
    charts.element,
    h(".columns", part("section.card", health), part("section.card", guardrails)),
    part("section.card.flush", segments),
    part("section.card", install),
    h(".columns", part("section.card", previews), part("section.card", changes)),
  );
  set({});

  const deleted = new AbortController();
  let revision;
  const reconnect = follow({
    signal: AbortSignal.any([signal, deleted.signal]),
    url: () => `${path}/stream?charts=true&${new URLSearchParams(focus)}`,
    prepare: () =>
      reload().catch((error) => {
        if (error.status === 404) {
          deleted.abort();
          fail(error);
        }
        throw error;
      }),
    onStatus: (status) => set({ status }),
    onCharts(update) {
      charts.show(update.charts);
      if (update.revision !== revision) reload().catch((error) => toast(error.message));
      revision = update.revision;
    },
    onConnection(connected) {
      patch(lost, !connected && "Connection lost, so these figures may be out of date. Trying again…");
      if (connected !== view.connected) set({ connected });
    },
  });
}
