// A hunch by example: the images that are ticked in the grid, and their probe.

import { fresh } from "./address.js";
import { fill, h, load } from "./dom.js";
import { counted } from "./figures.js";
import { naming } from "./findings.js";
import { probeResult } from "./probe.js";
import { get, post } from "./server.js";
import { notify, save, state } from "./state.js";
import { liveTile } from "./tiles.js";

const ticked = new Set(); // ids, which outlast a change of filters
const bar = h("div.examples");
let probed = null;

function toggle(id) {
  if (!ticked.delete(id)) ticked.add(id);
  redraw();
}

function redraw() {
  for (const box of document.querySelectorAll("input.tick")) box.checked = ticked.has(box.value);
  const clear = () => (ticked.clear(), redraw());
  fill(bar, ticked.size > 0 && [
    h("span", {}, `${counted(ticked.size, "image")} selected`),
    h("button", { type: "button", onclick: test }, "Test images like these"),
    h("button", { type: "button", onclick: clear }, "Clear the selection")]);
}

function test() {
  const ids = [...ticked];
  load(probed, "Looking for images like these on val…", async () => {
    const probe = await post("probe-like", { ids });
    const alike = probe.slices.filter(({ matches }) => matches).sort((a, b) => b.size - a.size)[0]?.examples ?? [];
    const found = await Promise.all(alike.map(async (id) =>
      (await get("rows", fresh({ search: id, count: 20 }))).find((image) => image.id === id)));
    const keep = (fields) => (notify("Keeping the hunch…"), save("kept-like", { ids, name: fields.get("name") }, "Kept it in slices.yaml."));
    return probeResult(probe, h("div.strip", {}, found.filter(Boolean).map(liveTile)),
      h("details", {}, h("summary.button", {}, "Keep"), naming("hunch", `images ${probe.phrase}`, "Keep under this name", keep)));
  });
}

// `place` is where a result is shown.
export function examplesBar(place) {
  probed = place;
  redraw();
  return bar;
}

// A tile with a box to tick. The space bar ticks it too.
export function selectable(tile, { id }) {
  if (!state.run.takes_examples) return h("div.cell", {}, tile);
  tile.addEventListener("keydown", (event) => event.key === " " && (event.preventDefault(), toggle(id)));
  const box = { type: "checkbox", value: id, checked: ticked.has(id), tabindex: -1, "aria-label": `Select ${id}` };
  return h("div.cell", {}, tile, h("input.tick", { ...box, onchange: () => toggle(id) }));
}
