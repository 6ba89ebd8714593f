// Mapping values to pixels, and choosing round ticks.

export const linear =
  ([low, high], [from, to]) =>
  (value) =>
    high === low ? (from + to) / 2 : from + ((value - low) / (high - low)) * (to - from);

export const extent = (values) =>
  values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

function roundStride(span, count, factors) {
  const power = 10 ** Math.floor(Math.log10(span / count));
  return power * factors.find((factor) => span / (power * factor) <= count * 1.001);
}

const multiples = (stride, first, last) =>
  Array.from({ length: last - first + 1 }, (_, n) => (first + n) * stride);

/** Round values, of which the first and the last enclose the range. Labels have three digits to tell them apart. */
export function enclosingTicks([low, high], count = 5) {
  const size = Math.max(Math.abs(low), Math.abs(high));
  if (!size) high = 1;
  else if (high === low) [low, high] = [Math.min(0, low), Math.max(0, high)];
  else if (high - low < size / 8) [low, high] = [(low + high) / 2 - size / 16, (low + high) / 2 + size / 16];
  const stride = roundStride(high - low, count, [1, 2, 2.5, 5, 10]);
  return multiples(stride, Math.floor(low / stride + 1e-9), Math.ceil(high / stride - 1e-9));
}

export function wholeTicks([low, high], count) {
  const stride = Math.max(1, roundStride(high - low || 1, count, [1, 2, 5, 10]));
  return multiples(stride, Math.ceil(low / stride), Math.floor(high / stride));
}

export const seriesColour = (index) => `var(--series-${index % 9})`;
