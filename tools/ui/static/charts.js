import { h } from "./dom.js";

export const COLOURS = ["#2563c9", "#e07b00", "#0d9488", "#c2368a", "#7c5cd6", "#6b8e23", "#b3261e", "#5f6c7b"];

// Plotly reads tags and links in its text, so everything from a file passes through here.
export function plain(text) {
  return String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

export function short(text, length = 32) {
  const letters = [...String(text)];
  return letters.length > length ? `…${letters.slice(1 - length).join("")}` : String(text);
}

export function axis(title, options = {}) {
  const text = plain(short(title, 60));
  return { title: { text }, automargin: true, gridcolor: "#eef1f4", zeroline: false, ...options };
}

export function chart(name, height) {
  return h("div", { className: `chart ${name}`, style: `height: ${height}px` });
}

export function draw(place, traces, layout) {
  charts.add(place);
  for (const each of charts) {
    if (each.isConnected || each === place) continue;
    Plotly.purge(each); // Browsers allow only a few WebGL contexts.
    charts.delete(each);
  }
  const margin = { l: 50, r: 16, t: 24, b: 40 };
  const font = { family: "system-ui, sans-serif", color: "#1d2733" };
  return Plotly.react(place, traces, { margin, font, colorway: COLOURS, ...layout }, CONFIG);
}

export function listen(place, event, handler) {
  place.removeAllListeners(event);
  place.on(event, handler);
}

// Values such as learning rates, which span powers of ten, crowd at one end of a linear axis.
export function needsLogScale(numbers) {
  const sorted = numbers.toSorted((a, b) => a - b);
  const [low, middle, high] = [sorted[0], sorted[sorted.length >> 1], sorted.at(-1)];
  return low > 0 && high / low >= 100 && middle < high / 5;
}

const charts = new Set();
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
};
