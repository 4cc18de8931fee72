// Numbers, times and the server's own words, as a reader sees them.

export const UNDEFINED = "–";

function formatter(options) {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? UNDEFINED : format(value).replace("-", "−"));
}

const digits = {
  maximumSignificantDigits: 3,
  minimumSignificantDigits: 3,
  roundingPriority: "morePrecision",
};
const twoDecimals = { ...digits, maximumFractionDigits: 2, minimumFractionDigits: 2 };
const oneDecimal = { style: "percent", minimumFractionDigits: 1, maximumFractionDigits: 1 };
const wholeOrThreeDigits = {
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
};
const signed = { signDisplay: "exceptZero" };

export const count = formatter({ maximumFractionDigits: 0 });
export const share = formatter({
  style: "percent",
  maximumFractionDigits: 1,
  maximumSignificantDigits: 2,
  roundingPriority: "morePrecision",
});
export const change = formatter({ ...wholeOrThreeDigits, ...signed });
export const rough = formatter(wholeOrThreeDigits);
const number = formatter(twoDecimals);
const rate = formatter({ style: "percent", ...twoDecimals });
const percent = formatter(oneDecimal);
const smallLift = formatter({ ...oneDecimal, ...signed });
const largeLift = formatter({ style: "percent", maximumFractionDigits: 0, ...signed });
const hugeLift = formatter({
  style: "percent",
  notation: "scientific",
  maximumSignificantDigits: 2,
  ...signed,
});

export const lift = (value) => (value < 2 ? smallLift : value < 10_000 ? largeLift : hugeLift)(value);
export const range = (ends, show = lift) => (ends ? `${show(ends[0])} to ${show(ends[1])}` : UNDEFINED);
export const mean = (metric, value) => (metric.type === "conversion" ? rate : number)(value);
export const pValue = (value) => (value < 0.001 ? "<0.001" : value.toFixed(3));
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export function difference(metric, value) {
  return metric.type === "conversion" && value != null ? `${change(100 * value)} pt` : change(value);
}

export function loss(metric, value) {
  if (value == null) return UNDEFINED;
  const [size, unit] = metric.type === "conversion" ? [100 * value, " pt"] : [value, ""];
  return (size < 0.001 ? "<0.001" : rough(size)) + unit;
}

// Rounding never turns likely into certain.
export function chance(value) {
  if (value == null) return UNDEFINED;
  return value > 0.999 ? ">99.9%" : value < 0.001 ? "<0.1%" : percent(value);
}

export const UNITS = { day: 86_400, hour: 3600, minute: 60, second: 1 };

export function duration(seconds) {
  const [unit, length] = Object.entries(UNITS).find(([, length]) => seconds >= 2 * length) ?? ["second", 1];
  return plural(Math.max(1, Math.round(seconds / length)), unit);
}

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const moment = (seconds) => clock.format(1000 * seconds);

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const POLICIES = {
  fixed: "Fixed split",
  thompson: "Thompson bandit",
  top_two: "Top-two bandit",
  epsilon_greedy: "Epsilon-greedy bandit",
};
