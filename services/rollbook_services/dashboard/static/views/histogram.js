// How many of a task's samples solved it: over the steps shown, and step by step.

import { barChart, sum } from "../charts/bars.js";
import { legend } from "../charts/frame.js";
import { percent, whole } from "../format.js";
import { card } from "../parts.js";
import { openStep } from "../route.js";
import { HISTOGRAM_BIN } from "./metrics.js";

function colourOf(solved, samples) {
  if (!solved) return "var(--never)";
  if (solved === samples) return "var(--series-2)";
  return `color-mix(in oklab, var(--rarely), var(--series-0) ${(100 * (solved - 1)) / Math.max(1, samples - 2)}%)`;
}

export function histogramCards(names, metrics) {
  const bins = names.map((name) => {
    const [solved, samples] = name.match(HISTOGRAM_BIN).slice(1).map(Number);
    return {
      solved,
      samples,
      name: `${solved} of ${samples}`,
      colour: colourOf(solved, samples),
      ...metrics[name],
    };
  });
  // A fork may change the number of samples, and each number has a histogram of its own.
  return [...Map.groupBy(bins, ({ samples }) => samples).values()].flatMap((same) => {
    const parts = same.sort((a, b) => a.solved - b.solved);
    return [overall(parts), byStep(parts)];
  });
}

function overall(parts) {
  const bars = parts.map((own) => ({
    first: own.solved,
    last: own.solved,
    title: "Share of the tasks",
    values: parts.map((part) => (part === own ? sum(own.values) / own.values.length : 0)),
  }));
  const chart = barChart({
    label: "Solve-rate histogram",
    bars,
    parts,
    format: percent,
    formatX: (k) => `${k}/${parts[0].samples}`,
  });
  return card(
    "Solve-rate histogram",
    legend([{ name: "Tasks by right samples, over the steps shown" }]),
    chart,
  );
}

function byStep(parts) {
  const { steps, low: isThinned } = parts[0];
  const bars = steps.map((last, n) => {
    const first = isThinned && n ? steps[n - 1] + 1 : last;
    return { first, last, title: `Step ${whole(last)}`, values: parts.map(({ values }) => values[n]) };
  });
  const chart = barChart({ label: "Solve rates by step", bars, parts, format: percent, pick: openStep });
  const key = parts.filter((part, n) => n < 2 || n >= parts.length - 2);
  return card("Solve rates by step", legend(key), chart);
}
