// Parallel coordinates of the picked columns. Dragging along an axis narrows the runs.
// These are ordinary lines, since Plotly's own kind needs WebGL and crawls without a GPU.

import { draw, listen, plain, short, thinned } from "./charts.js";
import { scaleOf } from "./scales.js";

const NOT_AXES = ["run", "remark", "error", "started", "updated"];
const GROUP = /^(metric|setting|user)\/(?!loss$)/;
const SHADES = ["#eda132", "#b5a84a", "#6aa97c", "#2f9ba3", "#2a6fb8", "#1d3f9e"];
const [MOST_LINES, MOST_GREY_LINES] = [600, 150];

export function isBrushed(row, brushes) {
  return [...brushes].every(([name, brush]) => brush.holds(row[name] ?? null));
}

export async function drawParallel(target, { rows, picked, scores }, brushes, onbrush) {
  const varies = (name) => rows.some((row) => row[name] !== rows[0][name]);
  const names = picked.filter((name) => !NOT_AXES.includes(name) && varies(name));
  target.parentElement.hidden = names.length < 2;
  if (names.length < 2) return;

  const scales = names.map((name) => scaleOf(rows.map((row) => row[name] ?? null)));
  const place = (row, i) => scales[i].place(row[names[i]] ?? null);
  const lines = (some, color) => ({
    mode: "lines",
    x: some.flatMap(() => [...names.keys(), null]),
    y: some.flatMap((row) => [...names.map((_, i) => place(row, i)), null]),
    line: { color, width: some.length > 20 ? 1 : 1.5, simplify: false },
    opacity: some.length > 20 ? 0.55 : 0.9,
    hoverinfo: "skip",
  });
  const { kept = [], dropped = [] } = Object.groupBy(rows, (row) =>
    isBrushed(row, brushes) ? "kept" : "dropped",
  );
  const shaded =
    (names.findLastIndex((name) => scores.includes(name)) + names.length) % names.length;
  const byShade = Object.groupBy(thinned(kept, MOST_LINES), (row) =>
    Math.min(SHADES.length - 1, Math.floor(place(row, shaded) * SHADES.length)),
  );
  const traces = [
    lines(thinned(dropped, MOST_GREY_LINES), "#d5dae0"),
    ...SHADES.map((shade, i) => lines(byShade[i] ?? [], shade)),
  ];
  const hint = kept.length > MOST_LINES ? `${MOST_LINES} of the runs are drawn. ` : "";
  await draw(
    target,
    traces,
    layout(names, scales, brushes, `${hint}Drag along an axis to narrow the runs.`),
    false,
  );
  listen(target, "plotly_selected", (event) => {
    if (!event?.range) return;
    const { x, y } = event.range;
    const i = Math.min(names.length - 1, Math.max(0, Math.round((x[0] + x[1]) / 2)));
    brushes.set(names[i], scales[i].brush(Math.min(...y), Math.max(...y)));
    onbrush();
  });
}

function layout(names, scales, brushes, hint) {
  const upright = (x, y0, y1, line) => ({ type: "line", x0: x, x1: x, y0, y1, line });
  const bands = names.flatMap((name, i) => {
    const ends = brushes
      .get(name)
      ?.ends.map(scales[i].place)
      .map((y) => Math.min(1, Math.max(0, y)));
    return ends?.length
      ? [upright(i, ends[0] - 0.02, ends[1] + 0.02, { color: "#c2368a", width: 6 })]
      : [];
  });
  const label = (x, y, text, options) => ({
    x,
    y,
    text: plain(text),
    showarrow: false,
    ...options,
  });
  const tick = {
    xanchor: "right",
    xshift: -3,
    font: { size: 10 },
    bgcolor: "#ffffffcc",
    borderpad: 0,
  };
  const hidden = { visible: false };
  return {
    margin: { l: 10, r: 10, t: 22, b: 16 },
    showlegend: false,
    dragmode: "select",
    selectdirection: "d",
    selections: [],
    xaxis: { ...hidden, range: [-0.5, names.length - 0.6] },
    yaxis: { ...hidden, range: [-0.06, 1.06] },
    shapes: [...names.map((_, i) => upright(i, 0, 1, { color: "#5f6c7b", width: 1 })), ...bands],
    annotations: [
      ...names.map((name, i) =>
        label(i, 1.05, short(name.replace(GROUP, ""), 22), { yanchor: "bottom" }),
      ),
      ...scales.flatMap((scale, i) =>
        scale.ticks.map(({ y, text }) => label(i, y, short(text, 16), tick)),
      ),
      label(0, 0, hint, {
        xref: "paper",
        yref: "paper",
        yanchor: "top",
        font: { size: 11, color: "#5f6c7b" },
      }),
    ],
  };
}
