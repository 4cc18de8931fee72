// What to do, in plain words, and the few figures behind it.

import { stopDialog } from "./actions.js";
import { h } from "./dom.js";
import { capital, chance, change, count, duration, lift, share, UNDEFINED } from "./format.js";
import { figure, isOver, term, VERDICTS } from "./parts.js";

function headline({ decision, state, subjects }) {
  const name = h("bdi", decision.variant);
  if (decision.action === "ship") return isOver(state) ? [name, " won"] : ["Ship ", name];
  if (decision.action === "leading") return [name, isOver(state) ? " was leading" : " is leading"];
  if (decision.action !== "wait") return VERDICTS[decision.action].label;
  return isOver(state)
    ? "No clear winner"
    : subjects
      ? "Too early to call"
      : "Waiting for the first subjects";
}

function likeliest(primary) {
  const label = term("probability_best", "Likeliest best");
  const best = primary.variants.reduce((a, b) => (b.probability_best > a.probability_best ? b : a));
  if (!best.subjects || !primary.variants.some(({ conversions }) => conversions))
    return figure(label, UNDEFINED);
  return figure(label, h("bdi", { title: best.key }, best.key), `${chance(best.probability_best)} chance`);
}

function gain({ bandit, subjects }) {
  const relative = bandit.relative_gain == null ? "" : `, ${lift(bandit.relative_gain)}`;
  return figure(
    term("bandit_gain", "Gain over an equal split"),
    subjects ? change(Math.round(10 * bandit.gain) / 10) : UNDEFINED,
    bandit.metric + relative,
  );
}

function serving({ status, experiment, keys }) {
  if (isOver(status.state))
    return figure("Serving", h("bdi", status.winner ?? keys[0]), "since it was stopped");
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
  const { action, variant, summary } = status.decision;
  const { tone, sign } = VERDICTS[action];
  const [opening, ...rest] = summary.split(": ");
  const repeats = [`Ship ${variant}`, "Too early to call"].includes(opening);
  const final = action === "ship" || action === "keep_control";
  const offer = !isOver(status.state) && { ship: "Ship it…", keep_control: "Stop…" }[action];
  return [
    h(
      `.call.${tone}`,
      h("span.sign", { "aria-hidden": "true" }, sign),
      h(
        "div",
        h("h2", { "aria-live": "polite" }, headline(status)),
        h("p", repeats && rest.length ? capital(rest.join(": ")) : summary),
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
      likeliest(status.metrics[0]),
      serving(view),
      status.bandit && gain(status),
      needed(status.decision),
    ),
  ];
}
