// Where the second run's classifier is worse or better than the first's.

import { fresh } from "./address.js";
import { h } from "./dom.js";
import { capital, counted, number, percent, qValue, rate } from "./figures.js";
import { browse, inTurn } from "./findings.js";
import { state } from "./state.js";
import { strip } from "./tiles.js";

export function comparison() {
  const { comparison: found, differences } = state.run;
  const [worse, better] = [true, false].map((side) => differences.filter((one) => one.worse === side));
  const otherwise = found.undecided.length ? "Not everything could be compared" : "B is not shown to be worse anywhere";
  const title = worse.length ? `B is worse on ${counted(worse.length, "slice")}` : otherwise;
  return h("div.page", {},
    h("h1", {}, title),
    h("section", { id: "verdict", "aria-label": "The two runs" },
      found.runs.map((run, at) => h("p", {}, h("strong", {}, `${"AB"[at]} `), run)),
      h("p", {}, found.paired
        ? "They are compared on the images that they share. The other screens show B."
        : "They share few images, so each is measured on its own, and no image can be followed from one to the other."),
      found.relabelled > 0 && h("p", {}, `${counted(found.relabelled, "label")} changed. Both are judged by B's.`),
      found.skipped.map(({ what, why }) => h("p.warning", {}, `Skipped: ${what}. ${why}`))),
    found.paired && h("div.actions", {},
      browse("Images that broke", { outcome: "worse" }), browse("Images that were fixed", { outcome: "better" }),
      browse("All changed answers", { outcome: "changed" })),
    inTurn(worse, card),
    better.length > 0 && [h("h2.divider", {}, `B is better on ${counted(better.length, "slice")}`), inTurn(better, card)],
    found.unchanged.length > 0 && unchanged(found.unchanged));
}

function card({ key: within, compared, worse: isWorse, output }) {
  const { paired } = state.run.comparison;
  const outcome = paired ? (isWorse ? "worse" : "better") : isWorse ? "wrong" : "right";
  const { size, broken, fixed } = compared;
  return h("article", {},
    h("p.tags", {}, h(isWorse ? "span.tag.confirmed" : "span.tag", {}, `${isWorse ? "worse" : "better"}, ${qValue(compared.q_value)}`)),
    h("h2", {}, capital(compared.name)),
    output === state.run.output && strip(fresh({ within, outcome }), "No image changed."),
    h("div.evidence", {},
      h("p.account", {}, broken == null
        ? `B has ${counted(size, "such image")}.`
        : `Of ${counted(size, "image")}, B breaks ${number(broken)} and fixes ${number(fixed)}.`),
      h("div.rates", {}, rate("A", { accuracy: compared.a, size }), rate("B", { accuracy: compared.b, size }, isWorse ? "weak" : "mended"))),
    h("div.actions", {},
      browse(paired ? `Browse those that ${isWorse ? "broke" : "were fixed"}` : `Browse those that B gets ${outcome}`, { output, within, outcome }),
      browse("All of them", { output, within })));
}

const unchanged = (rows) => h("details.notes", {},
  h("summary", {}, `No difference was shown on ${counted(rows.length, "slice")}`),
  h("table", {},
    h("tr", {}, h("th", {}, "Slice"), ["Images", "A", "B"].map((title) => h("th.number", {}, title))),
    rows.map(({ name, size, a, b }) => h("tr", {},
      h("td", {}, capital(name)), [number(size), percent(a), percent(b)].map((cell) => h("td.number", {}, cell))))));
