// A searchable, filtered and paged list of one kind of item.

import { getOfRun } from "../api.js";
import { choice, searchBox, setOptions, stepRange } from "../controls.js";
import { h } from "../dom.js";
import { whole } from "../format.js";
import { empty, itemLink, table } from "../parts.js";
import { linkWith } from "../route.js";

const ROWS_IN_SIGHT = 10;

function marked(text, terms) {
  if (!terms.length) return text;
  const pattern = terms.map((term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|");
  return text.split(new RegExp(`(${pattern})`, "i")).map((piece, n) => (n % 2 ? h("mark", piece) : piece));
}

function pager({ rows, skipped, total, more }, page) {
  const link = (to, text) => h("a.button", { href: linkWith({ page: to }) }, text);
  const range = `${whole(skipped + 1)} to ${whole(skipped + rows.length)} of ${whole(total)}${more ? " or more" : ""}`;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", { role: "status" }, range),
    page > 1 && link(page - 1, "Previous"),
    skipped + rows.length < total && link(page + 1, "Next"),
  );
}

/** `facets` names the filters, `sorts` the orders besides time, and `nothing(run)` says why a list is empty. */
export const browser =
  ({ title, about, query, text, columns, facets, sorts, nothing }) =>
  (stage) => {
    const anyOf = (name) => ["", `Any ${facets[name]}`];
    const filters = Object.keys(facets).map((name) => [
      name,
      choice(stage, name, facets[name], [anyOf(name)]),
    ]);
    const order = choice(stage, "sort", "Order", [
      ["", "Newest first"],
      ["oldest", "Oldest first"],
      ...Object.entries(sorts),
    ]);
    return {
      title,
      about,
      controls: [
        searchBox(stage, "q", 'Search words, "a phrase" or an id'),
        filters.map(([, select]) => select),
        stepRange(stage),
        order,
      ],
      load(signal) {
        const { run, ...params } = stage.params;
        return getOfRun(run, "items", { ...params, ...query }, signal);
      },
      draw(found) {
        const { run, sort, ...narrowed } = stage.params;
        for (const [name, select] of filters) {
          const values = found.facets[name] ?? [];
          setOptions(select, [anyOf(name), ...values.map((value) => [value, value])], narrowed[name]);
          select.hidden = select.length < 2;
        }
        if (!found.rows.length) {
          if (found.reading) return empty("Nothing so far. The log is still being read.");
          return empty(
            Object.keys(narrowed).length
              ? "Nothing matches."
              : (nothing?.(stage.run) ?? "There are none yet."),
          );
        }
        const item = ({ id, excerpt }) => itemLink(id, excerpt && marked(excerpt, found.terms));
        const used = columns.filter(({ field }) =>
          found.rows.some((row) => row[field] != null && row[field] !== ""),
        );
        const cells = used.map(({ field, show, ...column }) => ({
          ...column,
          cell: (row) => show(row[field]),
        }));
        const pages = () => pager(found, Number(narrowed.page ?? 1));
        const rows = table([{ title: text, look: "wide", cell: item }, ...cells], found.rows);
        return [pages(), rows, found.rows.length > ROWS_IN_SIGHT && pages()];
      },
    };
  };
