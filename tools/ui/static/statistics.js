import { axis, chart, draw, plain, short } from "./charts.js";
import { card, fill, format, h, pairs } from "./dom.js";
import { get, load } from "./server.js";

const MOST_BARS = 80;

export function showStatistics(place, query) {
  load(place, get("statistics", query), (statistics) => {
    const drawings = [];
    const bars = (name, x, y, unit, xaxis) => {
      const target = chart("bars", 190);
      const layout = { xaxis: axis(name, xaxis), yaxis: axis(unit), bargap: 0.08 };
      drawings.push(() => draw(target, [{ type: "bar", x, y }], layout));
      return target;
    };
    const cards = Object.entries(statistics.fields).map(([name, facts]) =>
      field(name, facts, bars),
    );
    fill(place, h("div", { className: "halves" }, overview(statistics), cards));
    return Promise.all(drawings.map((drawing) => drawing()));
  });
}

function overview({ samples, duplicates }) {
  return card(
    "Samples",
    pairs([
      ["samples", samples],
      ["exact duplicates", duplicates.samples],
      ["groups that differ in other fields", duplicates.conflicting_groups],
      ["groups across splits", duplicates.groups_across_splits],
      ...duplicates.examples.map((sources) => ["identical", sources.join("\n")]),
    ]),
  );
}

function field(name, facts, bars) {
  const lines = [];
  const charts = [];
  for (const [key, fact] of Object.entries(facts)) {
    const label = key.replaceAll("_", " ");
    if (fact?.histogram) {
      const { min, max, mean, histogram } = fact;
      lines.push([
        label,
        min < max ? `${format(min)} to ${format(max)}, mean ${format(mean)}` : min,
      ]);
      if (min < max && key !== "bytes")
        charts.push(bars(label, histogram.centres, histogram.shares, "share"));
    } else if (fact?.counts) {
      const shown = fact.counts.slice(0, MOST_BARS);
      const names = shown.map(([value]) => plain(short(visible(value), 16)));
      lines.push([label, shown.length > 1 ? `${format(fact.distinct)} distinct` : shown[0]?.[0]]);
      if (shown.length < 2) continue;
      const upright = key === "characters" && { tickangle: 0, tickfont: { size: 9 } };
      const ticks = { tickvals: [...shown.keys()], ticktext: names, ...upright };
      charts.push(
        bars(
          label,
          ticks.tickvals,
          shown.map(([, count]) => count),
          "count",
          ticks,
        ),
      );
    } else {
      lines.push([label, Array.isArray(fact) ? fact.map(format).join(",  ") : fact]);
    }
  }
  return card(name, pairs(lines), charts);
}

function visible(value) {
  return value === " " ? "␣" : JSON.stringify(format(value)).slice(1, -1);
}
