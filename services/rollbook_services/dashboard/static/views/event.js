// One event: a rollout with its reward, a search, a game, or anything else that `rollbook explain` explains.

import { getOfRun } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { amount, quote, section, table, tag } from "../parts.js";
import { eventLink, linkTo } from "../route.js";
import { gameSections } from "./game.js";
import { rewardCard } from "./reward.js";
import { trajectory } from "./trajectory.js";

const TITLES = { game_dealt: "Spy game", rollouts_requested: "Prompt", task_proposed: "Task" };
// Those that repeat what the page shows anyway, or are long and seldom wanted.
const FOLDED = /^(Rests on|Led to|To judge)$/;
const FOLDED_IN_A_SEARCH = /^(Prompt|Turn|Search|Response)$/;
const LONG_PROMPT_PARTS = 6;

export const event = (stage) => ({
  title: stage.params.id,
  load: (signal) => getOfRun(stage.params.run, "event", { id: stage.params.id }, signal),
  draw: (page) => [
    heading(page),
    page.flags?.length > 0 && h("div.notice.warn", h("strong", "The oversight monitor flagged this rollout. It failed:"), h("ul", page.flags.map((flag) => h("li", flag)))),
    page.reward && rewardCard(page.reward),
    page.trajectory && trajectory(page.trajectory),
    page.kind === "game_dealt" ? gameSections(page.game) : section("Explanation", h("div.chain", page.sections.map((part) => link(part, page)))),
    page.group?.length > (page.rollout ? 1 : 0) && group(page),
  ],
});

function heading({ id, kind, step, rollout, game }) {
  const title = TITLES[kind] ?? (rollout ? "Rollout" : sentence(kind));
  return h(
    "div.heading",
    h("h1", title, " ", h("span.id", id)),
    h(
      "p.tags",
      h("a.tag.plain", { href: linkTo("rollouts", { first: step, last: step }) }, `step ${step}`),
      rollout && [tag(rollout.role), tag(rollout.type)],
      game && (game.id === id ? [tag(game.task), tag(`${game.phase} phase`)] : h("a.tag.plain", { href: eventLink(game.id) }, "see the whole game")),
    ),
  );
}

function part({ quote: text, link, line }) {
  if (text != null) return quote(text);
  if (link) return h("p", h("a.id", { href: eventLink(link) }, link), " ", line);
  return h(line.endsWith(":") ? "p.label" : "p", line.replace(/:$/, ""));
}

function link({ title, id, parts }, page) {
  const folded = FOLDED.test(title) || (page.trajectory && FOLDED_IN_A_SEARCH.test(title));
  const lastTurn = parts.findLastIndex(({ line }) => line === "user:");
  const early = title === "Prompt" && lastTurn >= LONG_PROMPT_PARTS / 2 ? parts.slice(0, lastTurn) : [];
  return h(
    "details.card",
    { open: !folded },
    h("summary", h("strong", title), h("span.id", id)),
    early.length > 0 && h("details", h("summary", "Earlier turns"), early.map(part)),
    parts.slice(early.length).map(part),
  );
}

function group({ group, rollout }) {
  const response = ({ id, excerpt }) => h("a.row", { href: eventLink(id) }, h("span.id", id), h("span.excerpt", excerpt || h("em", "(nothing)")));
  const columns = [
    { title: "Response", look: "wide", cell: response },
    { title: "Reward", look: "figure", cell: ({ reward }) => amount(reward) },
    { title: "Advantage", look: "figure", cell: ({ advantage }) => amount(advantage) },
  ];
  return section("Rollouts on this prompt", table(columns, group, ({ id }) => id === rollout?.id));
}
