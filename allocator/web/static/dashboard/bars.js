// A lift and its interval: in figures, and as a bar on a scale that a table's rows share.

import { h } from "./dom.js";
import { difference, lift, range, UNDEFINED } from "./format.js";
import { badge } from "./parts.js";

const WIDEST = 3; // times the usual interval: a wider one runs off the end, rather than shrink all the others

// Gives a function from a lift to its place, from 0 to 100. Halving and doubling are equally far from zero.
export function scaleOf(effects) {
  const stretch = (value) => Math.log1p(Math.max(value, -0.999_999));
  const ends = effects.map((effect) => effect?.sequential.lift_interval?.map(stretch)).filter(Boolean);
  const reaches = ends.map(([low, high]) => Math.max(-low, high)).sort((a, b) => a - b);
  const limit = WIDEST * reaches[Math.floor((reaches.length - 1) / 2)];
  const lifts = effects.map((effect) => stretch(effect?.lift ?? 0));
  const low = Math.min(0, ...lifts, ...ends.map(([end]) => Math.max(end, -limit)));
  const high = Math.max(0, ...lifts, ...ends.map(([, end]) => Math.min(end, limit)));
  return (value) => (high > low ? 4 + (92 * (stretch(value) - low)) / (high - low) : 50);
}

export function bar(effect, scale, colour) {
  const ends = effect?.sequential.lift_interval;
  const place = (value) => `${Math.max(0, Math.min(100, scale(value))).toFixed(1)}%`;
  const style = { "--zero": place(0), "--colour": colour };
  if (!ends) return h(".range", { style });
  Object.assign(style, { "--low": place(ends[0]), "--high": place(ends[1]), "--at": place(effect.lift) });
  const open = scale(ends[1]) > 100 ? "open-high" : scale(ends[0]) < 0 ? "open-low" : "";
  return h(".range", { style, role: "img", "aria-label": range(ends) }, h(`i.span.${open}`), h("i.point"));
}

// A tone and a word. Nothing is better or worse without a goal, or where the split is broken.
function direction({ goal, trusted = true }, effect) {
  const higher = effect.difference > 0;
  if (goal === "none" || !trusted) return ["plain", higher ? "higher" : "lower"];
  return higher === (goal === "increase") ? ["good", "better"] : ["bad", "worse"];
}

// Where there is no lift, as against a baseline of zero, the difference stands in.
export function effectText(metric, effect) {
  if (effect.difference == null) return UNDEFINED;
  const { significant, lift_interval: lifts, difference_interval: differences } = effect.sequential;
  const absolute = (value) => difference(metric, value);
  const relative = effect.lift != null;
  return [
    h("strong", relative ? lift(effect.lift) : absolute(effect.difference)),
    significant && badge(...direction(metric, effect)),
    h("small", relative ? range(lifts) : range(differences, absolute)),
  ];
}
