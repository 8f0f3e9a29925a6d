// Builds elements. Text only ever becomes text nodes, so nobody's label can turn into markup.

export function h(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...present(children));
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

function present(children) {
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}

export function format(value) {
  if (value == null) return "–";
  if (typeof value !== "number") return String(value);
  return Number.isInteger(value) ? value.toLocaleString("en") : String(+value.toPrecision(5));
}

export function link(view, name) {
  return h("a", { href: `#${view}/${encodeURIComponent(name)}` }, name);
}

export function card(title, ...children) {
  return h("section", { className: "card" }, title && h("h2", {}, title), children);
}

export function note(kind, text) {
  return h("p", { className: kind, role: kind === "error" ? "alert" : null }, text);
}

export function pairs(entries) {
  const row = ([name, value]) => h("tr", {}, h("th", {}, name), h("td", {}, format(value)));
  return h("table", { className: "pairs" }, h("tbody", {}, entries.map(row)));
}

export function checkbox(label, checked, onchange) {
  const box = h("input", { type: "checkbox", checked, onchange: () => onchange(box.checked) });
  return h("label", {}, box, label);
}

export function select(label, options, chosen, onchange) {
  const option = (value) => h("option", { value, selected: value === chosen }, value);
  const list = h("select", { ariaLabel: label }, options.map(option));
  list.onchange = () => onchange(list.value);
  return h("label", {}, label, list);
}

export function tabs(names, chosen, onchange) {
  const choose = (name) => {
    for (const each of buttons) each.ariaSelected = String(each.textContent === name);
  };
  const buttons = names.map((name) =>
    h("button", { role: "tab", onclick: () => (choose(name), onchange(name)) }, name),
  );
  choose(chosen);
  return h("div", { className: "tabs", role: "tablist" }, buttons);
}

export function pager(page, size, count, onchange) {
  const last = Math.max(0, Math.ceil(count / size) - 1);
  const button = (label, target) =>
    h("button", { disabled: target < 0 || target > last, onclick: () => onchange(target) }, label);
  const jump = h("input", { type: "number", ariaLabel: "Page", min: 1, value: page + 1 });
  jump.onchange = () => onchange(Math.min(last, Math.max(0, Math.floor(jump.value) - 1)));
  const shown = `${format(page * size + 1)}–${format(Math.min(count, (page + 1) * size))} of`;
  return h(
    "div",
    { className: "bar" },
    last > 0 && [button("Previous", page - 1), jump, button("Next", page + 1)],
    h(
      "span",
      { className: "faint count" },
      count ? `${shown} ${format(count)}` : "Nothing matches.",
    ),
  );
}
