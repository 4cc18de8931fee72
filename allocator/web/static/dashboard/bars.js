// A lift and its interval: in figures, and as a bar on a scale that a table's rows share.

import { h } from "./dom.js";
import { UNDEFINED } from "./format.js";
import { badge } from "./parts.js";

const WIDEST = 3; // times the usual interval: a wider one runs off the end, rather than shrink all the others

// Gives a function from a lift to its place, from 0 to 100. Halving and doubling are equally far from zero.
export function scaleOf(effects) {
  const stretch = (value) => Math.log1p(Math.max(value, -0.999_999));
  const ends = effects.map((effect) => effect?.lift_interval?.map(stretch)).filter(Boolean);
  const reaches = ends.map(([low, high]) => Math.max(-low, high)).sort((a, b) => a - b);
  const limit = WIDEST * reaches[Math.floor((reaches.length - 1) / 2)];
  const lifts = effects.map((effect) => stretch(effect?.lift ?? 0));
  const low = Math.min(0, ...lifts, ...ends.map(([end]) => Math.max(end, -limit)));
  const high = Math.max(0, ...lifts, ...ends.map(([, end]) => Math.min(end, limit)));
  return (value) => (high > low ? 4 + (92 * (stretch(value) - low)) / (high - low) : 50);
}

export function bar(effect, scale, colour) {
  const ends = effect?.lift_interval;
  const place = (value) => `${Math.max(0, Math.min(100, scale(value))).toFixed(1)}%`;
  const style = { "--zero": place(0), "--colour": colour };
  if (!ends) return h(".range", { style });
  Object.assign(style, { "--low": place(ends[0]), "--high": place(ends[1]), "--at": place(effect.lift) });
  const open = scale(ends[1]) > 100 ? "open-high" : scale(ends[0]) < 0 ? "open-low" : "";
  return h(".range", { style, role: "img", "aria-label": effect.interval }, h(`i.span.${open}`), h("i.point"));
}

export const effectText = ({ size, interval, badge: finding }) =>
  size === UNDEFINED ? size : [h("strong", size), finding && badge(...finding), h("small", interval)];
