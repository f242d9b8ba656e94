// One image, large, with all that the run knows of it.

import { changed, current, fresh, go, link, selection } from "./address.js";
import { fill, form, h, load, loaded, options } from "./dom.js";
import { percent } from "./figures.js";
import { setName } from "./filters.js";
import { get } from "./server.js";
import { correct, following, notify, problems, state } from "./state.js";
import { frame, liveTile } from "./tiles.js";

const LARGE = 1600;
const LINGER = 250; // milliseconds, so that leafing through images does not run the classifier on each
const content = h("div.detail");
const close = () => go(changed({ image: null }));
const dialog = h("dialog", { "aria-label": "Image", oncancel: (event) => (event.preventDefault(), close()) },
  h("button.close", { type: "button", onclick: close, autofocus: true }, "Close"), content);
let [shown, place] = [null, null];

export function hideDetail() {
  [shown, place] = [null, null];
  document.body.append(document.getElementById("notice"));
  dialog.close();
}

export function showDetail() {
  const id = current().get("image");
  if (id === shown) return;
  if (id === null) return hideDetail();
  [shown, place] = [id, null];
  if (!dialog.open) {
    document.body.append(dialog);
    dialog.showModal();
  }
  dialog.querySelector(".close").focus(); // whatever had the focus is about to go
  load(content, "Opening the image…", async () => {
    const image = await get("detail", changed({ image: id }, selection()));
    if (id === shown && current().get("screen") === "images") place = image.place;
    return [h("div.looks", {}, !state.run.no_pictures && [frame(image, LARGE), inspection(image)], neighbours(image)), facts(image)];
  });
}

// A change of its correction may have taken the image out of the selection, and the next one then has its place.
async function neighbourInSelection(by) {
  const now = current().has("corrected") ? (await get("detail", changed({ image: shown }, selection()))).place : place;
  const start = now === null ? place + Math.min(by, 0) : now + by;
  return start < 0 ? null : (await get("rows", changed({ start, count: 1 }, selection())))[0];
}

async function leaf(by) {
  if (place === null) return;
  const next = await neighbourInSelection(by).catch((error) => notify(error.message, { failed: true }));
  if (next) go(changed({ image: next.id }));
}

// On the window, since the focus leaves the dialog when the button that had it goes.
addEventListener("keydown", ({ key, target, altKey }) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (dialog.open && by && !altKey && !target.matches("select, input")) leaf(by);
});

function lingering(name, waiting, path, image, draw) {
  return loaded(name, waiting, async () => {
    await new Promise((resolve) => setTimeout(resolve, LINGER));
    return image.id === shown && draw(await get(path, fresh({ image: image.id })));
  });
}

function inspection(image) {
  const view = (src, title, answer) => h("figure", {}, h("img", { src, alt: "" }), h("figcaption", {}, h("strong", {}, title), answer));
  const answered = (title, { picture, answer, confidence }) => view(picture, title, `${answer}, ${percent(confidence, 0)}`);
  return lingering("div.views", "Running the classifier…", "inspection", image, ({ seen, heat_map: heat, edits }) => [
    answered("As the model saw it", seen),
    view(heat, "Where it looked", `Bright where hiding the image most weakens "${seen.answer}"`),
    edits.map(({ cause, added, edited, sham }) => [
      h("p.edited.small", {}, `${cause}: ${state.run.sets[`has:${cause}`]}`),
      answered(`${cause} edited ${added ? "in" : "out"}`, edited), answered(`A sham edit of ${cause}`, sham),
    ]),
  ]);
}

const neighbours = (image) => h("div", {},
  h("h3", {}, "Nearest in the classifier's features"),
  lingering("div.strip.neighbours", "Searching the features…", "neighbours", image, (found) => found.map(liveTile)));

function facts(image) {
  const answer = (name, confidence) =>
    h(name === image.label ? "span" : "span.wrong", {}, name, confidence != null && `, ${percent(confidence)}`, name !== image.label && " (wrong)");
  const list = (rows) => h("dl", {}, rows.filter(Boolean).map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]));
  const columns = Object.entries(image.columns).map(([name, value]) => [name, `${value ?? ""}` || "missing"]);
  return h("div.facts", {},
    h("h2", {}, image.id),
    place !== null && h("div.actions", {},
      h("button.repeats", { type: "button", onclick: () => leaf(-1), disabled: place === 0 }, "← Previous"),
      h("button.repeats", { type: "button", onclick: () => leaf(1) }, "Next →")),
    list([
      ["Label", image.label],
      image.earlier != null && ["A's answer", answer(image.earlier)],
      ["Answer", answer(image.original, image.original_confidence)],
      state.run.repair !== "none" && ["Repaired", [
        answer(image.repaired, image.repaired_confidence),
        image.split === "val" && h("span.quiet.small", {}, "The repair learnt from this image."),
      ]],
    ]),
    correcting(image),
    image.sets.length > 0 && [
      h("h3", {}, "It is in"),
      h("ul", {}, image.sets.map((within) => h("li", {}, link("a", () => fresh({ screen: "images", within }), {}, setName(within))))),
    ],
    h("h3", {}, "Its row"),
    list([["Split", image.split], (image.group ?? image.id) !== image.id && ["Group", image.group], ...columns, image.file && ["File", image.file]]));
}

function correcting({ id, label, may_be_corrected: mayBeCorrected }) {
  const choice = h("select", { name: "label" }, options(state.run.classes.map((name) => [name, name])));
  const submit = () => correct(id, choice.value === label && !mayBeCorrected ? null : choice.value); // its own is none
  let saved = null;
  const said = following(h("p.small.correction"), (line) => {
    const corrected = state.corrections.get(id);
    if (saved !== (saved = corrected ?? label)) choice.value = saved; // a choice that is not yet saved stays
    fill(line, corrected != null && [`Corrected to ${corrected}. `, h("button", { type: "button", onclick: () => correct(id, null) }, "Remove")]);
  });
  return [
    form("form.inline.correcting", submit, h("label", {}, "The right label", choice), h("button", {}, "Save")),
    said,
    problems("corrections"),
  ];
}
