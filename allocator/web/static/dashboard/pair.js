// Choosing two variants for the charts, and the test of that pair.

import { h } from "./dom.js";
import { chance, change, count, lift, pValue, range, rough, share } from "./format.js";
import { choices, CONVINCING, figure, select, term } from "./parts.js";

function facts({ baseline, sequential, bayesian, matured, variance_removed: removed }, { goal }) {
  const closed = matured?.lift != null;
  return h(
    "dl.card.flush.figures",
    figure(
      term("probability_better", goal === "none" ? "Chance to be higher" : "Chance to be better"),
      chance(bayesian.probability_better),
      ["than ", h("bdi", baseline)],
    ),
    figure(
      term("p_value", "P-value"),
      pValue(sequential.p_value),
      term("significant", sequential.significant ? "significant" : "not significant"),
    ),
    figure(
      term("matured", "Lift in closed windows"),
      lift(matured?.lift),
      closed ? `${range(matured.lift_interval)}, ${count(matured.subjects)} subjects` : "none to go on yet",
    ),
    goal !== "none" &&
      bayesian.gain_per_1000 != null &&
      figure(
        term("stakes", "Gain per 1,000 subjects"),
        change(bayesian.gain_per_1000),
        `at a risk of ${bayesian.risk_per_1000 < 0.01 ? "under 0.01" : rough(bayesian.risk_per_1000)}`,
      ),
    removed != null && figure(term("variance_removed", "Variance removed"), share(removed), "by a covariate"),
  );
}

function caveat({ sequential, bayesian: { probability_better: better } }, experiment) {
  // A one-sided test never calls a variant worse, however many subjects come.
  const likely = better >= CONVINCING || (experiment.analysis.sides === 2 && 1 - better >= CONVINCING);
  if (sequential.significant || better == null || !likely) return null;
  return h(
    "p.muted.caveat",
    h("strong", `Likely ${better > 0.5 ? "better" : "worse"}, but not proven. `),
    "The chance, and the charts of the likely lift, are the best guess from the data so far. ",
    "The p-value and the interval must hold however often you look, so they need more subjects. ",
    experiment.policy.type !== "fixed" && "A bandit sends few to a variant that is behind, which delays proof.",
  );
}

export function comparison({ keys, focus, metric, pair, experiment, choose }) {
  // Picking the one on the other side swaps the two.
  const picker = (label, side, other) =>
    select(
      choices(keys),
      focus[side],
      (key) => choose({ [side]: key, [other]: key === focus[other] ? focus[side] : focus[other] }),
      { "aria-label": label },
    );
  const tested = [...metric.comparisons, pair].find(
    (one) => one?.variant === focus.variant && one.baseline === focus.baseline,
  );
  return [
    h(
      ".picker",
      h("h2", "Compare"),
      picker("Variant", "variant", "baseline"),
      h("span.muted", "against"),
      picker("Baseline", "baseline", "variant"),
    ),
    tested?.difference != null && [
      facts(tested, metric),
      metric.goal !== "none" && metric.trusted !== false && caveat(tested, experiment),
    ],
  ];
}
