// Creating and editing an experiment.

import { experimentPath, get, parseExactly, readExperiment } from "./api.js";
import { fill, h } from "./dom.js";
import { SECTIONS } from "./form-sections.js";
import { explained, isOver } from "./parts.js";
import { saveForm } from "./saving.js";
import { seenEvents } from "./seen.js";

const LOCKED = "It has data, so what would change their meaning is locked, such as its variants' keys and its test.";
const RESTARTING = "Anything may change, as the new phase counts from nothing. The results so far stay readable.";

const blank = () => ({
  traffic: 1,
  variants: [{ key: "control" }, { key: "treatment" }],
  metrics: [{ window: "P7D" }],
  policy: { type: "fixed" },
  analysis: { alpha: 0.05 },
});

function showError(place, message) {
  fill(place.querySelector(":scope > .error"), explained(message));
  if (place.matches(".field")) place.querySelector("input, select, textarea").ariaInvalid = "true";
  place.closest("details")?.setAttribute("open", "");
}

function reveal(place) {
  place.querySelector("[aria-invalid]")?.focus({ preventScroll: true });
  place.querySelector(":scope > .error").scrollIntoView({ block: "center" });
}

// The server writes "`window` must be … - at `$.metrics[0]`". Finds the narrowest place that this names.
function locate(element, detail) {
  const [, message, at = ""] = /^(.*?)(?: - at `\$\.?(.*)`)?$/s.exec(detail);
  const names = [...message.matchAll(/`([\w.]+)`/g)].map(([, name]) => (at ? `${at}.${name}` : name));
  const outer = [...at.matchAll(/[.[]/g)].map(({ index }) => at.slice(0, index)).reverse();
  const places = new Map(
    [...element.querySelectorAll("[data-path]")].map((place) => [place.dataset.path, place]),
  );
  return [
    [...names, at, `${at}.url`, `${at}.key`, ...outer].map((path) => places.get(path)).find(Boolean),
    message,
  ];
}

// A new phase has no winner, and leaves the traffic to its ramp or to what it was before the stop.
function forRestart({ state, winner, ramp_step: step, traffic, ...rest }) {
  return isOver(state) || rest.ramp ? rest : { ...rest, traffic };
}

export async function formPage({ element, signal, key, query }) {
  const creating = !key;
  const restarting = !creating && query.has("restart");
  const title = creating ? "New experiment" : `${restarting ? "Restart" : "Edit"} ${key}`;
  document.title = `${title} · Allocator`;
  const { experiment, etag } = creating ? { experiment: blank() } : await readExperiment(key);
  const saved = parseExactly(JSON.stringify(experiment));
  const draft = restarting ? forRestart(experiment) : experiment;
  const setup = await get(`v1/dashboard?${new URLSearchParams(creating ? {} : { experiment: key })}`);
  const locked =
    !creating && !restarting && (isOver(draft.state) || (await get(`${experimentPath(key)}/status`)).subjects > 0);
  const form = {
    draft,
    saved,
    etag,
    creating,
    restarting,
    locked,
    journal: setup.journal,
    seen: seenEvents(setup.journal),
    countedSegments: setup.counted_segments,
    lockedMetrics: locked && (!setup.journal || draft.state === "archived") ? draft.metrics.length : 0,
    layer: { ...draft.layer },
    webhook: typeof draft.webhook === "string" ? { url: draft.webhook } : { ...draft.webhook },
    plan: {},
    redraw,
  };
  const sections = h(".page");
  const save = h("button.primary", { type: "submit" }, creating ? "Create experiment" : restarting ? "Restart…" : "Save changes");
  const back = creating ? "#/" : `#/experiments/${key}`;
  const footer = h(
    "footer.save",
    h("p.error", { role: "alert" }),
    h("a.button", { href: back }, "Cancel"),
    save,
  );
  let edited = false;

  function redraw() {
    const focused = document.activeElement.closest("[data-path]")?.dataset.path;
    const section = ({ path, title, note, show }) =>
      h(
        "section.part",
        h("header", h("h2", title), note && h("p.muted", note)),
        h(".card", { "data-path": path }, show(form), h("p.error")),
      );
    fill(sections, SECTIONS.map(section));
    const place = [...sections.querySelectorAll("[data-path]")].find(
      ({ dataset }) => dataset.path === focused,
    );
    (place?.querySelector("input, select, textarea") ?? place)?.focus({ preventScroll: true });
  }

  function clearErrors(within) {
    for (const error of within.querySelectorAll(".error")) fill(error);
    for (const input of within.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
  }

  function oninput({ target }) {
    edited = true;
    if (target.ariaInvalid) clearErrors(target.closest(".field"));
    form.onedit?.();
  }

  async function onsubmit(event) {
    event.preventDefault();
    clearErrors(element);
    const invalid = [...event.target.elements].filter((input) => input.willValidate && !input.validity.valid);
    for (const input of invalid) {
      showError(
        input.closest(".field"),
        input.validity.patternMismatch ? input.title : input.validationMessage,
      );
    }
    if (invalid.length) return reveal(invalid[0].closest(".field"));
    save.disabled = true;
    try {
      await saveForm(form);
    } catch (error) {
      const [place = footer, message] = locate(sections, error.message);
      showError(place, message);
      reveal(place);
    }
    save.disabled = false;
  }

  addEventListener("beforeunload", (event) => edited && event.preventDefault(), { signal });
  fill(
    element,
    h(
      "header.page-head",
      h(
        "div",
        h("a.back", { href: back }, key ?? "Experiments"),
        h("h1", title),
        locked && h("p.muted", LOCKED, " ", draft.state !== "archived" && h("a", { href: `${back}/edit?restart` }, "Restart it to change anything.")),
        restarting && h("p.muted", RESTARTING),
      ),
    ),
    h("form.page", { novalidate: true, onsubmit, oninput }, sections, footer),
  );
  redraw();
  if (query.get("at") === "variants") sections.querySelector('[data-path="variants"]').scrollIntoView();
}
