// What surrounds a view: the list of views, the choice of run, and how that run is doing.

import { setOptions } from "./controls.js";
import { fill, h, refill } from "./dom.js";
import { number, percent } from "./format.js";
import { currentRoute, linkTo } from "./route.js";
import { VIEWS } from "./views.js";
import { stateTag } from "./views/runs.js";

const [nav, picker, state, live, problem] = ["views", "run", "state", "live", "problem"].map((id) =>
  document.getElementById(id),
);
let listed = "";

picker.addEventListener("change", () => {
  const { view } = currentRoute();
  const stays = VIEWS.get(view)?.label && !VIEWS.get(view).ofAll;
  location.hash = linkTo(stays ? view : "curves", { run: picker.value });
});
live.addEventListener("click", () => (live.ariaPressed = String(!isFollowing())));

export const isFollowing = () => live.ariaPressed === "true";

export function showProblem(text) {
  problem.hidden = !text;
  if (problem.textContent !== text) problem.textContent = text;
}

export function showShell({ runs, now, problem }) {
  const { view, params } = currentRoute();
  const run = runs.find(({ key }) => key === params.run);
  showViews(view, run);
  picker.hidden = !runs.length;
  setOptions(
    picker,
    runs.map(({ key }) => [key, key]),
    params.run,
  );
  live.hidden = runs.every(({ finished }) => finished);
  const share = run?.read_share ? `: ${percent(Math.floor(100 * run.read_share) / 100)}` : "…";
  const facts =
    run && h("span.facts", { title: run.model }, [run.recipe, run.model.split("/").at(-1)].join(" · "));
  fill(
    state,
    run && [stateTag(run, now), run.reading && h("span.tag.busy", `reading the log${share}`), facts],
  );
  showProblem(run?.problem || problem);
}

function showViews(current, run) {
  const counts = run?.counts ?? {};
  const signature = JSON.stringify([current, run?.key, counts]);
  if (signature === listed) return;
  listed = signature;
  const link = ([name, { label, count }]) => {
    const attributes = { href: linkTo(name), "aria-current": name === current && "page" };
    return h("a", attributes, label, counts[count] > 0 && h("small", number(counts[count])));
  };
  const offered = [...VIEWS].filter(
    ([name, { label, count, always }]) => label && (!count || always || counts[count] || name === current),
  );
  const ofRun = run && offered.filter(([, { ofAll }]) => !ofAll).map(link);
  refill(nav, ofRun, h("hr"), offered.filter(([, { ofAll }]) => ofAll).map(link));
}
