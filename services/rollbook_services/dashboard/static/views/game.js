// A spy game: the votes, the input with the span that the spy missed, and each player's output.

import { voteRing } from "../charts/votes.js";
import { h } from "../dom.js";
import { counted, whole } from "../format.js";
import { amount, card, grid, quote, section, table, tag } from "../parts.js";
import { eventLink } from "../route.js";

export const gameSections = (game) => [
  section(verdict(game), h("div.votes", card("", voteRing(game)), h("div", ballots(game), inputs(game)))),
  section("Players", grid(game.seats.map((seat) => player(seat, game)))),
];

function verdict({ votes, spy }) {
  const civilians = votes.filter(({ voter }) => voter !== spy);
  const right = civilians.filter(({ outcome }) => outcome === "spy").length;
  const tally = civilians.length
    ? `${whole(right)} of the civilians' ${counted(civilians.length, "vote")} named it`
    : "No votes yet";
  return `Player ${spy} is the spy. ${tally}`;
}

function ballots({ votes, spy }) {
  const ballot = ({ id, suspect, outcome }) =>
    h(
      `a.tag.${outcome === "spy" ? "good" : outcome === "invalid" ? "bad" : "plain"}`,
      { href: eventLink(id) },
      suspect ? `player ${suspect}` : outcome,
    );
  const columns = [
    { title: "Voter", look: "word", cell: ([voter]) => `Player ${voter}${voter === spy ? ", the spy" : ""}` },
    { title: "Each sampled vote", look: "wide", cell: ([, own]) => h("span.tags", own.map(ballot)) },
  ];
  return votes.length > 0 && table(columns, [...Map.groupBy(votes, ({ voter }) => voter)]);
}

function inputs({ input, spy_input: seen, hidden, source }) {
  // The span may occur twice. The one that was hidden lies where the two inputs part.
  const parting = input.split("").findIndex((character, n) => character !== seen[n]);
  const start = hidden ? input.lastIndexOf(hidden, Math.max(0, parting) + 1) : -1;
  const text =
    start < 0 ? input : [input.slice(0, start), h("mark", hidden), input.slice(start + hidden.length)];
  return card(
    ["The input ", h("small", start < 0 ? source : `${source}. The spy did not see the marked part.`)],
    h("pre.quote", text),
    h("details", h("summary", "As the spy saw it"), quote(seen)),
  );
}

function player({ seat, id, text, reward, advantage }, { votes, spy }) {
  const received = votes.filter(({ suspect }) => suspect === seat).length;
  return h(
    seat === spy ? "section.card.seat.spy" : "section.card.seat",
    h(
      "h3",
      h("a", { href: eventLink(id) }, `Player ${seat}`),
      " ",
      seat === spy && tag("spy", "warn"),
      " ",
      h("small", counted(received, "vote")),
    ),
    text == null ? h("p.muted", "Not sampled yet.") : quote(text),
    h("p.muted", "reward ", amount(reward), " · advantage ", amount(advantage)),
  );
}
