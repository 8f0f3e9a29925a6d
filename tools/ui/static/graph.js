// The pipeline graph, from its sources at the top to its batches at the bottom.

import { fill, format, h } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";

export function drawGraph(place, nodes) {
  if (!nodes.length) return fill(place, h("span", { className: "faint" }, "None was recorded."));
  const boxes = nodes.map(box);
  const depths = [];
  for (const node of nodes) depths.push(Math.max(-1, ...node.inputs.map((i) => depths[i])) + 1);
  const layers = Map.groupBy(boxes, (_, i) => depths[i]);
  const edges = document.createElementNS(SVG, "svg");
  fill(
    place,
    edges,
    [...layers.values()].map((layer) => h("div", { className: "layer" }, layer)),
  );
  const connect = (node, i) => node.inputs.map((from) => edge(boxes[from], boxes[i]));
  new ResizeObserver(() => fill(edges, nodes.map(connect))).observe(place);
}

function box({ stage, name, parameters }) {
  const text = (value) =>
    value && typeof value === "object" ? JSON.stringify(value) : format(value);
  const known = Object.entries(parameters).filter(([, value]) => value !== null);
  return h(
    "div",
    { className: `node ${stage}` },
    h("span", { className: "stage" }, stage),
    h("strong", {}, name),
    h("small", {}, known.map(([key, value]) => `${key}: ${text(value)}`).join(" · ")),
  );
}

function edge(from, to) {
  const line = document.createElementNS(SVG, "line");
  line.setAttribute("x1", from.offsetLeft + from.offsetWidth / 2);
  line.setAttribute("y1", from.offsetTop + from.offsetHeight);
  line.setAttribute("x2", to.offsetLeft + to.offsetWidth / 2);
  line.setAttribute("y2", to.offsetTop);
  return line;
}
