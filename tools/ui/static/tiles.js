import { h, pager } from "./dom.js";

export function tileGrid(answer, page, onpage) {
  return [
    pager(page, answer.page_size, answer.count, onpage),
    h("div", { className: "tiles" }, answer.tiles.map(tile)),
  ];
}

function tile({ panels, caption, origin }) {
  const figure = ({ picture, label }) =>
    h("figure", {}, h("img", { src: picture, alt: label }), h("figcaption", {}, label));
  return h(
    "div",
    { className: panels.length ? "tile" : "tile words-only" },
    h("div", { className: "panels" }, panels.map(figure)),
    h("div", { className: "caption", dir: "auto" }, caption),
    h("div", { className: "origin" }, origin),
  );
}
