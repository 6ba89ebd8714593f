// Numbers and times in few characters.

const NONE = "–";
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const minus = (text) => text.replace(/^-/, "−");

export const whole = (value) => (value == null ? NONE : Math.round(value).toLocaleString("en"));
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function number(value) {
  if (value == null) return NONE;
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e15)) return minus(Number(value.toPrecision(3)).toExponential());
  if (size >= 1e4) return minus(compact.format(value));
  return minus(size >= 1e3 ? whole(value) : precise.format(value || 0));
}

export const signed = (value) => (value > 0 ? "+" : "") + number(value);
export const percent = (value) => (value == null ? NONE : `${minus(String(+(100 * value).toFixed(1)))}%`);

export function duration(seconds) {
  if (seconds < 1) return seconds ? `${number(1000 * seconds)} ms` : "0 s";
  if (seconds < 120) return `${number(seconds)} s`;
  const [count, large, small] =
    seconds < 3600 ? [Math.round(seconds), "min", "s"] : [Math.round(seconds / 60), "h", "min"];
  return `${whole(Math.floor(count / 60))} ${large}${count % 60 ? ` ${count % 60} ${small}` : ""}`;
}

export const sentence = (name) => name.replaceAll("_", " ").replace(/^./, (first) => first.toUpperCase());
