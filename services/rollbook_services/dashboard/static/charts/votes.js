// The players round a table, with an arrow from each voter to each suspect. A thicker one stands for more votes.

import { svg } from "../dom.js";

const [SIZE, RING] = [320, 118];

export function voteRing({ seats, votes, spy }) {
  const radius = Math.min(24, (2.4 * RING) / seats.length);
  const place = (seat) => {
    const angle = (2 * Math.PI * (seat - 1)) / seats.length;
    return [SIZE / 2 + RING * Math.sin(angle), SIZE / 2 - RING * Math.cos(angle)];
  };
  const ballots = [
    ...Map.groupBy(
      votes.filter(({ suspect }) => suspect),
      (vote) => `${vote.voter} ${vote.suspect}`,
    ).values(),
  ];
  const most = Math.max(...ballots.map(({ length }) => length));

  function arrow(same) {
    const [[x1, y1], [x2, y2]] = [place(same[0].voter), place(same[0].suspect)];
    const end = Math.hypot(x2 - x1, y2 - y1) - radius - 4;
    // Drawn along the x axis and a little to one side, so that two players can name each other.
    const transform = `translate(${x1} ${y1}) rotate(${(Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI}) translate(0 6)`;
    return svg(
      same[0].suspect === spy ? "g.vote.right" : "g.vote",
      { transform },
      svg("line", { x1: radius + 2, x2: end - 9, "stroke-width": 1 + (2.5 * same.length) / most }),
      svg("path", { d: `M${end} 0l-10 -5v10z` }),
    );
  }

  function player({ seat }) {
    const [x, y] = place(seat);
    const role =
      seat === spy && svg("text.role", { x, y: y + (y <= SIZE / 2 ? -radius - 9 : radius + 11) }, "spy");
    return svg(
      seat === spy ? "g.player.spy" : "g.player",
      svg("circle", { cx: x, cy: y, r: radius }),
      svg("text", { x, y }, seat),
      role,
    );
  }

  const label = "Who voted for whom. The table beside it has the same votes.";
  return svg(
    "svg.ring",
    { viewBox: `0 0 ${SIZE} ${SIZE}`, role: "img", "aria-label": label },
    ballots.map(arrow),
    seats.map(player),
  );
}
