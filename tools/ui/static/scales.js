// How a column's values lie along an axis from 0 to 1. A missing value is null.
// A brush is kept as values and not as places, so it stays true when new runs stretch the axis.

import { format } from "./dom.js";

const MOST_TICKS = 10;
const collator = new Intl.Collator("en", { numeric: true });

// Missing values, then numbers, then text, as on the command line.
export function compare(a, b) {
  const rank = (value) => (value == null ? 0 : typeof value === "string" ? 2 : 1);
  if (rank(a) !== rank(b) || a == null) return rank(a) - rank(b);
  return typeof a === "string" ? collator.compare(a, b) : a - b;
}

// Values such as learning rates, which span powers of ten, crowd at one end of a linear axis.
export function needsLogScale(sorted) {
  const [low, middle, high] = [sorted[0], sorted[sorted.length >> 1], sorted.at(-1)];
  return low > 0 && high / low >= 50 && middle < high / 5;
}

export function scaleOf(values) {
  const levels = [...new Set(values)].sort(compare);
  const isNumeric = levels.every((value) => value === null || typeof value === "number");
  const { place, ticks } = isNumeric && levels.length > 6 ? continuous(levels) : discrete(levels);
  function brush(from, to) {
    const inside = levels.filter((value) => from <= place(value) && place(value) <= to);
    if (!inside.length) return { ends: [], text: "nothing", holds: () => false };
    const [low, high] = [inside[0], inside.at(-1)];
    const text = low === high ? format(low) : `${format(low)} to ${format(high)}`;
    const holds = (value) => compare(low, value) <= 0 && compare(value, high) <= 0;
    return { ends: [low, high], text, holds };
  }
  return { place, ticks, brush };
}

function discrete(levels) {
  const places = new Map(levels.map((value, i) => [value, i / (levels.length - 1)]));
  const named = levels.filter((_, i) => i % Math.ceil(levels.length / MOST_TICKS) === 0);
  const ticks = named.map((value) => ({ y: places.get(value), text: format(value) }));
  return { place: (value) => places.get(value) ?? 0, ticks };
}

function continuous(levels) {
  const numbers = levels.filter((value) => value !== null);
  const [stretch, unstretch] = needsLogScale(numbers) ? [Math.log, Math.exp] : [Number, Number];
  const [low, high] = [numbers[0], numbers.at(-1)].map(stretch);
  const floor = numbers.length < levels.length ? 0.12 : 0; // Missing values lie below the rest.
  const height = (share) => floor + (1 - floor) * share;
  const digits =
    3 + Math.max(0, Math.floor(Math.log10(Math.abs(numbers[0]) / (numbers.at(-1) - numbers[0]))));
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => ({
    y: height(share),
    text: String(+unstretch(low + share * (high - low)).toPrecision(Math.min(digits, 17))),
  }));
  return {
    place: (value) => (value === null ? 0 : height((stretch(value) - low) / (high - low))),
    ticks: floor ? [{ y: 0, text: format(null) }, ...ticks] : ticks,
  };
}
