// A search episode from top to bottom: the question, each turn, each query with its results, and the reply.

import { h } from "../dom.js";
import { counted, sentence } from "../format.js";
import { quote, section, tag } from "../parts.js";

const PROBLEMS = {
  broken: "could not be read",
  over_budget: "over the budget",
  backend_failed: "the backend failed",
};

const stop = (look, title, note, ...content) =>
  h(`li.${look}`, h("div.card", h("h3", title, " ", note), content));

function search({ query, problem, detail, hits }) {
  // A source is shown, never linked: it comes from the web or from a corpus.
  const hit = ({ title, text, source }) =>
    h("li", h("strong", title), " ", h("span.id", source), h("p", text));
  const note = problem
    ? tag(PROBLEMS[problem] ?? problem, "bad")
    : h("small", counted(hits.length, "result"));
  return stop(
    "call",
    "Search",
    note,
    query && h("p.query", query),
    detail && h("p.muted", detail),
    hits.length > 0 && h("ol.hits", hits.map(hit)),
  );
}

export function trajectory({ asked, steps, calls, budget, answered }) {
  const turn = ({ said, tokens, stop: reason }, isLast) => {
    const note = h("small", `${counted(tokens, "token")}, ended by ${reason}`);
    return isLast && answered
      ? stop("reply", "Final reply", note, quote(said))
      : stop("turn", "Model", note, quote(said));
  };
  return section(
    `Trajectory: ${counted(calls, "call")} on a budget of ${budget}`,
    h(
      "ol.trajectory",
      asked.map(({ role, text }) => stop("asked", sentence(role), null, quote(text))),
      steps.map((step, n) => (step.hits ? search(step) : turn(step, n === steps.length - 1))),
      !answered && stop("cut", "No final reply", h("small", "the episode was cut off")),
    ),
  );
}
