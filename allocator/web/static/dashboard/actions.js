// What an operator can do to an experiment.

import { readExperiment, request, writeExperiment } from "./api.js";
import { confirmAction } from "./dialog.js";
import { fill, h } from "./dom.js";
import { choices, isOver, select, toast } from "./parts.js";

async function post(view, action, done, body) {
  await request("POST", `${view.path}/${action}`, body);
  toast(done);
}

export function stopDialog(view) {
  const { keys, page } = view;
  const { action, variant } = page.decision;
  const over = isOver(page.state);
  const advised = action === "ship" ? variant : keys[0];
  let winner = over ? page.served : advised;
  const caution = h("p.caution");

  function pick(key) {
    winner = key;
    const supported = key === keys[0] || key === advised;
    fill(
      caution,
      !supported && "The verdict is not to ship this variant, so it may be no better than the control.",
      key !== keys[0] && action === "investigate" && ` ${page.decision.summary}`,
    );
  }

  pick(winner);
  confirmAction({
    title: over ? "Serve another variant" : "Stop and ship",
    body: [
      h("label.field", h("span", "Serve to everyone"), select(choices(keys), winner, pick)),
      caution,
      !over &&
        h(
          "p.muted",
          "Stopping is final: counting ends and cannot resume. You can still change what is served.",
        ),
    ],
    label: over ? "Serve it" : "Stop and ship",
    act: () => post(view, "stop", `Serving ${winner} to everyone`, { winner, traffic: 1 }),
  });
}

function rampDialog(view) {
  const limits = { min: 0, max: 100, value: +(100 * view.experiment.traffic).toPrecision(12) };
  const box = h("input", { type: "number", step: "any", required: true, ...limits });
  const slider = h("input", { type: "range", "aria-label": "Traffic", ...limits });
  box.oninput = () => (slider.value = box.value);
  slider.oninput = () => (box.value = slider.value);
  confirmAction({
    title: "Ramp traffic",
    body: [
      h("label.field", h("span", "Percent of eligible visitors to enrol"), box),
      slider,
      h("p.muted", "The others see the control and are not counted. Nobody who is enrolled changes variant."),
    ],
    label: "Set traffic",
    async act() {
      const { experiment, etag } = await readExperiment(view.key);
      await writeExperiment(view.key, { ...experiment, traffic: +(box.value / 100).toPrecision(12) }, etag);
      toast(`Traffic is ${box.value}%`);
    },
  });
}

const archiveDialog = (view) =>
  confirmAction({
    title: `Archive ${view.key}?`,
    body: h(
      "p.muted",
      "Its record of each subject is erased for good. Results stay, and so does what is served.",
    ),
    label: "Archive",
    danger: true,
    act: () => post(view, "archive", "Archived"),
  });

function deleteDialog({ key, path }) {
  const typed = h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false" });
  confirmAction({
    title: `Delete ${key}?`,
    body: [
      h("p.muted", "Its results and subjects are erased for good, and your site falls back to its default."),
      h("label.field", h("span", `Type ${key} to confirm`), typed),
    ],
    label: "Delete for good",
    danger: true,
    async act() {
      if (typed.value.trim() !== key) throw new Error("That is not the experiment's key.");
      await request("DELETE", path);
      toast(`Deleted ${key}`);
      location.hash = "#/";
    },
  });
}

export function actions(view) {
  const { state } = view.page;
  const button = (text, open) => h("button", { onclick: () => open(view) }, text);
  const download = (path, text) => h("a", { href: `${view.path}/${path}`, download: true }, text);
  const direct = (text, action, done) =>
    button(text, () => post(view, action, done).catch((error) => toast(error.message)));
  return h(
    ".buttons",
    // In a group of their own, so that an open menu keeps its place when the state changes.
    h(
      "span",
      state === "running" && direct("Pause", "pause", "Paused: nobody new is enrolled"),
      state === "draft" && direct("Start now", "resume", "Started"),
      state === "paused" && direct("Resume", "resume", "Resumed"),
      !isOver(state) && button("Ramp", rampDialog),
    ),
    h("a.button", { href: `#/experiments/${view.key}/edit` }, "Edit"),
    h("button.opens", { popovertarget: "menu" }, "More"),
    h(
      ".menu",
      { id: "menu", popover: true, onclick: () => document.getElementById("menu").hidePopover() },
      button(isOver(state) ? "Serve another variant…" : "Stop and ship…", stopDialog),
      download(`report?${new URLSearchParams(view.focus)}`, "Download the report"),
      state !== "archived" && [
        download("export?format=csv", "Export subjects as CSV"),
        download("export?format=parquet", "Export subjects as Parquet"),
        download("export/sidecar", "Download the export's sidecar"),
      ],
      state === "stopped" && button("Archive…", archiveDialog),
      h("button.bad", { onclick: () => deleteDialog(view) }, "Delete…"),
    ),
  );
}
