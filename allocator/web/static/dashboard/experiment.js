// One experiment's page: it holds the state, and has each part show it.

import { actions } from "./actions.js";
import { experimentPath, get, readExperiment } from "./api.js";
import { arrivals } from "./arrivals.js";
import { chartGrid } from "./charts.js";
import { fill, h, patch } from "./dom.js";
import { exclusions } from "./exclusions.js";
import { guardrails, health } from "./health.js";
import { install, previews } from "./install.js";
import { lastList } from "./list.js";
import { ownerAndTags } from "./list-rows.js";
import { follow } from "./live.js";
import { changes, latestChanges } from "./log.js";
import { may } from "./me.js";
import { comparison } from "./pair.js";
import { select, stateBadge, toast } from "./parts.js";
import { audience, plan } from "./plan.js";
import { serving } from "./repairs.js";
import { segments } from "./segments.js";
import { variants } from "./variants.js";
import { notices, verdict } from "./verdict.js";

function phasePicker({ key, page, lastPhase }) {
  const phases = Array.from({ length: lastPhase }, (_, at) => [at + 1, `Phase ${at + 1}${at + 1 === lastPhase ? " (current)" : ""}`]);
  const go = (phase) => (location.hash = `#/experiments/${key}${phase === lastPhase ? "" : `?phase=${phase}`}`);
  return lastPhase > 1 && select(phases, page.phase, go, { "aria-label": "Phase" });
}

function heading(view) {
  const { key, experiment, page } = view;
  return [
    h(
      "div",
      h("a.back", { href: lastList.address }, "Experiments"),
      h(
        ".title",
        h("h1", key),
        h(
          ".chips",
          stateBadge(page.state),
          h("span", page.policy),
        ),
        phasePicker(view),
      ),
      h("p.muted.summary", h("bdi", experiment.description)),
      ownerAndTags(experiment),
    ),
    actions(view),
  ];
}

// Keeps the chosen metric and pair to ones that exist. The server chooses what is then left out.
function forgetUnknown(focus, { metrics, variants }) {
  const has = (list, wanted) => list.some(({ key }) => key === wanted);
  if (!has(metrics, focus.metric)) delete focus.metric;
  if (!has(variants, focus.baseline)) focus.baseline = variants[0].key;
  if (!has(variants, focus.variant) || focus.variant === focus.baseline) delete focus.variant;
}

export async function experimentPage({ element, signal, fail, key, query }) {
  document.title = `${key} · Allocator`;
  const path = experimentPath(key);
  const focus = Object.fromEntries([...query].filter(([name, value]) => value && ["metric", "baseline", "variant"].includes(name)));
  const phase = query.has("phase") ? { phase: query.get("phase") } : {};
  const asked = () => new URLSearchParams({ ...focus, ...phase });
  let noteCharts;
  const charted = new Promise((resolve) => (noteCharts = resolve));
  const view = { key, path, focus, phase, set, choose, charted };
  let reloads = 0;
  // Until the reader chooses a pair, it follows the results. The address always has it, so a link shows the same.
  let following = history.state?.following ?? !query.has("variant");
  const showInAddress = () => history.replaceState({ following }, "", `#/experiments/${key}?${asked()}`);
  const parts = new Map();
  const part = (selector, show) => {
    parts.set(show, h(selector));
    return parts.get(show);
  };

  function set(changed) {
    const { metrics } = Object.assign(view, changed).page;
    view.keys = metrics[0].variants.map(({ row }) => row.key);
    view.metric = metrics.find(({ key }) => key === focus.metric) ?? metrics[0];
    element.classList.toggle("unstarted", !view.page.subjects);
    for (const [show, where] of parts) patch(where, show(view));
  }

  function choose(changed, byReader = true) {
    if (byReader && changed.variant) following = false;
    Object.assign(focus, changed);
    set({});
    showInAddress();
    charts.expire();
    reconnect();
  }

  // All but the results, which come by the stream and must not be overtaken by older ones.
  // It shows them once `alongside` is done too.
  async function reload(alongside) {
    const turn = ++reloads;
    const [{ experiment }, log, preview, setup] = await Promise.all(
      [readExperiment(key, phase), latestChanges(key), get(`${path}/preview`), get(`v1/dashboard?experiment=${key}`), alongside],
    );
    if (turn === reloads) set({ experiment, log, previewKey: preview.preview_key, journal: setup.journal, lastPhase: setup.phase });
  }

  async function loadResults() {
    const read = () => get(`${path}/page?${asked()}`);
    view.page = await read().catch(async (error) => {
      if (error.status !== 400) throw error;
      forgetUnknown(focus, (await readExperiment(key, phase)).experiment);
      return read();
    });
    Object.assign(focus, { ...view.page.focus, ...focus });
  }

  const load = () => reload(loadResults());

  await load();
  if (signal.aborted) return;
  showInAddress();
  const charts = chartGrid(signal);
  const lost = h("p.lost", { role: "status" });
  fill(
    element,
    lost,
    part("header.page-head", heading),
    part("ul.notices", notices),
    part("section.card.flush.verdict", verdict),
    part("section.card.flush.results", variants),
    h(".columns", part("section.card.audience", audience), part("section.card.plan", plan)),
    h(".columns", part("section.card.serving", serving), part("section.card.exclusions", exclusions)),
    part("section.pair", comparison),
    charts.element,
    h(".columns", part("section.card.health", health), part("section.card.guardrails", guardrails)),
    part("section.card.flush", segments),
    !view.page.superseded && [may("export_subjects") && arrivals(view, signal), part("section.card", install)],
    h(".columns", !view.page.superseded && part("section.card", previews), part("section.card.history", changes)),
  );
  set({});

  const deleted = new AbortController();
  let revision;
  const reconnect = follow({
    signal: AbortSignal.any([signal, deleted.signal]),
    url: () => `${path}/stream?page=true&charts=true&${asked()}`,
    prepare: () =>
      load().catch((error) => {
        if (error.status === 404) {
          deleted.abort();
          fail(error);
        }
        throw error;
      }),
    onPage(page) {
      set({ page });
      if (following && page.foremost !== focus.variant) choose({ variant: page.foremost }, false);
    },
    onCharts(update) {
      charts.show(update.charts);
      noteCharts();
      if (update.revision !== revision) reload().catch((error) => toast(error.message));
      revision = update.revision;
    },
    onConnection(connected) {
      patch(lost, !connected && "Connection lost, so these figures may be out of date. Trying again…");
    },
  });
}
