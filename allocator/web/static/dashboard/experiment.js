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
import { cardHead, isOver, stateBadge, toast } from "./parts.js";
import { segments } from "./segments.js";
import { variants } from "./variants.js";
import { verdict } from "./verdict.js";

function heading(view) {
  const { key, experiment, status, connected } = view;
  return [
    h(
      "div",
      h("a.back", { href: "#/" }, "Experiments"),
      h(
        ".title",
        h("h1", key),
        h(
          ".chips",
          stateBadge(status.state),
          h("span", POLICIES[status.policy]),
          connected && !isOver(status.state) && h("span.live", "Live"),
        ),
      ),
      h("p.muted.summary", h("bdi", experiment.description)),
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
  const view = { key, path, focus, pair: null, connected: true, set, choose };
  let reloads = 0;
  const parts = new Map();
  const part = (selector, show) => {
    parts.set(show, h(selector));
    return parts.get(show);
  };

  function set(changed) {
    settle(Object.assign(view, changed));
    element.classList.toggle("unstarted", !view.status.subjects);
    for (const [show, where] of parts) patch(where, show(view));
  }

  function choose(changed) {
    Object.assign(focus, changed);
    set({ pair: null });
    history.replaceState(null, "", `#/experiments/${key}?${new URLSearchParams(focus)}`);
    charts.expire();
    reconnect();
  }

  // All but the status, which comes by the stream and must not be overtaken by an older one.
  async function reload() {
    const turn = ++reloads;
    const { experiment } = await readExperiment(key);
    const [log, preview] = await Promise.all([get(`${path}/log`), get(`${path}/preview`)]);
    if (turn === reloads) set({ experiment, log, previewKey: preview.preview_key });
  }

  async function load() {
    view.status = await get(`${path}/status`);
    await reload();
  }

  await load();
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
      load().catch((error) => {
        if (error.status === 404) {
          deleted.abort();
          fail(error);
        }
        throw error;
      }),
    onStatus: (status) => set({ status }),
    onCharts(update) {
      charts.show(update.charts);
      if (update.pair) set({ pair: update.pair });
      if (update.revision !== revision) reload().catch((error) => toast(error.message));
      revision = update.revision;
    },
    onConnection(connected) {
      patch(lost, !connected && "Connection lost, so these figures may be out of date. Trying again…");
      if (connected !== view.connected) set({ connected });
    },
  });
}
