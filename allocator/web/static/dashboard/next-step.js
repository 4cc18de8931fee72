// @ts-check
// What to do about the verdict "Investigate": a sentence, the way to the evidence, and the repair if there is one.

import { stopDialog } from "./actions.js";
import { h } from "./dom.js";
import { may } from "./me.js";
import { isOver } from "./parts.js";
import { disableDialog, restartDialog } from "./repairs.js";

const button = (text, onclick) => h("button", { onclick }, text);
const edit = ({ key }, text) => h("a.button", { href: `#/experiments/${key}/edit?at=metrics` }, text);
const stop = (view) => button("Choose what to ship…", () => stopDialog(view));

// By the decision's `reason`. `card` is the class of the card that has the evidence.
const STEPS = {
  sample_ratio: {
    text: "Look for what loses one variant's visitors, such as a redirect, a cache or an error. Mend it, and then restart.",
    card: "health",
    repairs: (view) => button("Restart…", () => restartDialog(view)),
  },
  guardrail_harm: {
    text: "Disable the variant, so that its subjects get the control while it is mended.",
    card: "guardrails",
    repairs(view) {
      const { variants, decision } = view.page;
      return button("Disable it…", () => disableDialog(view, variants.find(({ key }) => key === decision.variant)));
    },
  },
  trade_off: {
    text: "Ship the variant if its gain is worth the loss, or else keep the control.",
    card: "results",
    repairs: (view) => [edit(view, "Change the goal"), stop(view)],
  },
  margin_undefined: {
    text: "Look at the guardrail's events. Ship the variant if they are few enough, or else keep the control.",
    card: "guardrails",
    repairs: stop,
  },
  outlier: {
    text: "Check the large value in your own records. If it is false, exclude that subject. If it is real, cap the metric.",
    card: "health",
    repairs: (view) => view.journal && edit(view, "Set a cap"),
  },
  suspect_source: {
    text: "Exclude the source that the notice above names. If it is your own backend, give it a backend's token and restart.",
  },
  withdrawn: {
    text: "Do not act on the earlier verdict. Keep the experiment running until it has a new one.",
    card: "history",
  },
};

function afterTheStop(view) {
  const { served } = view.page;
  if (!served || served === view.keys[0]) return { text: "The control is served, so there is nothing to undo.", repairs: null };
  return {
    text: ["If this speaks against ", h("bdi", served), ", which is being served, roll back to the control."],
    repairs: () => button("Roll back…", () => stopDialog(view, view.keys[0])),
  };
}

function chooseHarmedMetric({ page, choose }) {
  const isHarmed = ({ row }) => row.key === page.decision.variant && row.effect?.badge?.[0] === "bad";
  const harmed = page.metrics.find(({ variants }) => variants.some(isHarmed));
  if (harmed) choose({ metric: harmed.key });
}

export function nextStep(view) {
  const { decision, state, superseded } = view.page;
  if (decision.action !== "investigate" || superseded) return null;
  const { text, card, repairs } = { ...STEPS[decision.reason], ...(isOver(state) && afterTheStop(view)) };

  function show() {
    if (decision.reason === "trade_off") chooseHarmedMetric(view);
    const scroll = () => document.querySelector(`section.${card}`)?.scrollIntoView({ block: "center" });
    scroll();
    view.charted.then(scroll); // On a slow connection the charts come later, and push it down.
  }

  return h(
    ".next-step",
    h("p", h("strong", may("edit_experiments") ? "Next step. " : "Next step, for an editor. "), text),
    h(".buttons", card && button("See the evidence", show), may("edit_experiments") && repairs?.(view)),
  );
}
