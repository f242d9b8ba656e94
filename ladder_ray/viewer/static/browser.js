// The screens that show a selection, as a grid or as a confusion matrix, under its count and its accuracy.

import { current, filters, selection } from "./address.js";
import { form, h, load, show } from "./dom.js";
import { examplesBar } from "./examples.js";
import { counted, number, percent, span } from "./figures.js";
import { choose, filterPanel, follow, select, setName } from "./filters.js";
import { grid } from "./grid.js";
import { matrix } from "./matrix.js";
import { probeResult } from "./probe.js";
import { get, post } from "./server.js";
import { following, notify, state } from "./state.js";

const ORDERS = [
  ["", "Mixed"], ["typical", "Most typical first"], ["surest", "Surest first"], ["doubtful", "Least sure first"],
  ["listed", "By file name"],
];
const probes = new Map(); // the result for each output and phrase that this page has tested
const probeKey = (phrase) => JSON.stringify([state.run.output, phrase]);

export function browser(asGrid) {
  const [results, probed] = [h("div.results"), h("div.probed")];
  const element = h("div.browser", {}, filterPanel(), h("div.selected", {},
    h("h1.unseen", {}, asGrid ? "Images" : "Confusions"), asGrid && [toolbar(probed), examplesBar(probed)], probed, results));
  let phrase = null;

  function update() {
    const query = selection();
    follow(element);
    if (phrase !== query.get("phrase")) {
      const result = asGrid && probes.get(probeKey(query.get("phrase")));
      show(probed, result && probeResult(result));
    }
    phrase = query.get("phrase");
    load(results, phrase ? "Reading the phrase. The first one on this machine can take a few minutes…" : "Counting…", async () => {
      const [totals, cells] = await Promise.all([get("summary", query), asGrid || get("matrix", query)]);
      const { size } = totals.original;
      const empty = h("p.state.empty", {}, "No image passes these filters.");
      const body = asGrid ? size > 0 && grid(query, size) : cells.classes.length > 0 && matrix(cells);
      return [summary(totals), asGrid && size > 0 && caveat(phrase), body || empty];
    });
  }

  let corrected = null;
  following(element, () => {
    const before = corrected;
    corrected = JSON.stringify([...state.corrections.keys()]);
    if (before !== null && before !== corrected && current().has("corrected")) update();
  });
  return Object.assign(element, { update });
}

function toolbar(probed) {
  const { no_phrases: why } = state.run;
  const words = { name: "phrase", type: "search", maxlength: 500, "aria-label": "Sort by a phrase", disabled: Boolean(why) };
  const oninput = () => field.value || choose({ phrase: null }); // as after Escape
  const field = h("input", { ...words, oninput, placeholder: why ?? "Sort by a phrase, such as: a photo taken at night", title: why });
  const test = () => {
    const phrase = field.value.trim();
    if (!phrase) return field.focus();
    const key = probeKey(phrase);
    choose({ phrase });
    load(probed, "Testing the phrase on val…", async () => {
      probes.set(key, await post("probe", { phrase }));
      return probeResult(probes.get(key));
    });
  };
  const exported = () => post("export", {}, selection()).then(
    ({ file, rows }) => notify(`Wrote ${counted(rows, "row")} to ${file}`),
    (error) => notify(error.message, { failed: true }),
  );
  return h("div.toolbar", {},
    form("form.inline", () => choose({ phrase: field.value.trim() }), field,
      h("button", { disabled: Boolean(why) }, "Sort"),
      h("button", { type: "button", disabled: Boolean(why), onclick: test }, "Test as a probe")),
    select("Order", "order", ORDERS),
    h("button", { type: "button", onclick: exported }, "Export"));
}

function summary({ original, test, repaired, earlier, shared }) {
  const within = current().get("within");
  const isFinding = [...filters().keys()].filter((key) => key !== "split").length === 1 && within?.startsWith("weak:");
  const split = current().get("split");
  const splits = split ? `on ${split}` : `${number(original.size - test.size)} on val and ${number(test.size)} on test`;
  const before = (title, a, b) => b.size > 0 && h("span.quiet", {}, `${title}: ${percent(a.accuracy)} → ${percent(b.accuracy)}`);
  return h("p.summary", { role: "status" },
    within && h("strong.name", {}, current().getAll("within").map(setName).join("; ")),
    h("span", {}, h("strong.count", {}, counted(original.size, "image")), " ", h("span.quiet.splits", {}, `(${splits})`)),
    original.size > 0 && h("span", {},
      h("strong.accuracy", {}, percent(original.accuracy)), " right ", h("span.quiet.interval", {}, `(${span(original.interval)})`)),
    before(`A to B, on ${counted(shared.size, "shared image")}`, earlier, shared),
    state.run.repair !== "none" && before(`Repair, on ${counted(test.size, "test image")}`, test, repaired),
    isFinding
      ? h("span.tag.confirmed", {}, `confirmed cause ${within.slice("weak:".length)}`)
      : (filters().size > 0 || current().has("phrase")) && h("span.tag", {}, "browsing, not tested"));
}

function caveat(phrase) {
  if (state.run.no_pictures) return h("p.warning.small", {}, state.run.no_pictures);
  return phrase && h("p.quiet.small", {}, "The best matches come first. The encoder has seen only a sample, and the " +
    "others are placed by the classifier's features, so this order is no evidence. A probe is.");
}
