// The form's two lists: variants and metrics.

import { h } from "./dom.js";
import { fieldsOf } from "./fields.js";
import { colourOf } from "./parts.js";

export const KEY = {
  required: "",
  maxlength: 64,
  pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]*",
  title: "Use letters, digits, _ . and -, starting with a letter or digit.",
};

const TYPES = [
  ["conversion", "Did it happen?"],
  ["count", "How many times?"],
  ["value", "Sum of values"],
  ["ratio", "Ratio of two metrics"],
];
const GOALS = [
  ["increase", "Higher"],
  ["decrease", "Lower"],
];
const NEITHER = ["none", "Neither: for information"];
const SENDERS = [
  [undefined, "Default for the type"],
  [true, "Only the backend"],
  [false, "Browsers too"],
];
const MODELS = [
  ["normal", "Normal"],
  ["lognormal", "Log-normal (skewed)"],
];

// The fields that a type refuses.
const FOREIGN = {
  conversion: ["cap", "model", "numerator", "denominator"],
  count: ["model", "numerator", "denominator"],
  value: ["numerator", "denominator"],
  ratio: ["cap", "model", "event", "window", "server_only"],
};

const opened = new WeakSet();

function listButton(text, label, disabled, change, redraw) {
  function onclick() {
    change();
    redraw();
  }
  return h(
    text === "×" ? "button.quiet.remove" : "button",
    { onclick, disabled, "aria-label": label, "data-path": label },
    text,
  );
}

export function variantFields({ draft, locked, redraw }) {
  const { variants, policy } = draft;

  function row(variant, at) {
    const field = fieldsOf(variant, `variants[${at}]`);
    return h(
      ".item",
      { "data-path": `variants[${at}]`, style: { "--colour": colourOf(at) } },
      h(
        ".fields",
        field.text("key", at ? `Variant ${at}` : "Control", {
          required: "",
          maxlength: 64,
          disabled: locked,
        }),
        field.number("weight", policy.type === "fixed" ? "Weight" : "Weight (0 retires it)", {
          min: 0,
          placeholder: 1,
        }),
        field.json("payload", "Payload (JSON, optional)", { placeholder: '{"colour": "green"}' }),
      ),
      !locked &&
        listButton("×", `Remove variant ${at}`, variants.length <= 2, () => variants.splice(at, 1), redraw),
      h("p.error"),
    );
  }

  const add = () => variants.push({});
  return [
    variants.map(row),
    !locked && listButton("Add a variant", "Add a variant", variants.length >= 100, add, redraw),
  ];
}

export function metricFields({ draft, lockedMetrics, redraw }) {
  const { metrics } = draft;

  function row(metric, at) {
    const disabled = at < lockedMetrics;
    const field = fieldsOf(metric, `metrics[${at}]`, { disabled });
    const { type = "conversion" } = metric;
    const part = { ...KEY, placeholder: "A metric's key" };

    function retyped() {
      for (const name of FOREIGN[metric.type]) delete metric[name];
      redraw();
    }

    function guarded() {
      if (!metric.guardrail) delete metric.margin;
      else if (metric.goal === "none") delete metric.goal;
      redraw();
    }

    // Most guardrails are things to have less of, so a guess at the goal would hide their harm.
    const unchosen = metric.guardrail && !metric.goal;
    const goals = unchosen ? [[undefined, "Choose…"], ...GOALS] : at && !metric.guardrail ? [...GOALS, NEITHER] : GOALS;

    const more = h(
      "details",
      { open: opened.has(metric), ontoggle: () => (more.open ? opened.add(metric) : opened.delete(metric)) },
      h("summary", "More options"),
      h(
        ".fields",
        type !== "ratio" && field.text("event", "Event", { placeholder: "The metric's key", maxlength: 64 }),
        type !== "ratio" && field.choice("server_only", "Who may send it", SENDERS),
        !FOREIGN[type].includes("cap") &&
          field.number("cap", "Cap", { min: 0, help: "The most that one subject adds." }),
        type === "value" && field.choice("model", "Model", MODELS),
        field.json("prior", "Prior (JSON)", { placeholder: '{"from": "control"}' }),
      ),
    );
    return h(
      ".item",
      { "data-path": `metrics[${at}]` },
      h(
        ".fields",
        field.text("key", at ? `Metric ${at + 1}` : "Primary metric", { ...KEY, placeholder: "purchase" }),
        field.choice("type", "Measures", TYPES, { then: retyped }),
        type === "ratio"
          ? [field.text("numerator", "Numerator", part), field.text("denominator", "Denominator", part)]
          : field.duration("window", "Counts for", { required: "" }),
        field.choice("goal", "Better when", goals, {
          then: guarded,
          disabled: disabled && (!at || draft.state === "archived"),
        }),
        (at > 0 || metric.guardrail) &&
          field.tick("guardrail", "Guardrail", { then: guarded, help: "Clear harm blocks shipping." }),
        metric.guardrail &&
          field.percent("margin", "Margin", { help: "Wait until harm of this size is ruled out." }),
      ),
      !disabled &&
        listButton("×", `Remove metric ${at + 1}`, metrics.length <= 1, () => metrics.splice(at, 1), redraw),
      more,
      h("p.error"),
    );
  }

  const add = () => metrics.push({ window: "P7D" });
  return [metrics.map(row), listButton("Add a metric", "Add a metric", metrics.length >= 20, add, redraw)];
}
