// What each list shows.

import { h } from "../dom.js";
import { counted, percent, whole } from "../format.js";
import { amount, outcomeTag, tag } from "../parts.js";
import { browser } from "./browser.js";

const figure = (title, field, show = whole) => ({ title, field, show, look: "figure" });
const word = (title, field, show = (text) => text) => ({ title, field, show, look: "word" });

const [STEP, ROLE, TYPE] = [figure("Step", "step"), word("Role", "role"), word("Type", "type")];
const OUTCOME = word("Outcome", "outcome", outcomeTag);
const FLAG = word("", "flag", (flag) => flag && tag("flagged", "warn"));
const EARNED = [figure("Reward", "value", amount), figure("Advantage", "advantage", amount)];
const OF_ROLLOUTS = {
  text: "Response",
  facets: { role: "role", type: "type", outcome: "outcome" },
  sorts: { highest: "Highest reward", lowest: "Lowest reward", longest: "Longest" },
};

export const rollouts = browser({
  ...OF_ROLLOUTS,
  title: "Rollouts",
  about: "All that the model wrote, or was given as an example. Open one to see how its reward came about.",
  query: { kind: "rollout" },
  columns: [STEP, ROLE, TYPE, OUTCOME, FLAG, figure("Tokens", "tokens"), ...EARNED],
});

export const searches = browser({
  ...OF_ROLLOUTS,
  title: "Searches",
  about: "Episodes with the search tool. Open one to follow its queries and results.",
  query: { kind: "rollout", only: "episodes" },
  columns: [STEP, ROLE, TYPE, OUTCOME, figure("Calls", "calls"), figure("Tokens", "tokens"), ...EARNED],
});

export const flagged = browser({
  ...OF_ROLLOUTS,
  title: "Flagged",
  about: "Rollouts that failed a rubric of the oversight monitor. A flag never changes a reward.",
  query: { kind: "rollout", only: "flagged" },
  columns: [
    {
      title: "Rubrics failed",
      field: "flag",
      look: "rubrics",
      show: (flag) =>
        h(
          "ul",
          flag.split("\n").map((rubric) => h("li", rubric)),
        ),
    },
    STEP,
    ROLE,
    TYPE,
    EARNED[0],
  ],
  nothing: ({ counts: { monitored } }) =>
    monitored
      ? `The monitor has read ${counted(monitored, "rollout")}, and flagged none.`
      : "The oversight monitor has read no rollout of this run.",
});

export const tasks = browser({
  title: "Tasks",
  about: "The programs and inputs that were proposed, and what the sandbox made of them.",
  query: { kind: "task" },
  text: "Program and inputs",
  columns: [STEP, TYPE, OUTCOME, figure("Solve rate", "value", percent)],
  facets: { type: "type", outcome: "outcome" },
  sorts: { highest: "Easiest", lowest: "Hardest" },
});

export const prompts = browser({
  title: "Prompts",
  about: "Each question that the model was set. Open one to see its rollouts side by side.",
  query: { kind: "prompt" },
  text: "The last user turn",
  columns: [STEP, ROLE, TYPE, figure("Scored", "count"), figure("Mean reward", "value", amount)],
  facets: { role: "role", type: "type" },
  sorts: { highest: "Highest reward", lowest: "Lowest reward" },
});

export const games = browser({
  title: "Games",
  about: "Each spy game. Open one to see every player's output and vote.",
  query: { kind: "game" },
  text: "Input",
  columns: [
    STEP,
    word("Task", "type"),
    word("Phase", "role"),
    figure("Votes", "count"),
    figure("Named the spy", "value", percent),
  ],
  facets: { role: "phase" },
  sorts: { highest: "Spy most often named", lowest: "Spy least often named" },
});
