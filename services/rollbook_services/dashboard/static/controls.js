// Inputs that are bound to a parameter of the address. Each takes the stage that shows the view.

import { fill, h } from "./dom.js";

const TYPING_PAUSE_MS = 150;

function typed(stage, name, attributes) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    const change = () =>
      target.isConnected && target.validity.valid && stage.change({ [name]: target.value });
    timer = setTimeout(change, TYPING_PAUSE_MS);
  };
  return h("input", { value: stage.params[name], oninput, ...attributes });
}

export const searchBox = (stage, name, label) =>
  typed(stage, name, {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    maxlength: 200,
  });

export function stepRange(stage) {
  const box = (name) =>
    typed(stage, name, { type: "number", min: 0, placeholder: name, "aria-label": `The ${name} step` });
  return h("span.field", "Steps", box("first"), "to", box("last"));
}

/** `options` are pairs of value and text. The first is the default. */
export function choice(stage, name, label, options) {
  const select = h("select", { "aria-label": label, onchange: () => stage.change({ [name]: select.value }) });
  setOptions(select, options, stage.params[name]);
  return select;
}

/** An open list stays open unless its options change. A chosen value that they lack is added. */
export function setOptions(select, options, chosen = "") {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  const signature = JSON.stringify(all);
  if (select.dataset.options !== signature) {
    select.dataset.options = signature;
    fill(
      select,
      all.map(([value, text]) => h("option", { value }, text)),
    );
  }
  select.value = chosen;
}

export const smoothing = (stage) =>
  choice(stage, "smooth", "Smoothing", [
    ["", "No smoothing"],
    ["0.6", "Light smoothing"],
    ["0.9", "Heavy smoothing"],
  ]);
