import { showCurves } from "./curves.js";
import { card, fill, h, pairs } from "./dom.js";
import { drawGraph } from "./graph.js";
import { get, load, post } from "./server.js";

export function showRun(place, run) {
  load(place, get("run", { run }), ({ values, pipeline }) => {
    const [curves, graph] = [h("div"), h("div", { className: "graph" })];
    const isElsewhere = (name) =>
      ["run", "tag", "remark"].includes(name) || name.startsWith("pipeline/");
    const record = card("Record", pairs(values.filter(([name]) => !isElsewhere(name))));
    fill(
      place,
      h("h1", {}, run),
      notes(run, new Map(values)),
      card(null, curves),
      h("div", { className: "halves" }, h("div", {}, card("Pipeline", graph)), record),
    );
    showCurves(curves, [run]);
    drawGraph(graph, pipeline);
  });
}

function notes(run, values) {
  const result = h("span", { className: "faint", role: "status" });
  const box = (name, label) =>
    h("input", {
      type: "text",
      ariaLabel: label,
      placeholder: label,
      value: values.get(name) ?? "",
      onchange: save,
    });
  const [tag, remark] = [box("tag", "Tag"), box("remark", "Remark")];
  remark.className = "wide";
  let saving = Promise.resolve(); // In turn, so that an older edit never lands last.

  function save() {
    fill(result);
    saving = saving
      .catch(() => {})
      .then(() => post("notes", { run, tag: tag.value, remark: remark.value }));
    load(result, saving, () => fill(result, "Saved."));
  }
  return h("div", { className: "bar" }, tag, remark, result);
}
