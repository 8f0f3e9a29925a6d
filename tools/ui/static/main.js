import { showDataset, showDatasets } from "./datasets.js";
import { fill, h } from "./dom.js";
import { showRun } from "./run.js";
import { showRuns } from "./runs.js";
import { get } from "./server.js";

const VIEWS = { runs: showRuns, run: showRun, datasets: showDatasets, dataset: showDataset };

async function route() {
  if (!location.hash) {
    const hasRuns = await get("runs").then(
      (answer) => answer.total,
      () => true,
    );
    return location.replace(hasRuns ? "#runs" : "#datasets");
  }
  const [given, name = ""] = location.hash.slice(1).split("/");
  const view = Object.hasOwn(VIEWS, given) ? given : "runs";
  for (const each of document.querySelectorAll("nav a")) {
    each.ariaCurrent = String(each.hash.startsWith(`#${view}`));
  }
  const place = h("div");
  fill(document.querySelector("main"), place);
  VIEWS[view](place, decodeURIComponent(name));
}

addEventListener("hashchange", route);
route();
