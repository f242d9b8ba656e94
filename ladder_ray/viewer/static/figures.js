// Rates and counts, written and drawn as the report has them.

import { h } from "./dom.js";

export function percent(rate, digits = 1) {
  if (rate == null) return "n/a";
  while (digits < 4 && rate > 0 && rate < 1 && [0, 100].includes(+(100 * rate).toFixed(digits))) digits += 1;
  return `${(100 * rate).toFixed(digits)}%`;
}

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const span = (interval) => interval.map((end) => percent(end)).join(" to ");
export const qValue = (q) => (q < 0.001 ? "q under 0.001" : `q = ${q.toFixed(3)}`);

// A dot for the accuracy and a line for its 95% interval, on a scale from 0 to 100%.
export function rate(title, { accuracy, size, interval = [accuracy, accuracy] }, kind = "plain") {
  if (!size || accuracy == null) return null;
  const [low, high] = interval;
  return h(`div.rate.${kind}`, {},
    h("span", {}, title),
    h("span.scale", { title: low < high && `95% interval ${span(interval)}` },
      h("i", { style: { left: `${100 * low}%`, width: `${100 * (high - low)}%` } }),
      h("b", { style: { left: `${100 * accuracy}%` } })),
    h("span.number", {}, h("strong", {}, percent(accuracy)), h("span.quiet", {}, ` of ${number(size)}`)));
}
