// The table of variants, for the chosen metric.

import { bar, effectText, scaleOf } from "./bars.js";
import { h } from "./dom.js";
import { badge, cardHead, cell, choices, colourOf, select, swatch, tabs, term } from "./parts.js";

const MOST_ROWS = 10;
const MOST_TABS = 4;

function metricPicker({ page, metric, choose }) {
  const options = choices(page.metrics.map(({ key }) => key));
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
  const { page, metric, keys } = view;
  const shown = shownRows(view);
  const scale = scaleOf(shown.map((at) => metric.variants[at].row.effect));
  const label = (name) => term(name, name === "mean" ? metric.mean_label : undefined);

  function row(at) {
    const { row: result, chance_best: chance, expected_loss: loss, probability_best: best } = metric.variants[at];
    const meter = best !== null && h("i.meter", { style: { "--share": best, "--colour": colourOf(at) } });
    return h(
      "tr",
      h("th.lead", { scope: "row" }, swatch(colourOf(at), result.key), page.variants[at].disabled && badge("bad", "disabled")),
      cell(label("weight"), page.weights[at]),
      cell(label("subjects"), result.subjects),
      cell(label("mean"), h("strong", result.mean), h("small", result.labelled_total)),
      cell(label("lift"), result.effect ? effectText(result.effect) : h("span.muted", "Baseline")),
      h("td.bar", bar(result.effect, scale, colourOf(at))),
      cell(label("probability_best"), chance, meter),
      cell(label("expected_loss"), loss),
    );
  }

  const heading = (name) => h("th.number", label(name));
  return [
    cardHead(metric.key, metric.note, metricPicker(view)),
    h(
      "table.stacking",
      h(
        "thead",
        h(
          "tr",
          h("th", "Variant"),
          ["weight", "subjects", "mean", "lift"].map(heading),
          h("th.bar", term("interval", metric.interval_label)),
          ["probability_best", "expected_loss"].map(heading),
        ),
      ),
      h("tbody", shown.map(row)),
    ),
    metric.caveat && h("p.muted.caveat", metric.caveat),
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
