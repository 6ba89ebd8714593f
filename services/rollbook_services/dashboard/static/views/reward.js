// From a reward to its advantage.

import { peerStrip } from "../charts/peers.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { amount } from "../parts.js";

const term = (label, value) => h("span.term", h("small", label), h("strong", value));
const sign = (text) => h("span.sign", text);

export function rewardCard(scored) {
  const { reward, baseline, scale, advantage, rule, terms, group, peers } = scored;
  const working = scale
    ? [
        sign("("),
        term("reward", amount(reward)),
        sign("−"),
        term("baseline", number(baseline)),
        sign(") ÷"),
        term("scale", number(scale)),
        sign("="),
      ]
    : [term("reward", amount(reward)), sign("→")];
  return h(
    "section.card.reward",
    h(
      "div",
      h("h3", "Reward"),
      h("p.working", working, term("advantage", amount(advantage))),
      h("p.rule-text", rule),
      !scale && h("p.muted", "Its group's rewards do not differ, so it gives no signal."),
      h(
        "p.tags",
        Object.entries(terms).map(([name, value]) => h("span.tag.plain", `${name} `, h("b", number(value)))),
      ),
    ),
    h("div", h("h3", `Among ${counted(peers.length, "reward")} of the group ${group}`), peerStrip(scored)),
  );
}
