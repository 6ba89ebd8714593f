// Where each step's time went.

import { getOfRun } from "../api.js";
import { barChart, sum } from "../charts/bars.js";
import { legend, swatch } from "../charts/frame.js";
import { seriesColour } from "../charts/scale.js";
import { stepRange } from "../controls.js";
import { counted, duration, number, percent, sentence, whole } from "../format.js";
import { card, empty, meter, section, table, tile, tiles } from "../parts.js";
import { openStep } from "../route.js";

// In the order of a step. Each keeps its colour from run to run.
const WORK = [
  "proposing",
  "solving",
  "searching",
  "sandbox",
  "judging",
  "evaluating",
  "deciding",
  "waiting for the learner",
  "training",
  "saving",
];
const COLOURS = [3, 0, 5, 1, 4, 6, 7, null, 2, 8].map((index) =>
  index == null ? "var(--never)" : seriesColour(index),
);

export const time = (stage) => ({
  title: "Time",
  about:
    "Each wait between a step's events is charged to the work that ended it, so the parts add up to the clock.",
  controls: stepRange(stage),
  load: (signal) =>
    getOfRun(stage.params.run, "timing", { first: stage.params.first, last: stage.params.last }, signal),
  draw({ bars, totals, steps, preparing, under_way: underWay, stopped }) {
    const total = sum(Object.values(totals));
    if (!total) return empty("No step has finished yet.");
    const names = [...new Set([...WORK, ...Object.keys(totals)])];
    const parts = names
      .map((name, n) => ({ name, colour: COLOURS[n] ?? seriesColour(n), seconds: totals[name] }))
      .filter(({ seconds }) => seconds > 0);
    const ranked = parts.toSorted((a, b) => b.seconds - a.seconds);
    return [
      tiles(
        tile("A step takes", duration(total / steps), `the mean of ${counted(steps, "step")}`),
        tile("Most goes to", sentence(ranked[0].name), percent(ranked[0].seconds / total)),
        tile("Preparing", duration(preparing), "before the first step"),
        underWay > 0 &&
          tile("After the last update", duration(underWay), "a step under way, or an evaluation"),
        stopped > 0 && tile("Stopped", duration(stopped), "and restarting; left out below"),
      ),
      section("By step", card("", legend(parts), byStep(bars, parts))),
      section("In all", overall(ranked, total, steps)),
    ];
  },
});

function byStep(bars, parts) {
  const stacked = bars.map(({ first, last, seconds }) => {
    const values = parts.map(({ name }) => seconds[name] ?? 0);
    const steps =
      first === last ? `Step ${whole(first)}` : `The mean of steps ${whole(first)} to ${whole(last)}`;
    return { first, last, values, title: `${steps}: ${duration(sum(values))}` };
  });
  return barChart({
    label: "Time by step",
    bars: stacked,
    parts,
    format: (seconds) => `${number(seconds)} s`,
    height: 280,
    pick: openStep,
  });
}

function overall(parts, total, steps) {
  const columns = [
    { title: "Work", look: "word", cell: ({ name, colour }) => [swatch(colour), sentence(name)] },
    { title: "", look: "wide", cell: ({ seconds, colour }) => meter(seconds / total, colour) },
    { title: "Share", look: "figure", cell: ({ seconds }) => percent(seconds / total) },
    { title: "A step", look: "figure", cell: ({ seconds }) => duration(seconds / steps) },
    { title: "Total", look: "figure", cell: ({ seconds }) => duration(seconds) },
  ];
  return table(columns, parts);
}
