// Curves against the step. A series is {name, colour, steps, values}, and may have a band from `low` to `high`.

import { svg } from "../dom.js";
import { whole } from "../format.js";
import { frame, legend } from "./frame.js";
import { enclosingTicks, extent } from "./scale.js";

const MOST_DOTS = 16;

/** A running average, corrected so that its start is not drawn towards zero. */
function smoothed(values, keep) {
  let [sum, weight] = [0, 0];
  return values.map((value) => {
    [sum, weight] = [keep * sum + value, keep * weight + 1];
    return sum / weight;
  });
}

function curve({ colour, steps, values, low, high, isInterval }, smooth, x, y) {
  const points = (heights) => heights.map((height, n) => `${x(steps[n]).toFixed(1)},${y(height).toFixed(1)}`);
  const whisker = (step, n) =>
    svg("line.whisker", { x1: x(step), x2: x(step), y1: y(low[n]), y2: y(high[n]) });
  const dot = (step, n) => svg("circle.dot", { cx: x(step), cy: y(values[n]), r: isInterval ? 3.5 : 2.5 });
  const few = steps.length <= MOST_DOTS;
  return svg(
    "g",
    { style: { color: colour } },
    low && svg("polygon.band", { points: [...points(high), ...points(low).reverse()].join(" ") }),
    isInterval && few && steps.map(whisker),
    smooth > 0 && svg("polyline.line.raw", { points: points(values).join(" ") }),
    svg("polyline.line", { points: points(smoothed(values, smooth)).join(" ") }),
    few && (!smooth || steps.length === 1) && steps.map(dot),
  );
}

export function lineChart({ label, series, format, smooth = 0, fromZero, pick }) {
  const stops = [...new Set(series.flatMap(({ steps }) => steps))].sort((a, b) => a - b);
  const heights = series.flatMap(({ values, low = [], high = [] }) => [...values, ...low, ...high]);
  const ticks = enclosingTicks(extent(fromZero ? [0, ...heights] : heights));
  const reading = ({ values, low, high, n }, at) =>
    format(values[at]) +
    (low ? ` (${format(low[at])} to ${format(high[at])}${n ? `, n = ${whole(n[at])}` : ""})` : "");
  const describe = (step) => {
    const there = series.filter(({ steps }) => steps.includes(step));
    const rows = there.map((one) => ({ ...one, value: reading(one, one.steps.indexOf(step)) }));
    return { title: `Step ${whole(step)}`, rows };
  };
  const marks = (x, y) => series.map((one) => curve(one, one.isInterval ? 0 : smooth, x, y));
  const latest = (one) => (one.isInterval ? reading(one, one.steps.length - 1) : format(one.values.at(-1)));
  return [
    legend(series.map((one) => ({ ...one, value: latest(one) }))),
    frame({ label, domain: extent(stops), ticks, format, marks, stops, describe, pick }),
  ];
}
