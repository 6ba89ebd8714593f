// Stacked bars. A bar is {first, last, title, values}, with a value for each of the `parts`, {name, colour}.

import { svg } from "../dom.js";
import { frame } from "./frame.js";
import { enclosingTicks } from "./scale.js";

const WIDEST = 64;
export const sum = (values) => values.reduce((total, value) => total + value, 0);

function stack({ first, last, values }, parts, x, y) {
  const room = x(last + 0.5) - x(first - 0.5);
  const width = room < 5 ? room + 0.5 : Math.min(WIDEST, room * 0.84);
  const left = x((first + last) / 2) - width / 2;
  let base = 0;
  return values.map((value, n) => {
    const [from, to] = [y(base), y((base += value))];
    return (
      value > 0 && svg("rect", { x: left, y: to, width, height: from - to, style: { fill: parts[n].colour } })
    );
  });
}

export function barChart({ bars, parts, format, pick, ...rest }) {
  const stops = bars.map(({ first, last }) => (first + last) / 2);
  const barAt = (stop) => bars[stops.indexOf(stop)];
  const describe = (stop) => {
    const { title, values } = barAt(stop);
    const rows = parts.map((part, n) => values[n] > 0 && { ...part, value: format(values[n]) });
    return { title, rows: rows.filter(Boolean).reverse() };
  };
  return frame({
    domain: [bars[0].first - 0.5, bars.at(-1).last + 0.5],
    ticks: enclosingTicks([0, Math.max(...bars.map(({ values }) => sum(values)))]),
    marks: (x, y) => bars.map((bar) => stack(bar, parts, x, y)),
    pick: pick && ((stop) => pick(barAt(stop).first, barAt(stop).last)),
    ...{ stops, describe, format, ...rest },
  });
}
