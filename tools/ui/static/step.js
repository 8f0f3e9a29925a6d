// The samples of one training step.

import { checkbox, fill, format, h, note } from "./dom.js";
import { get, load } from "./server.js";
import { tileGrid } from "./tiles.js";

export function showStep(place, run, step) {
  const query = { run, step, page: 0, augmented: true };
  const [title, body] = [h("h2"), h("div")];
  const update = (changes) => {
    Object.assign(query, changes);
    fill(title, `${run}, step ${format(query.step)}`);
    return load(body, get("step", query), (answer) => {
      title.append(`, in epoch ${format(answer.epoch)}`);
      const grid = tileGrid(answer, query.page, (page) => update({ page }));
      fill(body, answer.warning && note("warning", answer.warning), grid);
    });
  };
  const number = h("input", { type: "number", min: 1, value: step });
  number.onchange = () => update({ step: +number.value, page: 0 });
  const controls = [
    h("label", {}, "Step", number),
    checkbox("As the model got them", query.augmented, (augmented) => update({ augmented })),
  ];
  fill(
    place,
    h("section", { className: "step" }, title, h("div", { className: "bar" }, controls), body),
  );
  update({}).then(() => title.scrollIntoView({ block: "nearest" }));
}
