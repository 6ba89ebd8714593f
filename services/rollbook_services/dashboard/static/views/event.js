// One event: a rollout with its reward, a search, a game, or anything else that `rollbook explain` explains.

import { getOfRun } from "../api.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { amount, itemLink, quote, section, table, tag } from "../parts.js";
import { eventLink, linkTo } from "../route.js";
import { gameSections } from "./game.js";
import { rewardCard } from "./reward.js";
import { trajectory } from "./trajectory.js";

const TITLES = { game_dealt: "Spy game", rollouts_requested: "Prompt", task_proposed: "Task" };
// Sections that repeat what the page shows anyway, or are long and seldom wanted.
const FOLDED = /^(Rests on|Led to|To judge|Reward)$/;
const IN_THE_TRAJECTORY = /^(Turn|Search)$/;
const EVENT_ID = /(?<![\w/.-])(\d+\/[a-z][\w/-]*|run\/(?:started|model))/;

export const event = (stage) => ({
  title: stage.params.id,
  load: (signal) => getOfRun(stage.params.run, "event", { id: stage.params.id }, signal),
  draw: (page) => [
    heading(page),
    page.flags?.length > 0 &&
      h(
        "div.notice.warn",
        h("strong", "The oversight monitor flagged this rollout. It failed:"),
        h(
          "ul",
          page.flags.map((flag) => h("li", flag)),
        ),
      ),
    page.reward && rewardCard(page.reward),
    page.trajectory && trajectory(page.trajectory),
    page.kind === "game_dealt" ? gameSections(page.game) : explanation(page),
    page.attempts?.length > 0 && group("Attempts at this task", page.attempts),
    page.group?.length > (page.rollout ? 1 : 0) && group("Rollouts on this prompt", page.group, page.rollout),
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
      game &&
        (game.id === id
          ? [tag(game.task), tag(`${game.phase} phase`)]
          : h("a.tag.plain", { href: eventLink(game.id) }, "see the whole game")),
    ),
  );
}

function part({ quote: text, line }) {
  if (text != null) return quote(text);
  if (line.endsWith(":")) return h("p.label", line.slice(0, -1));
  return h(
    "p",
    line.split(EVENT_ID).map((piece, n) => (n % 2 ? h("a.id", { href: eventLink(piece) }, piece) : piece)),
  );
}

function explanation({ sections, trajectory }) {
  const fold = ({ title, id, parts }) => {
    const folded = FOLDED.test(title) || (trajectory && ["Prompt", "Response"].includes(title));
    // Before a prompt's last turn come its system message and its examples.
    const early = parts.slice(
      0,
      Math.max(
        0,
        parts.findLastIndex(({ line }) => line === "user:"),
      ),
    );
    return h(
      "details.card",
      { open: !folded },
      h("summary", h("strong", title), h("span.id", id)),
      early.length > 0 && h("details", h("summary", "Earlier turns"), early.map(part)),
      parts.slice(early.length).map(part),
    );
  };
  return section(
    "Explanation",
    h("div.chain", sections.filter(({ title }) => !(trajectory && IN_THE_TRAJECTORY.test(title))).map(fold)),
  );
}

function group(title, members, rollout) {
  const columns = [
    { title: "Response", look: "wide", cell: ({ id, excerpt }) => itemLink(id, excerpt) },
    { title: "Reward", look: "figure", cell: ({ reward }) => amount(reward) },
    { title: "Advantage", look: "figure", cell: ({ advantage }) => amount(advantage) },
  ];
  return section(
    title,
    table(columns, members, ({ id }) => id === rollout?.id),
  );
}
