// An image as a small picture with its label and its answer, which opens it.

import { changed, link } from "./address.js";
import { fill, h, loaded } from "./dom.js";
import { percent } from "./figures.js";
import { get, picture } from "./server.js";
import { state } from "./state.js";

const SIDE = 320;
const IN_A_STRIP = 8;

export function frame(image, side, { signal, delay = 0 } = {}) {
  if (state.run.no_pictures) return h("span.frame.bare", {}, image.id);
  const element = h("span.frame");
  setTimeout(() => picture(image.row, side, signal).then(
    (src) => fill(element, h("img", { src, alt: image.id })),
    (error) => fill(element, h("span.missing", { title: error.message }, side > SIDE ? error.message : "No picture")),
  ), delay);
  return element;
}

export function caption(image) {
  const corrected = state.corrections.get(image.id) ?? image.label;
  const answer = image.original === image.label ? "right" : `→ ${image.original}`;
  return [
    h("span.label", {}, corrected === image.label ? image.label : [h("s", {}, image.label), " ", corrected]),
    h("span.answer", {}, h("span", {}, answer), h("span.quiet", {}, percent(image.original_confidence, 0))),
  ];
}

export function tile(image, fetching) {
  const kind = image.original === image.label ? "right" : "wrong";
  const title = `${image.id}: ${image.label}, ${kind === "right" ? "right" : `taken for ${image.original}`}`;
  return link(`a.tile.${kind}`, () => changed({ image: image.id }), { title, "data-id": image.id },
    frame(image, SIDE, fetching), h("span.caption", {}, caption(image)));
}

export const strip = (query, empty) =>
  state.run.no_pictures ? null : loaded("div.strip", "Loading pictures…", async () => {
    const images = await get("rows", changed({ count: IN_A_STRIP }, query));
    return images.length ? images.map((image) => tile(image)) : h("p.state", {}, empty);
  });
