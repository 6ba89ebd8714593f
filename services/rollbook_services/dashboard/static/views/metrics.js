// Which section and chart a metric goes in, and how it is drawn. Any recipe's names will do.

import { lineChart } from "../charts/lines.js";
import { h } from "../dom.js";
import { number, percent, sentence, signed } from "../format.js";
import { card } from "../parts.js";

export const HISTOGRAM_BIN = /^curriculum\/solve_rate\/(\d+)_of_(\d+)$/;
const SHARE =
  /(?<!learning)_rate\b|_fraction$|(well_formed|truncated)$|^curriculum\/(new_programs|ignores_input|refused|groups_without_signal)$/;
const HEADLINE = /^reward\b|^[^/]*(?<!learning)_rate\b/;

const TITLES = new Map([
  ["curriculum/complexity", "Complexity of programs"],
  ["curriculum/ignores_input", "Programs that ignore their input"],
  ["curriculum/refused", "Tasks refused by a guard"],
  ["learner/grad_norm", "Gradient norm"],
  ["learner/kl", "KL from the starting policy"],
  ["learner/sampler_kl", "KL between sampler and learner"],
  ["learner/skipped", "Update skipped"],
]);

export const [EVALUATION, REWARDS, CURRICULUM, RECIPE, LEARNER] = [
  "Evaluation",
  "Rewards and rates",
  "Curriculum health",
  "Recipe",
  "Learner",
];
export const SECTIONS = [EVALUATION, REWARDS, CURRICULUM, RECIPE, LEARNER];
// Under these prefixes each metric has a unit, and so a chart, of its own.
const OWN_SECTIONS = new Map([
  ["evaluation", EVALUATION],
  ["curriculum", CURRICULUM],
  ["learner", LEARNER],
]);

export function placeOf(name) {
  const [prefix, ...rest] = name.split("/");
  const section = OWN_SECTIONS.get(prefix);
  if (section === EVALUATION && SHARE.test(name))
    return { section, chart: `${rest[0]}: shares`, line: rest.slice(1).join("/") };
  if (section && rest.length) return { section, chart: rest.join(": "), line: "" };
  return { section: HEADLINE.test(name) ? REWARDS : RECIPE, chart: prefix, line: rest.join("/") };
}

/** The metrics that have points and whose names hold the filter, rewards first. */
export function chosenMetrics(metrics, filter = "") {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ").trim();
  const names = Object.keys(metrics).filter(
    (name) => metrics[name].steps.length && plain(name).includes(plain(filter)),
  );
  return names.sort((a, b) => b.startsWith("reward") - a.startsWith("reward"));
}

export function chosenEvaluations(evaluations, filter) {
  const series = Object.entries(evaluations).map(([name, points]) => [
    `evaluation/${name}/score`,
    evaluationSeries(name, points),
  ]);
  const byMetric = Object.fromEntries(series);
  return chosenMetrics(byMetric, filter).map((name) => byMetric[name]);
}

function columns(points) {
  const [steps, values, low, high] = ["step", "value", "low", "high"].map((key) =>
    points.map((point) => point[key]),
  );
  return { steps, values, low, high };
}

function evaluationSeries(benchmark, points) {
  const gains = points.flatMap(({ gain }) => gain ?? []);
  const origin = gains.slice(0, 1).map(({ since }) => ({ step: since, value: 0, low: 0, high: 0 }));
  const n = points.map(({ n }) => n);
  return {
    benchmark,
    ...columns(points),
    n,
    isInterval: true,
    gains: columns([...origin, ...gains]),
    gain: gains.at(-1),
  };
}

export function metricCard(title, metric, series, { smooth }, pick) {
  const isShare =
    SHARE.test(metric) && series.every(({ values }) => values.every((value) => value >= 0 && value <= 1));
  const keep = Math.min(0.99, Math.max(0, Number(smooth) || 0));
  return card(
    TITLES.get(metric) ?? (metric.startsWith("evaluation/") ? title.replaceAll("_", " ") : sentence(title)),
    lineChart({
      label: title,
      series,
      format: isShare ? percent : number,
      fromZero: isShare,
      smooth: keep,
      pick,
    }),
  );
}

export const inPoints = (share) => signed(Math.round(1000 * share) / 10);

/** A benchmark's score, and its paired difference from the first evaluation. Both have 95% intervals. */
export function evaluationCards(benchmark, series, pick) {
  const gains = series.map((one) => ({ ...one, n: null, ...one.gains })).filter(({ steps }) => steps.length);
  const chart = (label, options) =>
    card([label, " ", h("small", "95% interval")], lineChart({ label, pick, ...options }));
  return [
    chart(`${benchmark}: score`, { series, format: percent }),
    gains.length > 0 &&
      chart(`${benchmark}: paired gain, in points`, { series: gains, format: inPoints, fromZero: true }),
  ];
}
