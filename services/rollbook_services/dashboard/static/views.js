// Every view by its name in the address. One with `count` is listed when the run has such things.

import { compare } from "./views/compare.js";
import { curves } from "./views/curves.js";
import { event } from "./views/event.js";
import { flagged, games, prompts, rollouts, searches, tasks } from "./views/lists.js";
import { runs } from "./views/runs.js";
import { time } from "./views/time.js";

export const VIEWS = new Map([
  ["curves", { make: curves, label: "Curves" }],
  ["tasks", { make: tasks, label: "Tasks", count: "task" }],
  ["prompts", { make: prompts, label: "Prompts", count: "prompt" }],
  ["rollouts", { make: rollouts, label: "Rollouts", count: "rollout" }],
  ["searches", { make: searches, label: "Searches", count: "episode" }],
  ["games", { make: games, label: "Games", count: "game" }],
  ["flagged", { make: flagged, label: "Flagged", count: "flagged", always: true }],
  ["time", { make: time, label: "Time" }],
  ["runs", { make: runs, label: "All runs", ofAll: true }],
  ["compare", { make: compare, label: "Compare", ofAll: true }],
  ["event", { make: event }],
]);
