// The first screen: the verdict, and a card for each cause and each kept slice.

import { fresh, link } from "./address.js";
import { fill, form, h } from "./dom.js";
import { capital, counted, percent, qValue, rate, span } from "./figures.js";
import { following, inOrder, notify, problems, save, state } from "./state.js";
import { strip } from "./tiles.js";

const CARDS_AT_ONCE = 10;
const EACH_SIDE = 4; // pictures
const MOST_FILTERS = 32; // as the server has it
const drafts = new Map(); // names that are typed and not yet saved, which outlast their fields

export function findings() {
  const { run } = state;
  const notes = [...run.warnings, ...run.skipped.map(({ what, why }) => `Skipped: ${what}. ${why}`)];
  return h("div.page", {},
    h("h1", {}, run.causes.length ? `${counted(run.causes.length, "cause")} found` : "No cause was confirmed"),
    h("div.headline", {},
      figure("Right on val", run.val),
      run.test && figure("Right on test", run.test.original),
      run.test && run.repair !== "none" && figure(`After the repair (${run.repair})`, run.test.repaired)),
    verdict(run.verdict),
    run.no_pictures && h("p.warning.gone", {}, run.no_pictures),
    problems("fair"), problems("kept"),
    inTurn(run.causes, causeCard),
    run.unexplained.length > 0 && [h("h2.divider", {}, "What is left over"), run.unexplained.map(leftOver)],
    run.kept.length > 0 && [h("h2.divider", {}, "Kept slices"), inTurn(run.kept, keptCard)],
    notes.length > 0 && h("details.notes", {},
      h("summary", {}, `${counted(notes.length, "note")} on this audit`), notes.map((note) => h("p", {}, note))));
}

const withCode = (line) => line.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));

function verdict({ opening, headings, rows, legend, advice, closing }) {
  const paragraph = (line) => h("p", {}, withCode(line));
  const row = ([id, name, ...cells]) => h("tr", {}, h("td", {}, id), h("td", {}, capital(name)),
    cells.map((cell, at) => h("td", { "data-heading": headings[at + 2] }, cell)));
  const table = h("table.causes", {}, h("tr", {}, headings.map((words) => h(words ? "th" : "td", {}, words))), rows.map(row));
  return h("section", { id: "verdict", "aria-label": "Verdict" },
    opening.map(paragraph), rows.length > 0 && [table, h("p.legend.quiet", {}, legend)], [...advice, ...closing].map(paragraph));
}

function leftOver({ label, original, count, guess }) {
  const view = { label, answer: original, split: "val", outside: Object.keys(state.run.sets).filter((key) => key.startsWith("weak:")).slice(0, MOST_FILTERS) };
  return h("section.left", {},
    h("p", {}, h("strong", {}, `${capital(label)} taken for ${original}:`), ` ${counted(count, "image")} that no cause holds.`,
      guess && ` Perhaps they are images ${guess}, but that is a guess.`),
    strip(fresh(view), "There is none on val."), h("div.actions", {}, browse("Browse them", view)));
}

const figure = (title, tally) => h("div", {},
  h("span.quiet", {}, title), h("strong", {}, percent(tally.accuracy)),
  h("span.quiet", {}, `${span(tally.interval)}, of ${counted(tally.size, "image")}`));

// The first few cards, and a button for the next, since each card fetches pictures.
export function inTurn(items, card) {
  const rest = items.slice(CARDS_AT_ONCE);
  const onclick = () => {
    const next = inTurn(rest, card).filter(Boolean);
    more.replaceWith(...next);
    next[0].querySelector("a").focus();
  };
  const more = h("button.more", { type: "button", onclick }, `Show more (${rest.length} left)`);
  return [...items.slice(0, CARDS_AT_ONCE).map((item) => card(item)), rest.length > 0 && more];
}

export const browse = (words, changes) => link("a.button", () => fresh({ screen: "images", ...changes }), {}, words);

function rates({ val, test, change }, inside) {
  return h("div.rates", {},
    rate(`Val, ${inside}`, val.inside, "weak"), val.inside.size > 0 && rate("Val, the others", val.outside),
    test?.inside.size > 0 && [rate(`Test, ${inside}`, test.inside, "weak"), rate("Test, the others", test.outside)],
    change && state.run.repair !== "none" && rate(`Test, ${inside}, repaired`, change.repaired, "mended"));
}

// A set's val images beside the others, of `label` if it has one class.
function sides(key, label, [inside, outside]) {
  const side = (title, changes) => h("div", {},
    h("p.small", {}, title), strip(fresh({ ...changes, split: "val" }), "There is none on val.", EACH_SIDE));
  return !state.run.no_pictures && [
    h("div.sides", {}, side(inside, { within: key }), side(outside, { outside: key, label })),
    h("p.quiet.small", {}, "Both are drawn at random from val."),
  ];
}

function causeCard({ cause, advice, account, weak_name: weakName, only_class: label }) {
  const [weak, has] = [`weak:${cause.id}`, `has:${cause.id}`];
  const isWeak = weak in state.run.sets;
  const tags = [
    ["confirmed", true], cause.shortcut && ["shortcut", true], ["confounder", "header"].includes(cause.source) && ["mark or device"],
    cause.used && ["used by the classifier", true], cause.used === false && ["not used"],
    !cause.name_verified && ["unnamed"],
  ].filter(Boolean);
  const keptAs = () => state.review?.kept.find((one) => one.kept_from === `${cause.id}, ${weakName}`);
  return h("article", { id: cause.id },
    h("p.tags", {}, h("span.quiet", {}, cause.id),
      tags.map(([words, strong]) => h(strong ? "span.tag.confirmed" : "span.tag", {}, words))),
    following(h("h2"), (title) => {
      const own = keptAs() && keptAs().name !== weakName;
      fill(title, capital(own ? keptAs().name : cause.name), own && h("span.quiet", {}, `Found as: ${cause.name}`));
    }),
    // Above the pictures, since the weak images of a class may be those that lack what the title names.
    isWeak && weakName !== cause.name && h("p", {}, "Its weak images are ", h("strong", {}, weakName), "."),
    isWeak
      ? sides(weak, label, ["Weak images", label === null ? "The others" : `The other ${label} images`])
      : sides(has, label, ["With it", "Without it"]),
    h("div.evidence", {},
      h("div", {}, h("p.advice", {}, withCode(advice)),
        h("details.statistics", {}, h("summary", {}, "The statistics"), h("p.account", {}, account),
          h("p.quiet", {}, `Adjusted for all that was searched, ${qValue(cause.q_value)}.`))),
      isWeak && rates(cause, "weak images")),
    h("div.actions", {},
      isWeak && browse("Browse its weak images", { within: weak, order: "typical" }),
      browse("All that have it", { within: has, order: "typical" }),
      following(h("span.keeping"), (place) => {
        const kept = JSON.stringify(keptAs() ?? null); // a form that is open stays so while other things are saved
        if (kept !== place.dataset.kept) fill(place, keeping(cause, keptAs(), weakName)).dataset.kept = kept;
      }),
      fairness(cause)));
}

function keeping(cause, kept, suggested) {
  const submit = (fields) => {
    const name = fields.get("name");
    if (kept) return save("names", { id: kept.id, name }, `Renamed ${kept.id}.`);
    notify(`Keeping ${cause.id}. This can take a minute if the encoder has to look at more images.`);
    return save("kept", { id: cause.id, name }, `Kept ${cause.id} in slices.yaml.`);
  };
  return h("details", {}, h("summary.button", {}, kept ? `Kept as ${kept.id}: rename` : "Keep"),
    naming(kept?.id ?? cause.id, kept?.name ?? suggested, kept ? "Rename" : "Keep under this name", submit));
}

export function naming(id, name, verb, submit) {
  const key = `${id} ${name}`;
  const oninput = ({ target }) => drafts.set(key, target.value);
  const field = { name: "name", value: drafts.get(key) ?? name, oninput, required: true, maxlength: 500, "aria-label": "Name" };
  return form("form.inline", async (fields) => (await submit(fields)) || drafts.delete(key),
    h("input", field), h("button", {}, verb));
}

function fairness({ id }) {
  const show = (box) => (box.checked = Boolean(state.review?.fair.includes(id)));
  const onchange = async ({ target }) => {
    const done = target.checked ? `Marked ${id} as fair. The next repair may go on using it.` : `${id} is not marked.`;
    const [change, query] = [{ id, fair: target.checked }, fresh()];
    await inOrder(() => save("fair", change, done, query));
    show(target);
  };
  return h("label.check", {}, following(h("input", { type: "checkbox", onchange }), show), "A fair sign of the class");
}

function keptCard({ kept, account }) {
  const within = `kept:${kept.id}`;
  return h("article", {},
    h("p.tags", {}, h("span.quiet", {}, kept.id), kept.weak && h("span.tag.confirmed", {}, "weak")),
    h("h3", {}, capital(kept.name)),
    strip(fresh({ within, split: "val" }), "No val image is in it."),
    h("div.evidence", {}, h("p.account", {}, account), rates(kept, "in it")),
    h("div.actions", {}, browse("Browse its images", { within, order: "typical" })));
}
