// The table of variants, for the chosen metric.

import { bar, effectText, scaleOf } from "./bars.js";
import { h } from "./dom.js";
import { chance, count, loss, mean, rough, share, UNDEFINED } from "./format.js";
import { cardHead, cell, choices, colourOf, isOver, select, swatch, tabs, term } from "./parts.js";

const MOST_ROWS = 10;
const MOST_TABS = 4;
const GOALS = { increase: "Higher is better", decrease: "Lower is better", none: "For information only" };

function metricPicker({ status, metric, choose }) {
  const options = choices(status.metrics.map(({ key }) => key));
  const pick = (key) => choose({ metric: key });
  if (options.length > MOST_TABS) return select(options, metric.key, pick, { "aria-label": "Metric" });
  return options.length > 1 && tabs("Metric", options, metric.key, pick);
}

function shownRows({ metric, allVariants }) {
  const all = [...metric.variants.keys()];
  if (all.length <= MOST_ROWS || allVariants) return all;
  const score = (at) => (at ? metric.variants[at].probability_best : 2);
  return all.sort((a, b) => score(b) - score(a)).slice(0, MOST_ROWS);
}

// Under a bandit, a change of weights or a covariate, a reader who divides the averages gets another lift.
function isAdjusted({ variants: results, comparisons }, at) {
  const lift = comparisons[at - 1]?.lift;
  return lift != null && results[0].mean > 0 && Math.abs(results[at].mean / results[0].mean - 1 - lift) > 0.01;
}

export function variants(view) {
  const { status, metric, experiment, keys } = view;
  const shown = shownRows(view);
  const scale = scaleOf(shown.map((at) => metric.comparisons[at - 1]));
  const headings = {
    weight: () => term("weight", "Traffic"),
    subjects: () => term("subjects", "Subjects"),
    mean: () => term("mean", metric.type === "conversion" ? "Rate" : "Average"),
    lift: () => term("lift", "Lift"),
    best: () => term("probability_best", "Chance best"),
    loss: () => term("expected_loss", "Expected loss"),
  };
  const informed = metric.variants.some(({ conversions }) => conversions);

  function row(at) {
    const [result, effect] = [metric.variants[at], metric.comparisons[at - 1]];
    const weight = isOver(status.state)
      ? Number(keys[at] === (status.winner ?? keys[0]))
      : status.variants[at].weight;
    const total =
      metric.type === "conversion"
        ? `${count(result.conversions)} converted`
        : `${rough(result.total)} in all`;
    const meter = h("i.meter", {
      style: { "--share": result.probability_best ?? 0, "--colour": colourOf(at) },
    });
    return h(
      "tr",
      h("th.lead", { scope: "row" }, swatch(colourOf(at), result.key)),
      cell(headings.weight(), share(weight)),
      cell(headings.subjects(), count(result.subjects)),
      cell(headings.mean(), h("strong", mean(metric, result.mean)), result.subjects > 0 && h("small", total)),
      cell(headings.lift(), effect ? effectText(metric, effect) : h("span.muted", "Baseline")),
      h("td.bar", bar(effect, scale, colourOf(at))),
      cell(headings.best(), informed ? [chance(result.probability_best), meter] : UNDEFINED),
      cell(headings.loss(), informed ? loss(metric, result.expected_loss) : UNDEFINED),
    );
  }

  const role = metric.guardrail
    ? "A guardrail"
    : metric === status.metrics[0]
      ? "The primary metric"
      : "A secondary metric";
  const heading = (name) => h("th.number", headings[name]());
  const oneSided = experiment.analysis.sides === 1 && !metric.guardrail;
  const confidence = `${+(100 * (1 - experiment.analysis.alpha)).toFixed(4)}% ${oneSided ? "one-sided bounds" : "interval"}`;
  return [
    cardHead(
      metric.key,
      `${role}. ${GOALS[metric.goal]}.`,
      metricPicker(view),
    ),
    h(
      "table.stacking",
      h(
        "thead",
        h(
          "tr",
          h("th", "Variant"),
          ["weight", "subjects", "mean", "lift"].map(heading),
          h("th.bar", term("interval", confidence)),
          ["best", "loss"].map(heading),
        ),
      ),
      h("tbody", shown.map(row)),
    ),
    shown.some((at) => isAdjusted(metric, at)) &&
      h(
        "p.muted.caveat",
        "A lift compares like with like, such as subjects who came at the same time, ",
        "so it can differ from what the overall figures beside it suggest.",
      ),
    keys.length > MOST_ROWS &&
      h(
        "p.more",
        h(
          "button.quiet",
          { onclick: () => view.set({ allVariants: !view.allVariants }) },
          view.allVariants
            ? "Show only the likeliest best"
            : `These are the likeliest best. Show all ${keys.length}`,
        ),
      ),
  ];
}
