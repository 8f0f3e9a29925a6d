import { chart } from "./charts.js";
import { showCurves } from "./curves.js";
import { card, checkbox, fill, format, h, note, tabs } from "./dom.js";
import { showImportance } from "./importance.js";
import { drawParallel, isBrushed } from "./parallel.js";
import { runTable, sortedRows } from "./run-table.js";
import { follow, get, load, post } from "./server.js";

const CURVES_UNASKED = 5;

// Outlives the view, so that coming back from a run finds everything as it was left.
const state = {
  tab: "Table",
  filters: [],
  picked: [], // Columns. Until the user picks, the server does.
  brushes: new Map(),
  table: { sort: null, descending: false, page: 0, grouped: false, selected: new Set() },
  importance: { target: null, method: "model", unfinished: false },
};

export function showRuns(place) {
  const [chips, messages, body] = [h("span", { className: "chips" }), h("div"), h("div")];
  const parallel = chart("parallel", 270);
  const picker = h("div", { className: "choices" });
  const count = h("span", { className: "faint shown" });
  let answer = null;

  const request = () => get("runs", { filter: state.filters, column: state.picked });
  const brushed = () => answer.rows.filter((row) => isBrushed(row, state.brushes));
  const ordered = () => sortedRows(brushed(), state.table);
  const panels = {
    Table: (panel) => runTable(panel, brushed(), answer.picked, state.table),
    Importance: (panel) => showImportance(panel, brushed(), answer.scores, state.importance),
    Curves: (panel) => {
      const chosen = [...state.table.selected];
      const first = ordered()
        .slice(0, CURVES_UNASKED)
        .map((row) => row.run);
      showCurves(panel, chosen.length ? chosen : first);
      if (!chosen.length)
        panel.prepend(note("faint", "The table's first runs. Tick others there."));
    },
  };

  function showPanel() {
    if (!answer) return;
    const panel = h("div");
    fill(count, `${format(brushed().length)} of ${format(answer.total)} runs`);
    fill(body, panel);
    if (answer.total) panels[state.tab](panel);
    else fill(panel, "There is no run in the served folders.");
  }

  function show(fresh = answer) {
    answer = fresh;
    for (const name of state.brushes.keys()) {
      if (!answer.picked.includes(name)) state.brushes.delete(name);
    }
    fill(
      messages,
      answer.problems.map((problem) => note("warning", problem)),
    );
    showChips();
    showPanel();
    return drawParallel(parallel, answer, state.brushes, show);
  }

  function showChips() {
    const chip = (text, onclick) =>
      h("button", { className: "chip", title: "Remove", onclick }, `${text} ×`);
    const filterChip = (text) =>
      chip(text, () => {
        state.filters = state.filters.filter((each) => each !== text);
        reload();
      });
    const brushChip = ([name, { text }]) =>
      chip(`${name}: ${text}`, () => {
        state.brushes.delete(name);
        show();
      });
    fill(chips, state.filters.map(filterChip), [...state.brushes].map(brushChip));
  }

  function reload() {
    showChips();
    return load(messages, request(), show);
  }

  function addFilter(event) {
    const text = event.target.value.trim();
    if (event.key !== "Enter" || !text) return;
    // Tried first, so that a mistake stays in the box to be mended.
    load(messages, get("runs", { filter: text, column: "run" }), () => {
      state.filters = [...new Set([...state.filters, text])];
      event.target.value = "";
      reload();
    });
  }

  function showChoices() {
    const pick = (name, isOn) => {
      const others = (state.picked.length ? state.picked : answer.picked).filter((x) => x !== name);
      state.picked = isOn ? [...others, name] : others;
      reload();
    };
    const matches = (name) =>
      name !== "run" && name.toLowerCase().includes(search.value.toLowerCase());
    const choice = (name) =>
      checkbox(name, answer.picked.includes(name), (isOn) => pick(name, isOn));
    fill(picker, answer?.columns.filter(matches).map(choice));
  }

  async function download() {
    const runs = ordered().map((row) => row.run);
    const file = await (await post("csv", { runs, columns: answer.picked })).blob();
    h("a", { href: URL.createObjectURL(file), download: "runs.csv" }).click();
  }

  const search = h("input", { type: "search", placeholder: "Find a column", oninput: showChoices });
  const filter = h("input", {
    type: "text",
    className: "wide",
    ariaLabel: "Filter",
    placeholder: "A filter, such as learning_rate < 0.01 or optimizer in Adam,SGD; then Enter",
    onkeydown: addFilter,
  });
  const columns = h(
    "details",
    { className: "picker", ontoggle: showChoices },
    h("summary", {}, "Columns"),
    h("div", { className: "card" }, search, picker),
  );
  place.addEventListener("click", (event) => {
    if (!event.composedPath().includes(columns)) columns.open = false;
  });
  const csv = h("button", { onclick: () => download().catch(report) }, "CSV");
  const report = (error) => fill(messages, note("error", error.message));
  fill(
    place,
    h("div", { className: "bar" }, filter, chips, count, columns, csv),
    messages,
    card(null, parallel),
    card(
      null,
      tabs(Object.keys(panels), state.tab, (tab) => ((state.tab = tab), showPanel())),
      body,
    ),
  );
  reload();
  follow(place, 5, async () => {
    const isIdle = () => state.tab === "Table" && !place.querySelector(".error, .parallel:hover");
    if (!answer || !isIdle()) return;
    const before = answer;
    const fresh = await request();
    const isNew = JSON.stringify(fresh) !== JSON.stringify(answer);
    if (isNew && before === answer && isIdle() && place.isConnected) await show(fresh);
  });
}
