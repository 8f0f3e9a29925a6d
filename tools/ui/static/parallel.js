// Parallel coordinates of the picked columns. Dragging along an axis narrows the runs.

import { draw, listen, needsLogScale, plain, short } from "./charts.js";
import { format } from "./dom.js";
import { compare } from "./run-table.js";

const NOT_AXES = ["run", "remark", "error", "started", "updated"];
const MOST_TICKS = 12;

export function isBrushed(row, brushes) {
  return [...brushes].every(([name, { ranges, place }]) =>
    ranges.some(([low, high]) => low <= place(row[name]) && place(row[name]) <= high),
  );
}

export async function drawParallel(target, { rows, picked, scores }, brushes, onbrush) {
  const varies = (name) => rows.some((row) => row[name] !== rows[0][name]);
  const names = picked.filter((name) => !NOT_AXES.includes(name) && varies(name));
  const scales = names.map((name) => scale(rows.map((row) => row[name])));
  for (const [name, brush] of brushes) {
    const isSameScale = scales[names.indexOf(name)]?.key === brush.key;
    if (!isSameScale) brushes.delete(name);
  }
  target.parentElement.hidden = !names.length;
  if (!names.length) return;

  const dimensions = names.map((name, i) => ({
    label: plain(short(name, 26)),
    values: rows.map((row) => scales[i].place(row[name])),
    constraintrange: brushes.get(name)?.ranges,
    ...scales[i].ticks,
  }));
  const coloured = dimensions[names.findLastIndex((name) => scores.includes(name))];
  const colorscale = [[0, "#f0a030"], [0.5, "#3aa6a0"], [1, "#1d3fa8"]];
  const line = coloured ? { color: coloured.values, colorscale } : { color: "#2563c9" };
  const trace = { type: "parcoords", dimensions, line, tickfont: { size: 11 }, labelfont: { size: 12 } };
  await draw(target, [trace], { margin: { l: 80, r: 80, t: 46, b: 22 } });
  listen(target, "plotly_restyle", () => {
    brushes.clear();
    for (const dimension of target.data[0].dimensions) {
      const [i, range] = [dimensions.indexOf(dimension), dimension.constraintrange];
      if (!range?.length) continue;
      brushes.set(names[i], { ...scales[i], ranges: Array.isArray(range[0]) ? range : [range] });
    }
    onbrush();
  });
}

// `place` puts a value on the axis. Scales with the same `key` put it in the same place.
function scale(values) {
  const known = values.filter((value) => value != null);
  const levels = [...new Set(values)].sort(compare);
  if (levels.length <= 6 || known.some((value) => typeof value !== "number")) {
    const places = new Map(levels.map((value, i) => [value, i]));
    const tickvals = [...levels.keys()].filter((i) => i % Math.ceil(levels.length / MOST_TICKS) === 0);
    const ticktext = tickvals.map((i) => plain(short(format(levels[i]), 16)));
    // With named ticks, Plotly snaps a brush to them, which suits only a tick for every level.
    const ticks = { tickvals, ticktext, range: [-0.25, levels.length - 0.75] };
    return { key: JSON.stringify(levels), place: (value) => places.get(value), ticks };
  }
  const isLog = needsLogScale(known);
  const stretch = isLog ? Math.log10 : (value) => value;
  const [low, high] = [levels.find((value) => value != null), levels.at(-1)].map(stretch);
  const missing = low - (high - low) / 10;
  const place = (value) => (value == null ? missing : stretch(value));
  return { key: `${isLog}`, place, isLog, ticks: {} };
}
