// What line and bar charts share: axes, a legend, and a cursor that the pointer and the arrow keys move.

import { fill, h, svg } from "../dom.js";
import { whole } from "../format.js";
import { linear, wholeTicks } from "./scale.js";

const MARGIN = { left: 50, right: 14, top: 8, bottom: 22 };

/** A box whose SVG is drawn in real pixels, and again whenever its width changes. */
export function sized(height, draw) {
  const box = h("div", { style: { height: `${height}px` } });
  const observer = new ResizeObserver(
    ([
      {
        contentRect: { width },
      },
    ]) => {
      if (!box.isConnected) observer.disconnect();
      else if (width) fill(box, svg("svg", { width, height, "aria-hidden": "true" }, draw(width)));
    },
  );
  observer.observe(box);
  return box;
}

export const swatch = (colour) => h("i.swatch", { style: { background: colour } });

export const legend = (entries) =>
  h(
    "ul.legend",
    entries.map(({ name, colour, value }) => h("li", swatch(colour), name, value && h("b", value))),
  );

/**
 * `marks(x, y)` draws the data. The cursor rests on `stops`, where `describe(stop)` gives {title, rows}
 * and a click or Enter calls `pick(stop)`.
 */
export function frame({
  label,
  height = 170,
  domain,
  ticks,
  format,
  formatX = whole,
  marks,
  stops,
  describe,
  pick,
}) {
  const bottom = height - MARGIN.bottom;
  const y = linear([ticks[0], ticks.at(-1)], [bottom, MARGIN.top]);
  const cursor = svg("line.cursor", { y1: MARGIN.top, y2: bottom, visibility: "hidden" });
  const tip = h("div.tip", { role: "status", hidden: true });
  let x = null;
  let at = -1;

  const plot = sized(height, (width) => {
    x = linear(domain, [MARGIN.left, width - MARGIN.right]);
    const level = (tick) => [
      svg(tick ? "line.rule" : "line.rule.zero", {
        x1: MARGIN.left,
        x2: width - MARGIN.right,
        y1: y(tick),
        y2: y(tick),
      }),
      svg("text.level", { x: MARGIN.left - 8, y: y(tick) }, format(tick)),
    ];
    const step = (tick) => svg("text.step", { x: x(tick), y: height - 5 }, formatX(tick));
    return [ticks.map(level), wholeTicks(domain, Math.max(2, width / 55)).map(step), marks(x, y), cursor];
  });

  function moveTo(index) {
    at = x ? index : -1;
    tip.hidden = at < 0;
    cursor.setAttribute("visibility", at < 0 ? "hidden" : "visible");
    if (at < 0) return;
    const [left, { title, rows }] = [x(stops[at]), describe(stops[at])];
    for (const end of ["x1", "x2"]) cursor.setAttribute(end, left);
    fill(tip, h("strong", title), legend(rows));
    const flipped = left > plot.clientWidth / 2;
    tip.style.left = `${Math.max(0, flipped ? left - tip.offsetWidth - 10 : left + 10)}px`;
  }

  function onpointermove({ clientX }) {
    const distances = stops.map((stop) => Math.abs(x?.(stop) - clientX + plot.getBoundingClientRect().left));
    moveTo(distances.indexOf(Math.min(...distances)));
  }

  function onkeydown(event) {
    const last = stops.length - 1;
    const moves = {
      ArrowLeft: Math.max(0, at - 1),
      ArrowRight: Math.min(last, at + 1),
      Home: 0,
      End: last,
      Escape: -1,
    };
    if (event.key === "Enter") onclick();
    if (!(event.key in moves)) return;
    event.preventDefault();
    moveTo(moves[event.key]);
  }

  const onclick = () => at >= 0 && pick?.(stops[at]);
  const onfocus = () => at < 0 && moveTo(stops.length - 1);
  const leave = () => moveTo(-1);
  const handlers = { onpointermove, onkeydown, onclick, onfocus, onblur: leave, onpointerleave: leave };
  const description = `${label}. The arrow keys read its values.`;
  return h(
    pick ? "div.chart.picks" : "div.chart",
    { tabindex: 0, role: "group", "aria-label": description, ...handlers },
    plot,
    tip,
  );
}
