// Every run on show, the most recently active first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, whole } from "../format.js";
import { empty, meter, table, tag } from "../parts.js";
import { linkTo } from "../route.js";

// A log cannot say whether its run was stopped, only how long it has been silent.
const LIVE_SECONDS = 120;

export function stateTag({ finished, latest, reading }, now) {
  if (finished) return tag("finished", "good");
  if (reading || !latest) return null;
  return now - latest < LIVE_SECONDS
    ? tag("live", "live")
    : tag(`silent for ${duration(60 * Math.round((now - latest) / 60))}`);
}

export const runs = () => ({
  title: "All runs",
  about: "Open one, or compare several.",
  load: (signal) => get("runs", {}, signal),
  draw({ runs, now }) {
    const columns = [
      {
        title: "Run",
        cell: ({ key }) => h("a.row", { href: linkTo("curves", { run: key }) }, h("strong", key)),
      },
      { title: "Recipe", cell: ({ recipe }) => recipe },
      { title: "Model", look: "muted", cell: ({ model }) => model },
      { title: "State", cell: (run) => [stateTag(run, now), run.problem && tag("cannot be read", "bad")] },
      {
        title: "Step",
        look: "figure",
        cell: ({ step, steps }) => [`${whole(step)} of ${whole(steps)}`, meter(step / (steps || 1))],
      },
      { title: "Elapsed", look: "figure", cell: ({ began, latest }) => duration(latest - began) },
    ];
    if (!runs.length) return empty("The bus holds no run yet. One will appear here when it starts.");
    return table(
      columns,
      runs.toSorted((a, b) => b.latest - a.latest),
    );
  },
});
