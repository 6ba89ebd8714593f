// One run at a glance: its headline figures, then every metric against the step.

import { getOfRun } from "../api.js";
import { seriesColour } from "../charts/scale.js";
import { searchBox, smoothing, stepRange } from "../controls.js";
import { fill, h, refill } from "../dom.js";
import { counted, duration, percent, whole } from "../format.js";
import { empty, grid, meter, section, tile, tiles } from "../parts.js";
import { linkTo, openStep } from "../route.js";
import { histogramCards } from "./histogram.js";
import {
  chosenEvaluations,
  chosenMetrics,
  CURRICULUM,
  EVALUATION,
  evaluationCards,
  HISTOGRAM_BIN,
  inPoints,
  metricCard,
  placeOf,
  SECTIONS,
} from "./metrics.js";

const MOST_SCORE_TILES = 2;

export function curves(stage) {
  const [headline, charts] = [h("div"), h("div")];
  let drawn = "";
  return {
    title: "Curves",
    about: "Every metric by step. Click a point to see that step's rollouts.",
    controls: [searchBox(stage, "metric", "Filter the metrics"), stepRange(stage), smoothing(stage)],
    async load(signal) {
      const { run, first, last } = stage.params;
      return { curves: await getOfRun(run, "curves", { first, last }, signal), run: stage.run };
    },
    // The counts change all through a step, and the charts only at its end.
    draw({ curves, run }) {
      const signature = JSON.stringify([curves, stage.params]);
      fill(headline, figures(run, curves.evaluations));
      if (signature !== drawn) refill(charts, sections(curves, stage.params));
      drawn = signature;
      return [headline, charts];
    },
  };
}

function figures({ step, steps, counts, events, began, latest }, evaluations) {
  const paired = ({ since, value }) => `${inPoints(value)} points since step ${since}`;
  const score = ({ benchmark, steps, values, gain }) =>
    tile(benchmark, percent(values.at(-1)), gain ? paired(gain) : `at step ${steps.at(-1)}`);
  return tiles(
    tile("Step", `${whole(step)} of ${whole(steps)}`, meter(step / (steps || 1))),
    chosenEvaluations(evaluations).slice(0, MOST_SCORE_TILES).map(score),
    tile("Rollouts", whole(counts.rollout ?? 0), `in ${counted(events, "event")}`),
    counts.failed > 0 && tile("Failed jobs", whole(counts.failed), "left unscored"),
    counts.monitored > 0 &&
      tile("Flagged", whole(counts.flagged ?? 0), `of ${whole(counts.monitored)} monitored`),
    tile(
      "Elapsed",
      duration(latest - began),
      began > 0 &&
        `since ${new Date(1000 * began).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`,
    ),
  );
}

function sections({ metrics, evaluations }, params) {
  const cards = new Map(SECTIONS.map((title) => [title, []]));
  for (const series of chosenEvaluations(evaluations, params.metric)) {
    // Version n is evaluated in the round that samples from it.
    const pick = (step) =>
      (location.hash = linkTo("rollouts", {
        role: "evaluate",
        type: series.benchmark,
        first: step + 1,
        last: step + 1,
      }));
    cards
      .get(EVALUATION)
      .push(evaluationCards(series.benchmark, [{ ...series, colour: seriesColour(0) }], pick));
  }
  const names = chosenMetrics(metrics, params.metric);
  const placed = names
    .filter((name) => !HISTOGRAM_BIN.test(name))
    .map((name) => ({ name, ...placeOf(name) }));
  cards.get(CURRICULUM).push(
    ...histogramCards(
      names.filter((name) => HISTOGRAM_BIN.test(name)),
      metrics,
    ),
  );
  // A line such as "deduction" has one colour in all the charts that have the same lines.
  for (const members of Map.groupBy(placed, ({ section, chart }) => `${section} ${chart}`).values()) {
    const [{ section, chart, name }] = members;
    const lines = members.map(({ line }) => line).filter(Boolean);
    const series = members.map(({ name, line }) => {
      if (line)
        return {
          name: line.replaceAll("_", " "),
          colour: seriesColour(lines.indexOf(line)),
          ...metrics[name],
        };
      return lines.length
        ? { name: "all", colour: "var(--text)", ...metrics[name] }
        : { colour: seriesColour(0), ...metrics[name] };
    });
    cards
      .get(section)
      .push(metricCard(chart, name, series, params, section === EVALUATION ? null : openStep));
  }
  const filled = [...cards].filter(([, own]) => own.length);
  if (filled.length) return filled.map(([title, own]) => section(title, grid(own)));
  return empty(
    Object.keys(metrics).length ? "No metric matches." : "The curves begin when the first step is sealed.",
  );
}
