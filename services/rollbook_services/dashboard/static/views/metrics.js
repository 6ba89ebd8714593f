// Which section and chart a metric goes in, and how it is drawn. Any recipe's names will do.

import { lineChart } from "../charts/lines.js";
import { number, percent, sentence } from "../format.js";
import { card } from "../parts.js";

export const HISTOGRAM_BIN = /^curriculum\/solve_rate\/(\d+)_of_(\d+)$/;
const SHARE = /(?<!learning)_rate\b|_fraction$|well_formed$|^curriculum\/(new_programs|ignores_input|refused|groups_without_signal)$/;
const HEADLINE = /^reward\b|^[^/]*_rate\b/;

export const [EVALUATION, REWARDS, CURRICULUM, RECIPE, LEARNER] = ["Evaluation", "Rewards and rates", "Curriculum health", "Recipe", "Learner"];
export const SECTIONS = [EVALUATION, REWARDS, CURRICULUM, RECIPE, LEARNER];
// Under these prefixes each metric has a unit, and so a chart, of its own.
const OWN_SECTIONS = new Map([["evaluation", EVALUATION], ["curriculum", CURRICULUM], ["learner", LEARNER]]);

export function placeOf(name) {
  const [prefix, ...rest] = name.split("/");
  const section = OWN_SECTIONS.get(prefix);
  if (section && rest.length) return { section, chart: rest.join(" · "), line: "" };
  return { section: HEADLINE.test(name) ? REWARDS : RECIPE, chart: prefix, line: rest.join("/") };
}

/** The metrics that have points and whose names hold the filter, rewards first. */
export function chosenMetrics(metrics, filter = "") {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ").trim();
  const names = Object.keys(metrics).filter((name) => metrics[name].steps.length && plain(name).includes(plain(filter)));
  return names.sort((a, b) => b.startsWith("reward") - a.startsWith("reward"));
}

export function chosenEvaluations(evaluations, filter) {
  const series = Object.entries(evaluations).map(([name, points]) => [`evaluation/${name}/score`, evaluationSeries(name, points)]);
  const byMetric = Object.fromEntries(series);
  return chosenMetrics(byMetric, filter).map((name) => byMetric[name]);
}

function evaluationSeries(benchmark, points) {
  const [steps, values, low, high, n] = ["step", "score", "low", "high", "n"].map((key) => points.map((point) => point[key]));
  return { benchmark, steps, values, low, high, n, isInterval: true };
}

export function metricCard(title, metric, series, { smooth }, pick) {
  const isShare = SHARE.test(metric) && series.every(({ values }) => values.every((value) => value >= 0 && value <= 1));
  const keep = Math.min(0.99, Math.max(0, Number(smooth) || 0));
  return card(sentence(title), lineChart({ label: title, series, format: isShare ? percent : number, smooth: keep, pick }));
}

export const evaluationCard = (benchmark, series, pick) =>
  card(`${benchmark}: score, with its 95% interval`, lineChart({ label: benchmark, series, format: percent, pick }));
