import { axis, chart, draw, listen, plain, short, thinned } from "./charts.js";
import { checkbox, fill, format, h, note, select } from "./dom.js";
import { compare, needsLogScale } from "./scales.js";
import { get, load, post } from "./server.js";

const [MOST_BARS, MOST_POINTS] = [15, 2000];

export function showImportance(place, rows, scores, state) {
  if (!scores.length) return fill(place, "No run has a loss or a metric.");
  if (!scores.includes(state.target)) {
    state.target =
      scores.find((name) => name.startsWith("metric/") && name !== "metric/loss") ?? scores[0];
  }
  const body = h("div");
  const update = (changes) => {
    Object.assign(state, changes);
    const runs = rows.map((row) => row.run);
    const request = post("importance", { ...state, runs }).then((response) => response.json());
    load(body, request, (ranking) => showRanking(body, ranking, runs));
  };
  const controls = [
    select("Target", scores, state.target, (target) => update({ target })),
    select("Method", ["model", "correlation"], state.method, (method) => update({ method })),
    checkbox("Unfinished runs too", state.unfinished, (unfinished) => update({ unfinished })),
  ];
  fill(place, h("div", { className: "bar" }, controls), body);
  update({});
}

async function showRanking(place, ranking, runs) {
  const { target, parameters } = ranking;
  const leftOut = Object.entries(ranking.left_out);
  const unused = new Set(leftOut.flatMap(([, names]) => names));
  const used = new Set(runs.filter((name) => !unused.has(name)));
  const [bars, scatter, histogram] = [
    chart("bars", 460),
    chart("scatter", 290),
    chart("histogram", 170),
  ];
  const [side, problem] = [h("div"), h("div")];

  const showParameter = (name) =>
    load(problem, get("runs", { column: [name, target] }), async (answer) => {
      const rows = answer.rows.filter((row) => used.has(row.run));
      const names = parameters.map((each) => each.parameter);
      fill(side, select("Parameter", names, name, showParameter));
      await drawScatter(scatter, rows, name, target);
      const layout = { xaxis: axis(target), yaxis: axis("runs"), bargap: 0.08 };
      await draw(histogram, [{ type: "histogram", x: rows.map((row) => row[target]) }], layout);
    });

  fill(
    place,
    note(
      ranking.stands_out ? "faint verdict" : "warning verdict",
      `${format(ranking.runs)} runs. ${ranking.verdict}`,
    ),
    leftOut.map(([reason, names]) =>
      h(
        "details",
        { className: "faint" },
        h("summary", {}, `Left out, ${reason}: ${format(names.length)}`),
        names.join(", "),
      ),
    ),
    h("div", { className: "halves" }, bars, h("div", {}, side, problem, scatter, histogram)),
  );
  const shown = parameters.filter((each) => !each.same_as).slice(0, MOST_BARS);
  await drawBars(bars, shown, ranking);
  listen(bars, "plotly_click", ({ points }) =>
    showParameter(shown[points[0].pointIndex].parameter),
  );
  await showParameter(shown[0].parameter);
}

function drawBars(target, shown, { parameters, stands_out }) {
  const twins = (name) =>
    parameters.filter((each) => each.same_as === name).map((each) => each.parameter);
  const label = ({ parameter }) => {
    const more = twins(parameter).length;
    return plain(short(parameter) + (more ? ` (+${more})` : ""));
  };
  const hover = ({ parameter, importance, note }) =>
    [parameter, ...twins(parameter), note ?? importance.toFixed(3)].map(plain).join("<br>");
  const y = [...shown.keys()];
  const trace = {
    type: "bar",
    orientation: "h",
    x: shown.map((each) => each.importance),
    y,
    hovertext: shown.map(hover),
    hoverinfo: "text",
    marker: { color: stands_out ? "#2563c9" : "#a9b3bf" },
  };
  const yaxis = {
    tickvals: y,
    ticktext: shown.map(label),
    range: [Math.max(shown.length, 8) - 0.5, -0.5],
    automargin: true,
    ticklabelstandoff: 6,
  };
  return draw(target, [trace], {
    xaxis: axis("importance", { rangemode: "tozero" }),
    yaxis,
    hovermode: "y",
  });
}

async function drawScatter(place, unsorted, name, target) {
  const rows = thinned(unsorted, MOST_POINTS).toSorted((a, b) => compare(a[name], b[name]));
  const values = rows.map((row) => row[name]);
  const isNumeric = values.every((value) => typeof value === "number");
  const type = isNumeric ? (needsLogScale(values) ? "log" : "linear") : "category";
  const trace = {
    mode: "markers",
    x: isNumeric ? values : values.map((value) => plain(format(value))),
    y: rows.map((row) => row[target]),
    hovertext: rows.map((row) => plain(row.run)),
    marker: { opacity: 0.7, size: 7 },
  };
  await draw(place, [trace], { xaxis: axis(name, { type }), yaxis: axis(target) });
  listen(place, "plotly_click", ({ points }) => {
    location.hash = `run/${encodeURIComponent(rows[points[0].pointIndex].run)}`;
  });
}
