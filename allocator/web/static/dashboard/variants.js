// The table of variants, for the chosen metric.

import { bar, effectText, scaleOf } from "./bars.js";
import { h } from "./dom.js";
import { chance, count, loss, mean, rough, share, UNDEFINED } from "./format.js";
import { cardHead, choices, colourOf, isOver, select, swatch, tabs, term } from "./parts.js";

const MOST_ROWS = 10;
const MOST_TABS = 4;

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

export function variants(view) {
  const { status, metric, experiment, keys } = view;
  const shown = shownRows(view);
  const scale = scaleOf(shown.map((at) => metric.comparisons[at - 1]));
  const average = metric.type === "conversion" ? "Rate" : "Average";
  const informed = metric.variants.some(({ conversions }) => conversions);

  function row(at) {
    const [result, effect] = [metric.variants[at], metric.comparisons[at - 1]];
    const weight = isOver(status.state) ? Number(keys[at] === (status.winner ?? keys[0])) : status.variants[at].weight;
    const total = metric.type === "conversion" ? `${count(result.conversions)} converted` : `${rough(result.total)} in all`;
    const cell = (label, ...content) => h("td.number", { "data-label": label }, content);
    const meter = h("i.meter", { style: { "--share": result.probability_best ?? 0, "--colour": colourOf(at) } });
    return h(
      "tr",
      h("th.lead", { scope: "row" }, swatch(colourOf(at), result.key)),
      cell("Traffic", share(weight)),
      cell("Subjects", count(result.subjects)),
      cell(average, h("strong", mean(metric, result.mean)), result.subjects > 0 && h("small", total)),
      h("td.number.effect", { "data-label": "Lift" }, effect ? effectText(metric, effect) : h("span.muted", "Baseline")),
      h("td.bar", bar(effect, scale, colourOf(at))),
      cell("Chance best", informed ? [chance(result.probability_best), meter] : UNDEFINED),
      cell("Expected loss", informed ? loss(metric, result.expected_loss) : UNDEFINED),
    );
  }

  const role = metric.guardrail ? "A guardrail" : metric === status.metrics[0] ? "The primary metric" : "A secondary metric";
  const heading = (key, label) => h("th.number", term(key, label));
  const oneSided = experiment.analysis.sides === 1 && !metric.guardrail;
  const confidence = `${+(100 * (1 - experiment.analysis.alpha)).toFixed(4)}% ${oneSided ? "one-sided bounds" : "interval"}`;
  return [
    cardHead(metric.key, `${role}. ${metric.goal === "increase" ? "Higher" : "Lower"} is better.`, metricPicker(view)),
    h(
      "table.stacking",
      h(
        "thead",
        h(
          "tr",
          h("th", "Variant"),
          heading("weight", "Traffic"),
          heading("subjects", "Subjects"),
          heading("mean", average),
          heading("lift", "Lift"),
          h("th.bar", term("interval", confidence)),
          heading("probability_best", "Chance best"),
          heading("expected_loss", "Expected loss"),
        ),
      ),
      h("tbody", shown.map(row)),
    ),
    keys.length > MOST_ROWS &&
      h(
        "p.more",
        h(
          "button.quiet",
          { onclick: () => view.set({ allVariants: !view.allVariants }) },
          view.allVariants ? "Show only the likeliest best" : `These are the likeliest best. Show all ${keys.length}`,
        ),
      ),
  ];
}
