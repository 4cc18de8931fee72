// What an operator can do to an experiment.

import { changeExperiment, request } from "./api.js";
import { confirmAction } from "./dialog.js";
import { fill, h } from "./dom.js";
import { choices, isOver, select, toast } from "./parts.js";
import { reinstateDialog, restartDialog, retireDialog, startDialog } from "./repairs.js";

async function post(view, action, done, body) {
  await request("POST", `${view.path}/${action}`, body);
  toast(done);
}

const percentBox = (share) =>
  h("input", { type: "number", step: "any", required: true, min: 0, max: 100, value: +(100 * share).toPrecision(12) });
const shareIn = (box) => +(box.value / 100).toPrecision(12);

export function stopDialog(view) {
  const { keys, page } = view;
  const { action, variant } = page.decision;
  const over = isOver(page.state);
  const advised = action === "ship" ? variant : keys[0];
  let winner = over ? page.served : advised;
  const caution = h("p.caution");
  const enabled = page.variants.filter(({ disabled }) => !disabled).map(({ key }) => key);
  const box = percentBox(over ? view.experiment.traffic : 1);
  const share = h("label.field", h("span", "Percent who get it"), box, h("small", `The others get ${keys[0]}. You can raise it later.`));

  function pick(key) {
    winner = key;
    share.hidden = box.disabled = key === keys[0];
    const supported = key === keys[0] || key === advised;
    fill(
      caution,
      !supported && "The verdict is not to ship this variant, so it may be no better than the control.",
      key !== keys[0] && (action === "investigate" || page.decision.changed_rules) && ` ${page.decision.summary}`,
    );
  }

  pick(winner);
  confirmAction({
    title: over ? "Serve another variant" : "Stop and ship",
    body: [
      h("label.field", h("span", "Variant to serve"), select(choices(enabled), winner, pick)),
      share,
      caution,
      !over &&
        h(
          "p.muted",
          "Stopping is final: counting ends and cannot resume. You can still change what is served.",
        ),
    ],
    label: over ? "Serve it" : "Stop and ship",
    act() {
      const traffic = box.disabled ? 1 : shareIn(box);
      return post(view, "stop", `Serving ${winner} to ${traffic < 1 ? `${box.value}%` : "everyone"}`, { winner, traffic });
    },
  });
}

function trafficDialog(view) {
  const { page, keys } = view;
  const over = isOver(page.state);
  const box = percentBox(view.experiment.traffic);
  const slider = h("input", { type: "range", "aria-label": "Traffic", min: 0, max: 100, value: box.value });
  box.oninput = () => (slider.value = box.value);
  slider.oninput = () => (box.value = slider.value);
  confirmAction({
    title: over ? `Roll out ${page.served}` : "Set the traffic",
    body: [
      h("label.field", h("span", `Percent of eligible visitors ${over ? `who get ${page.served}` : "to enrol"}`), box),
      slider,
      h(
        "p.muted",
        over
          ? `The others get ${keys[0]}. Raising it takes ${page.served} from nobody, but lowering it does.`
          : "The others see the control and are not counted. Nobody who is enrolled changes variant.",
      ),
      page.ramp && h("p.caution", "Another traffic ends the ramp, which then rises no more."),
    ],
    label: "Set traffic",
    async act() {
      await changeExperiment(view.key, ({ state }) => {
        // After a stop the same field is the winner's share.
        if (isOver(state) !== over) throw new Error("The experiment was stopped or restarted meanwhile, so nothing was changed.");
        return { traffic: shareIn(box) };
      });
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
  const { state, served, superseded, retired } = view.page;
  const button = (text, open) => h("button", { onclick: () => open(view) }, text);
  const download = (path, text, query) =>
    h("a", { href: `${view.path}/${path}?${new URLSearchParams({ ...query, ...view.phase })}`, download: true }, text);
  const started = state !== "draft" && !superseded;
  const direct = (text, action, done) =>
    button(text, () => post(view, action, done).catch((error) => toast(error.message)));
  return h(
    ".buttons",
    // In a group of their own, so that an open menu keeps its place when the state changes.
    h(
      "span",
      state === "running" && direct("Pause", "pause", "Paused: nobody new is enrolled"),
      state === "draft" && button("Start now…", startDialog),
      state === "paused" && direct("Resume", "resume", "Resumed"),
      !isOver(state) && button("Traffic…", trafficDialog),
      served && served !== view.keys[0] && button("Rollout…", trafficDialog),
    ),
    h("a.button", { href: `#/experiments/${view.key}/edit`, hidden: superseded }, "Edit"),
    h("button.opens", { popovertarget: "menu" }, "More"),
    h(
      ".menu",
      { id: "menu", popover: true, onclick: () => document.getElementById("menu").hidePopover() },
      started && button(isOver(state) ? "Serve another variant…" : "Stop and ship…", stopDialog),
      started && state !== "archived" && button("Restart…", restartDialog),
      download("report", "Download the report", view.focus),
      state !== "archived" && [
        download("export", "Export subjects as CSV", { format: "csv" }),
        download("export", "Export subjects as Parquet", { format: "parquet" }),
        download("export/sidecar", "Download the export's sidecar"),
      ],
      view.journal && [
        h("a", { href: `v1/journal/enrolments?experiment=${view.key}`, download: true }, "Export enrolments as CSV"),
        h("a", { href: "v1/journal/events?format=parquet", download: true }, "Export all events as Parquet"),
      ],
      started && state === "stopped" && button("Archive…", archiveDialog),
      started && state === "archived" && (retired ? button("Reinstate…", reinstateDialog) : button("Retire…", retireDialog)),
      !superseded && h("button.bad", { onclick: () => deleteDialog(view) }, "Delete…"),
    ),
  );
}
