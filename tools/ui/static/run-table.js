import { checkbox, fill, format, h, link, pager } from "./dom.js";
import { compare } from "./scales.js";

const PAGE_SIZE = 50;

export function sortedRows(rows, { sort, descending, grouped }) {
  const sign = descending ? -1 : 1;
  const sorted = sort ? rows.toSorted((a, b) => sign * compare(a[sort], b[sort])) : rows;
  return grouped ? [...Map.groupBy(sorted, (row) => row.pipeline).values()].flat() : sorted;
}

export function runTable(place, rows, columns, state) {
  const update = (changes) => runTable(place, rows, columns, Object.assign(state, changes));
  state.page = Math.min(state.page, Math.max(0, Math.ceil(rows.length / PAGE_SIZE) - 1));
  const shown = sortedRows(rows, state)
    .slice(state.page * PAGE_SIZE)
    .slice(0, PAGE_SIZE);
  const isNumeric = (name) => shown.some((row) => typeof row[name] === "number");
  const classes = new Map(columns.map((name) => [name, isNumeric(name) ? "number" : ""]));

  function heading(name) {
    const isSorted = state.sort === name;
    const onclick = () =>
      update({ sort: name, descending: isSorted && !state.descending, page: 0 });
    const ariaSort = isSorted ? (state.descending ? "descending" : "ascending") : null;
    return h("th", { className: classes.get(name), ariaSort }, h("button", { onclick }, name));
  }

  function cell(row, name) {
    const className = name === "status" ? `status-${row.status}` : classes.get(name);
    const content = name === "run" ? link("run", row.run) : format(row[name]);
    return h("td", { className, title: row[name] ?? "" }, content);
  }

  function line(row, i) {
    const tick = h("input", {
      type: "checkbox",
      ariaLabel: `Curves of ${row.run}`,
      checked: state.selected.has(row.run),
      onchange: () => state.selected[tick.checked ? "add" : "delete"](row.run),
    });
    const startsGroup = state.grouped && (i === 0 || shown[i - 1].pipeline !== row.pipeline);
    return [
      startsGroup && groupLine(row.pipeline),
      h(
        "tr",
        {},
        h("td", { className: "narrow" }, tick),
        columns.map((name) => cell(row, name)),
      ),
    ];
  }

  function groupLine(pipeline) {
    const count = rows.filter((row) => row.pipeline === pipeline).length;
    const text = `pipeline ${format(pipeline)}: ${format(count)} ${count === 1 ? "run" : "runs"}`;
    return h("tr", { className: "group" }, h("th", { colSpan: columns.length + 1 }, text));
  }

  const head = h("thead", {}, h("tr", {}, h("th"), columns.map(heading)));
  const controls = pager(state.page, PAGE_SIZE, rows.length, (page) => update({ page }));
  controls.append(checkbox("Group by pipeline", state.grouped, (grouped) => update({ grouped })));
  const table = h("table", { className: "runs" }, head, h("tbody", {}, shown.map(line)));
  fill(place, controls, h("div", { className: "scroll" }, table));
}
