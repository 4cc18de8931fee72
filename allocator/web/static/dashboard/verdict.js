// What to do, in plain words, and the few figures behind it.

import { stopDialog } from "./actions.js";
import { h } from "./dom.js";
import { chance, count, duration, lift, rough, share, UNDEFINED } from "./format.js";
import { CONVINCING, figure, isOver, term, VERDICTS } from "./parts.js";

const ALARMS = {
  sample_ratio: "Do not trust these results yet",
  withdrawn: "Verdict withdrawn",
  trade_off: "Weigh a trade-off",
};

function headline({ decision, state, subjects }) {
  const name = h("bdi", decision.variant);
  if (decision.reason in ALARMS) return ALARMS[decision.reason];
  if (decision.action === "ship") return isOver(state) ? [name, " won"] : ["Ship ", name];
  if (decision.action === "leading") return [name, isOver(state) ? " was leading" : " is leading"];
  if (decision.action !== "wait") return VERDICTS[decision.action].label;
  return isOver(state)
    ? "No clear winner"
    : subjects
      ? "Too early to call"
      : "Waiting for the first subjects";
}

function favourite(primary) {
  if (primary.trusted === false) return null;
  const best = primary.variants.reduce((a, b) => (b.probability_best > a.probability_best ? b : a));
  return best.subjects && primary.variants.some(({ conversions }) => conversions) ? best : null;
}

function likeliest(best, { variants }) {
  const label = term("probability_best", "Likeliest best");
  if (!best) return figure(label, UNDEFINED);
  const retired = variants.some(({ key, weight }) => key === best.key && weight === 0) ? "; retired" : "";
  return figure(label, h("bdi", { title: best.key }, best.key), `${chance(best.probability_best)} chance${retired}`);
}

// Where lower is better, a gain is fewer events.
function gain({ bandit, subjects, metrics }) {
  const sign = metrics[0].goal === "decrease" ? -1 : 1;
  const amount = Math.round(10 * sign * bandit.gain) / 10;
  const relative = bandit.relative_gain == null ? "" : `, ${lift(sign * bandit.relative_gain)}`;
  return figure(
    term("bandit_gain", "Against an equal split"),
    subjects ? `${rough(Math.abs(amount))} ${amount < 0 ? "fewer" : "more"}` : UNDEFINED,
    bandit.metric + relative,
  );
}

function serving({ status, experiment, keys }) {
  if (isOver(status.state))
    return figure("Serving", h("bdi", status.winner ?? keys[0]), "since it was stopped");
  if (status.enrolment_ended_at) return figure("Traffic", "Ended", "it stops when windows have closed");
  if (status.state === "paused") return figure("Traffic", "Paused", "nobody new is enrolled");
  return figure("Traffic", share(experiment.traffic), "of eligible visitors");
}

function needed({ subjects_needed: subjects, seconds_needed: seconds }) {
  if (!subjects && !seconds) return null;
  const more = subjects ? `${count(subjects)} more subjects` : "for windows to close";
  return figure("Answer expected in", seconds ? duration(seconds) : UNDEFINED, more);
}

export function verdict(view) {
  const { status } = view;
  const { action, explanation } = status.decision;
  const { tone, sign } = VERDICTS[action];
  const best = favourite(status.metrics[0]);
  const final = action === "ship" || action === "keep_control";
  const offer = !isOver(status.state) && { ship: "Ship it…", keep_control: "Stop…" }[action];
  return [
    h(
      `.call.${tone}`,
      h("span.sign", { "aria-hidden": "true" }, sign),
      h(
        "div",
        h("h2", { "aria-live": "polite" }, headline(status)),
        h("p", explanation),
        action === "wait" &&
          best?.probability_best >= CONVINCING &&
          h(
            "small",
            h("bdi", best.key),
            " is the best guess so far. A verdict needs more: proof that holds however often you look.",
          ),
        final &&
          h(
            "small",
            "A verdict goes by ",
            term("matured", "closed windows"),
            ". The table has everyone so far.",
          ),
      ),
      offer && h("button.primary", { onclick: () => stopDialog(view) }, offer),
    ),
    h(
      "dl.figures",
      figure(term("subjects", "Subjects"), count(status.subjects), `in ${status.variants.length} variants`),
      likeliest(best, view.experiment),
      serving(view),
      status.bandit && gain(status),
      needed(status.decision),
    ),
  ];
}
