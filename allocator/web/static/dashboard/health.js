// Whether the data can be trusted, and whether a variant does harm.

import { h } from "./dom.js";
import { count, lift, plural, pValue, range, share } from "./format.js";
import { cardHead, isOver, term } from "./parts.js";
import { TERMS } from "./terms.js";

const SIGNS = { good: "✓", plain: "…", warn: "!", bad: "!" };
const MOST_NAMED = 5;

const CAUSES = {
  not_enrolled: "The subject was not in the experiment",
  before_enrolment: "Dated before the subject was enrolled",
  window_closed: "After the metric's window had closed",
  after_stop: "After the experiment was stopped",
  needs_server_token: "Sent without the server token",
  nothing_to_refund: "A refund of an order that did not count, or was already refunded",
  too_many_events: "The subject had reached its limit of event ids",
};

const check = (tone, title, ...notes) =>
  h(
    "li",
    h(`span.sign.${tone}`, { "aria-hidden": "true" }, SIGNS[tone]),
    h("div", h("strong", title), notes),
  );

function uncounted({ key, uncounted: causes }) {
  const rows = Object.entries(causes).filter(([, events]) => events);
  const total = rows.reduce((sum, [, events]) => sum + events, 0);
  const row = ([cause, events]) => h("p.split.muted", h("span", CAUSES[cause] ?? cause), count(events));
  return (
    total > 0 &&
    check("plain", term("uncounted", `${plural(total, "event")} did not count toward ${key}`), rows.map(row))
  );
}

// The variants that are furthest from their share.
function shares(variants, { expected, seen }) {
  const gap = (at) => Math.abs(seen[at] - expected[at]);
  const row = (at) =>
    h("p.split.muted", h("bdi", variants[at].key), `${share(seen[at])} seen, ${share(expected[at])} expected`);
  return [...variants.keys()].sort((a, b) => gap(b) - gap(a)).slice(0, MOST_NAMED).map(row);
}

export function health({ status }) {
  const { sample_ratio: ratio, warnings } = status.health;
  const split = ratio.alarm
    ? "The split is uneven"
    : status.subjects
      ? "The split is as promised"
      : "No split to check yet";
  const missed = status.metrics.map(uncounted).filter(Boolean);
  return [
    cardHead("Health", "Whether these data can be taken at face value."),
    h(
      "ul.checks",
      check(
        ratio.alarm ? "bad" : status.subjects ? "good" : "plain",
        term("sample_ratio", split),
        status.subjects > 0 && h("p.muted", `Sample ratio test, p-value ${pValue(ratio.p_value)}`),
        ratio.alarm && shares(status.variants, ratio),
      ),
      warnings.map((warning) => check("warn", warning)),
      missed.length ? missed : check("good", term("uncounted", "No event was left uncounted")),
    ),
  ];
}

function guardrail({ key, comparisons, variants, trusted = true }) {
  const harmed = comparisons.filter((one) => one.guardrail?.harmed);
  const open = comparisons.filter((one) => one.guardrail?.margin_met === false);
  const cleared = comparisons.every((one) => one.guardrail?.margin_met);
  const named = harmed.length ? harmed : open.length ? open : comparisons;
  const lines = named
    .slice(0, MOST_NAMED)
    .filter((one) => one.lift != null || harmed.length)
    .map((one) =>
      h("p.split.muted", h("bdi", one.variant), `${lift(one.lift)} (${range(one.sequential.lift_interval)})`),
    );
  if (named.length > MOST_NAMED) lines.push(h("p.muted", `and ${named.length - MOST_NAMED} more`));
  if (harmed.length) return check("bad", `${key} is harmed`, lines);
  if (!variants.some(({ conversions }) => conversions)) return check("plain", `No ${key} event has come yet`);
  if (open.length) return check("plain", `Harm to ${key} is not ruled out yet`, lines);
  if (comparisons.every((one) => one.difference == null)) return check("plain", `No data on ${key} yet`);
  if (!trusted) return check("plain", `The uneven split may hide harm to ${key}`, lines);
  return check("good", cleared ? `Harm to ${key} is within its margin` : `No clear harm to ${key}`, lines);
}

export function guardrails({ status }) {
  const guarded = status.metrics.filter((metric) => metric.guardrail);
  return [
    cardHead("Guardrails", TERMS.guardrail),
    guarded.length
      ? h("ul.checks", guarded.map(guardrail))
      : h("p.muted", `This experiment has none.${isOver(status.state) ? "" : " Add one, such as errors or refunds, under Edit."}`),
  ];
}
