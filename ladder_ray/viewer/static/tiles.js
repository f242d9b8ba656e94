// An image as a small picture with its label and its answer, which opens it.

import { changed, link } from "./address.js";
import { fill, h, loaded } from "./dom.js";
import { percent } from "./figures.js";
import { get, picture } from "./server.js";
import { following, state } from "./state.js";

const SIDE = 320;
const IN_A_STRIP = 8;
const CHANGED = 409; // the status of a picture that is not the one that the answers are for

const whyNone = ({ status }) => (status === CHANGED ? "Changed since the audit" : "No picture");

export function frame(image, side, { signal, delay = 0 } = {}) {
  if (state.run.no_pictures) return h("span.frame.bare", {}, image.id);
  const element = h("span.frame");
  setTimeout(() => picture(image.row, side, signal).then(
    (src) => fill(element, h("img", { src, alt: image.id })),
    (error) => fill(element, h("span.missing", { title: error.message }, side > SIDE ? error.message : whyNone(error))),
  ), delay);
  return element;
}

function caption(image) {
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

export const recaption = (element, image) => fill(element.querySelector(".caption"), caption(image));

// For a few tiles. The grid, whose tiles come and go, follows the corrections itself.
export const liveTile = (image) => following(tile(image), (element) => recaption(element, image));

export const strip = (query, empty, count = IN_A_STRIP) =>
  state.run.no_pictures ? null : loaded("div.strip", "Loading pictures…", async () => {
    const images = await get("rows", changed({ count }, query));
    return images.length ? images.map(liveTile) : h("p.state", {}, empty);
  });
