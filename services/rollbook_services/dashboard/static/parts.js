// Small pieces that several views share.

import { h } from "./dom.js";
import { signed } from "./format.js";
import { eventLink } from "./route.js";

const GOOD = new Set(["right", "valid", "passed", "named the spy"]);
const NEUTRAL = new Set(["abstained", "graded"]);

export const card = (title, ...content) => h("section.card", title && h("h3", title), content);
export const section = (title, ...content) => h("section.section", h("h2", title), content);
export const grid = (cards) => h("div.grid", cards);
export const empty = (text) => h("p.empty", text);
export const quote = (text) => (text.trim() ? h("pre.quote", text) : h("pre.quote.muted", "(nothing)"));
export const tag = (text, tone = "plain") => text && h(`span.tag.${tone}`, text);

export const outcomeTag = (outcome) =>
  tag(outcome, GOOD.has(outcome) ? "good" : NEUTRAL.has(outcome) ? "plain" : "bad");
export const amount = (value) =>
  h(`span.amount.${value > 0 ? "good" : value < 0 ? "bad" : "plain"}`, signed(value));

export const itemLink = (id, excerpt) =>
  h(
    "a.row",
    { href: eventLink(id) },
    h("span.id", id),
    h("span.excerpt", excerpt || h("em.muted", "(nothing)")),
  );

export const tiles = (...all) => h("dl.tiles", all);
export const tile = (label, value, note) =>
  h("div.card", h("dt", label), h("dd", h("strong", value), h("small", note)));

export const meter = (share, colour = "var(--accent)") =>
  h("span.meter", h("span", { style: { width: `${100 * share}%`, background: colour } }));

/** A column has a `title`, a `cell(row)` and optionally a `look`, which is a class. */
export function table(columns, rows, isCurrent = () => false) {
  const shown = columns.filter(Boolean);
  const cell = (name, { look }, content) => h(look ? `${name}.${look}` : name, content);
  const line = (row) =>
    h(
      "tr",
      { "aria-current": isCurrent(row) && "true" },
      shown.map((column) => cell("td", column, column.cell(row))),
    );
  const head = h(
    "thead",
    h(
      "tr",
      shown.map((column) => cell("th", column, column.title)),
    ),
  );
  return h("div.card.table", h("table", head, h("tbody", rows.map(line))));
}
