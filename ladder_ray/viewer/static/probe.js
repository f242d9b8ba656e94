// The result of a probe.

import { h } from "./dom.js";
import { capital, counted, percent, span } from "./figures.js";

export function probeResult({ kind, phrase, slices, number: turn, level }, ...more) {
  const confirmed = slices.filter(({ status }) => status === "confirmed");
  const unnamed = slices.some(({ weak }) => weak) ? " Some images near it are weak, but these words do not describe them." : "";
  const refusal = kind === "examples" ? " Images like these are not shown to be weak on val." : ` "${phrase}" marks no weak slice on val.${unnamed}`;
  return h("section.probe", { "aria-label": "Probe", role: "status" },
    confirmed.map((one) => h("p", {},
      h("span.tag.confirmed", {}, "confirmed"),
      ` ${capital(one.name)}: ${percent(one.accuracy)} of ${counted(one.size, "val image")} right ` +
      `(${span(one.interval)}), against ${percent(one.rest_accuracy)} of the others.`)),
    !confirmed.length && h("p", {}, h("span.tag", {}, "not confirmed"), refusal),
    more,
    h("p.quiet.small", {}, `This is hunch ${turn} to be tested on this run, so it needed a p-value under ${level.toPrecision(2)}.`));
}
