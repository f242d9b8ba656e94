// One image, large, with all that the run knows of it.

import { changed, current, fresh, go, link, selection } from "./address.js";
import { fill, form, h, load, loaded, options } from "./dom.js";
import { percent } from "./figures.js";
import { setName } from "./filters.js";
import { get } from "./server.js";
import { correct, following, notify, state } from "./state.js";
import { frame, tile } from "./tiles.js";

const LARGE = 1600;
const LINGER = 250; // milliseconds, so that leafing through images does not run the classifier on each
const content = h("div.detail");
const close = () => go(changed({ image: null }));
const dialog = h("dialog", { "aria-label": "Image", onkeydown, oncancel: (event) => (event.preventDefault(), close()) },
  h("button.close", { type: "button", onclick: close, autofocus: true }, "Close"), content);
let [shown, place] = [null, null];

export function showDetail() {
  const id = current().get("image");
  if (id === shown) return;
  [shown, place] = [id, null];
  if (id === null) {
    document.body.append(document.getElementById("notice"));
    return dialog.close();
  }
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

async function leaf(by) {
  if (place === null || place + by < 0) return;
  const next = await get("rows", changed({ start: place + by, count: 1 }, selection()))
    .catch((error) => notify(error.message, { failed: true }));
  if (next?.length) go(changed({ image: next[0].id }));
}

function onkeydown({ key, target, altKey }) {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (by && !altKey && !target.matches("select, input")) leaf(by);
}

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
      answered(`${cause} edited ${added ? "in" : "out"}`, edited), answered(`A sham edit of ${cause}`, sham),
    ]),
  ]);
}

const neighbours = (image) => h("div", {},
  h("h3", {}, "Nearest in the classifier's features"),
  lingering("div.strip.neighbours", "Searching the features…", "neighbours", image, (found) => found.map((one) => tile(one))));

function facts(image) {
  const answer = (name, confidence) =>
    h(name === image.label ? "span" : "span.wrong", {}, name, confidence != null && `, ${percent(confidence)}`, name !== image.label && " (wrong)");
  const list = (rows) => h("dl", {}, rows.filter(Boolean).map(([term, value]) => [h("dt", {}, term), h("dd", {}, value)]));
  const columns = Object.entries(image.columns).map(([name, value]) => [name, `${value ?? ""}` || "missing"]);
  return h("div.facts", {},
    h("h2", {}, image.id),
    place !== null && h("div.actions", {},
      h("button", { type: "button", onclick: () => leaf(-1), disabled: place === 0 }, "← Previous"),
      h("button", { type: "button", onclick: () => leaf(1) }, "Next →")),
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

function correcting({ id, label }) {
  const choice = h("select", { name: "label" }, options(state.run.classes.map((name) => [name, name])));
  let saved = null;
  const said = following(h("p.small.correction"), (line) => {
    const corrected = state.corrections.get(id);
    if (saved !== (saved = corrected ?? label)) choice.value = saved; // a choice that is not yet saved stays
    fill(line, corrected != null && [`Corrected to ${corrected}. `, h("button", { type: "button", onclick: () => correct(id, null) }, "Remove")]);
  });
  return [form("form.inline.correcting", () => correct(id, choice.value), h("label", {}, "The right label", choice), h("button", {}, "Save")), said];
}
