// The chosen variant against the control within each segment, and each segment's weights.

import { bar, effectText, scaleOf } from "./bars.js";
import { h } from "./dom.js";
import { count, mean, share } from "./format.js";
import { badge, cardHead, cell, colourOf, swatch, term } from "./parts.js";
import { TERMS } from "./terms.js";

function weights(variants, at) {
  const slice = ({ key, weight }, index) =>
    h("i", {
      title: `${key}: ${share(weight)}`,
      style: { "flex-grow": weight, background: colourOf(index) },
    });
  return [
    h(".shares", variants.map(slice)),
    h("small", `${share(variants[at].weight)} to `, h("bdi", variants[at].key)),
  ];
}

export function segments({ status, metric, focus, keys, experiment }) {
  if (!status.segments.length) return null;
  const at = keys.indexOf(focus.variant) || keys.indexOf(focus.baseline);
  const resultOf = (segment) => segment.metrics.find(({ key }) => key === metric.key);
  const title = [`${metric.key} by segment`, badge("plain", "Exploratory")];
  // A very large experiment's status has one metric by segment, and the stream is yet to bring this one.
  if (!resultOf(status.segments[0])) return cardHead(title, "Loading…");
  const scale = scaleOf(status.segments.map((segment) => resultOf(segment).comparisons[at - 1]));
  const { by } = experiment.policy;

  function row(segment) {
    const { variants, comparisons } = resultOf(segment);
    return h(
      "tr",
      h(
        "th.lead",
        { scope: "row" },
        h("bdi", segment.value ?? "Other or none"),
        segment.sample_ratio.alarm && badge("bad", "Uneven split"),
        h("small", h("bdi", segment.attribute)),
      ),
      cell("Subjects", count(segment.subjects)),
      [0, at].map((index) => cell(keys[index], mean(metric, variants[index].mean))),
      cell(term("lift", "Lift"), effectText(metric, comparisons[at - 1])),
      h("td.bar", bar(comparisons[at - 1], scale, colourOf(at))),
      by && cell("Traffic", segment.attribute === by && weights(segment.variants, at)),
    );
  }

  return [
    cardHead(title, TERMS.segments),
    h(
      "table.stacking",
      h(
        "thead",
        h(
          "tr",
          h("th", "Segment"),
          h("th.number", "Subjects"),
          [0, at].map((index) => h("th.number", swatch(colourOf(index), keys[index]))),
          h("th.number", term("lift", "Lift")),
          h("th.bar", term("interval", "Interval")),
          by && h("th.number", term("weight", "Traffic")),
        ),
      ),
      h("tbody", status.segments.map(row)),
    ),
  ];
}
