import { card, fill, format, h, link, note, tabs } from "./dom.js";
import { get, load } from "./server.js";
import { showStatistics } from "./statistics.js";
import { tileGrid } from "./tiles.js";

export function showDatasets(place) {
  load(place, get("datasets"), ({ datasets, problems }) => {
    const rows = datasets.map((each) => [
      link("dataset", each.dataset),
      each.kind,
      format(each.samples),
      format(each.rejected),
      each.size,
      each.fields.join(", "),
    ]);
    const header = ["dataset", "kind", "samples", "rejected", "size", "fields"];
    fill(
      place,
      problems.map((problem) => note("warning", problem)),
      card(null, rows.length ? table(header, rows) : "There is no dataset in the served folders."),
    );
  });
}

export function showDataset(place, dataset) {
  load(place, get("dataset", { dataset }), (summary) => {
    const state = { tab: "Samples", where: "" };
    const body = h("div");
    const panels = {
      Samples: () => showSamples(body, { dataset, where: state.where }, 0),
      Statistics: () => showStatistics(body, { dataset, where: state.where }),
      Rejects: () => showRejects(body, dataset),
    };
    const update = (changes) => {
      Object.assign(state, changes);
      filter.hidden = state.tab === "Rejects";
      body.replaceChildren();
      panels[state.tab]();
    };
    const filter = h("input", {
      type: "search",
      className: "wide",
      ariaLabel: "SQL filter",
      placeholder: `An SQL condition on ${summary.columns.join(", ")}; then Enter`,
      onchange: () => update({ where: filter.value.trim() }),
    });
    fill(
      place,
      h("h1", {}, dataset),
      note("faint", `${summary.kind}, ${format(summary.samples)} samples, ${summary.size}`),
      card(
        null,
        tabs(Object.keys(panels), state.tab, (tab) => update({ tab })),
        h("div", { className: "bar" }, filter),
        body,
      ),
    );
    update({});
  });
}

function showSamples(place, query, page) {
  load(place, get("samples", { ...query, page }), (answer) =>
    fill(
      place,
      tileGrid(answer, page, (next) => showSamples(place, query, next)),
    ),
  );
}

function showRejects(place, dataset) {
  const group = ({ reason, count, examples }) =>
    card(
      `${reason}: ${format(count)}`,
      table(
        ["source", "reason"],
        examples.map((each) => [each.source, each.reason]),
      ),
      count > examples.length && note("faint", "`shardline rejects --all` lists the rest."),
    );
  load(place, get("rejects", { dataset }), (groups) =>
    fill(place, groups.length ? groups.map(group) : "Nothing was rejected."),
  );
}

function table(header, rows) {
  const line = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, { title: cell.textContent ?? cell }, cell)),
    );
  const body = h(
    "tbody",
    {},
    rows.map((cells) => line("td", cells)),
  );
  return h(
    "div",
    { className: "scroll" },
    h("table", {}, h("thead", {}, line("th", header)), body),
  );
}
