// A reward among those that share its baseline: a dot for each value, whose area shows how many got it.

import { h, svg } from "../dom.js";
import { number, signed } from "../format.js";
import { sized } from "./frame.js";
import { enclosingTicks, extent, linear } from "./scale.js";

const [HEIGHT, MIDDLE, EDGE] = [104, 52, 44];

export function peerStrip({ reward, baseline, peers }) {
  const counts = Map.groupBy(peers, (peer) => peer);
  const most = Math.max(...[...counts.values()].map(({ length }) => length));
  const ticks = enclosingTicks(extent([...peers, baseline]));
  const strip = sized(HEIGHT, (width) => {
    const x = linear(extent(ticks), [EDGE, width - EDGE]);
    const dot = ([value, { length }]) => {
      const r = most > 1 ? 4 + 10 * Math.sqrt(length / most) : 6;
      return svg(
        value === reward ? "circle.peer.own" : "circle.peer",
        { cx: x(value), cy: MIDDLE, r },
        svg("title", `${length} × ${signed(value)}`),
      );
    };
    return [
      svg("line.rule.zero", { x1: EDGE, x2: width - EDGE, y1: MIDDLE, y2: MIDDLE }),
      ticks.map((tick) => svg("text.step", { x: x(tick), y: HEIGHT - 2 }, number(tick))),
      svg("line.cursor", { x1: x(baseline), x2: x(baseline), y1: 16, y2: MIDDLE + 16 }),
      svg("text.step", { x: x(baseline), y: 11 }, "baseline"),
      [...counts].sort(([a], [b]) => (a === reward) - (b === reward)).map(dot),
      svg("text.step.own", { x: x(reward), y: MIDDLE + 29 }, "this one"),
    ];
  });
  return h("div.chart", strip);
}
