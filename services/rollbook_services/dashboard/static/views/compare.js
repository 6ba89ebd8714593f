// Several runs together: the settings that differ, and each metric with a line for each run.

import { getOfRun } from "../api.js";
import { swatch } from "../charts/frame.js";
import { seriesColour } from "../charts/scale.js";
import { searchBox, smoothing, stepRange } from "../controls.js";
import { h } from "../dom.js";
import { empty, grid, section, table } from "../parts.js";
import {
  chosenEvaluations,
  chosenMetrics,
  EVALUATION,
  evaluationCards,
  metricCard,
  placeOf,
  SECTIONS,
} from "./metrics.js";

const AT_FIRST = 4;
const NOBODY = ",";

export function compare(stage) {
  const peers = stage.runs.filter(({ recipe }) => recipe === stage.run?.recipe).map(({ key }) => key);
  const usual = [
    ...new Set([stage.params.run, ...(peers.length > 1 ? peers : stage.runs.map(({ key }) => key))]),
  ];
  const chosen = () => stage.params.runs?.split(",").filter(Boolean) ?? usual.slice(0, AT_FIRST);

  const option = ({ key }) => {
    const onchange = ({ target }) => {
      const keys = target.checked ? [...chosen(), key] : chosen().filter((other) => other !== key);
      stage.change({ runs: keys.join(",") || NOBODY });
    };
    return h(
      "label.option",
      h("input", { type: "checkbox", checked: chosen().includes(key), onchange }),
      key,
    );
  };

  return {
    title: "Compare",
    about: "The settings that differ, and every metric with a line for each run.",
    controls: [
      h("div.options", { role: "group", "aria-label": "Runs" }, stage.runs.map(option)),
      [searchBox(stage, "metric", "Filter the metrics"), stepRange(stage), smoothing(stage)],
    ],
    load(signal) {
      const { first, last } = stage.params;
      const one = async (key, index) => {
        const [curves, settings] = await Promise.all(
          ["curves", "settings"].map((what) => getOfRun(key, what, { first, last }, signal)),
        );
        return { name: key, colour: seriesColour(index), curves, settings };
      };
      return Promise.all(chosen().map(one));
    },
    draw: (runs) =>
      runs.length ? [settings(runs), charts(runs, stage.params)] : empty("Choose the runs to compare."),
  };
}

/** Each setting under the name that --set takes. */
function dotted(value, name = "") {
  if (value?.constructor !== Object)
    return [[name, typeof value === "string" ? value || '""' : JSON.stringify(value)]];
  return Object.entries(value).flatMap(([key, inner]) => dotted(inner, name ? `${name}.${key}` : key));
}

function settings(runs) {
  const all = runs.map((run) => new Map(dotted(run.settings)));
  const names = [...new Set(all.flatMap((own) => [...own.keys()]))];
  const differing = names.filter((name) => new Set(all.map((own) => own.get(name))).size > 1);
  const columns = [
    { title: "Setting", look: "code", cell: (name) => name },
    ...runs.map(({ name, colour }, n) => ({
      title: [swatch(colour), name],
      look: "code",
      cell: (setting) => all[n].get(setting) ?? "–",
    })),
  ];
  const everything = h("details", h("summary", `All ${names.length} settings`), table(columns, names));
  if (runs.length === 1) return section("Settings", everything);
  return section(
    `Settings that differ: ${differing.length}`,
    differing.length ? table(columns, differing) : empty("These runs have the same settings."),
    everything,
  );
}

function charts(runs, params) {
  const cards = new Map(SECTIONS.map((title) => [title, []]));
  const scores = runs.flatMap(({ name, colour, curves }) =>
    chosenEvaluations(curves.evaluations, params.metric).map((series) => ({ name, colour, ...series })),
  );
  for (const [benchmark, series] of Map.groupBy(scores, ({ benchmark }) => benchmark)) {
    cards.get(EVALUATION).push(evaluationCards(benchmark, series));
  }
  const lines = runs.flatMap(({ name, colour, curves: { metrics } }) =>
    chosenMetrics(metrics, params.metric).map((metric) => ({ metric, name, colour, ...metrics[metric] })),
  );
  for (const [metric, series] of Map.groupBy(lines, ({ metric }) => metric)) {
    const { section, chart, line } = placeOf(metric);
    cards.get(section).push(metricCard(line ? `${chart} · ${line}` : chart, metric, series, params));
  }
  return [...cards].map(([title, own]) => own.length > 0 && section(title, grid(own)));
}
