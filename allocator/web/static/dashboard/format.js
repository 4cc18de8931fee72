// What a page formats for itself: its own counts and times. The figures of results come formatted.

export const UNDEFINED = "-";

export const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;

export const percent = (share) => `${+(100 * share).toPrecision(12)}%`;

export const UNITS = { day: 86_400, hour: 3600, minute: 60, second: 1 };

export function duration(seconds) {
  const [unit, length] = Object.entries({ year: 365 * UNITS.day, ...UNITS }).find(([, length]) => seconds >= 2 * length) ?? ["second", 1];
  const amount = Math.max(1, Math.round(seconds / length));
  return `${count(amount)} ${unit}${amount === 1 ? "" : "s"}`;
}

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const moment = (seconds) => clock.format(1000 * seconds);

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
