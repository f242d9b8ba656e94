// What has been saved, where it is, and the command that uses each file.

import { fill, h } from "./dom.js";
import { counted } from "./figures.js";
import { browse, naming } from "./findings.js";
import { following, problems, save, state } from "./state.js";

const STANDING = new Map([
  [true, "The run is out of date. To bring it up to date:"],
  [null, "The run may be out of date. To bring it up to date:"],
  [false, "The run has these already. It takes them with:"],
]);

export const review = () => following(h("div.page"), (page) => fill(page,
  h("h1", {}, "What you have saved"),
  state.review ? parts(state.review) : h("p.state.failed", { role: "alert" }, state.problem)));

function parts({ folder, corrections, kept, fair, uses, out_of_date: outOfDate }) {
  function part(kind, title, count, advice, ...content) {
    const isStale = outOfDate[kind] !== false;
    const empty = kind in outOfDate && h("p.quiet", {}, isStale ? "None." : `None yet. ${advice}`);
    return h("article", {},
      h("h2", {}, title),
      problems(kind),
      count ? content : empty,
      kind in uses && (count > 0 || isStale) &&
        [h(isStale ? "p" : "p.quiet", {}, STANDING.get(outOfDate[kind])), h("pre", {}, uses[kind])]);
  }
  const rename = ({ id, name }) => h("div.inline.kept", {}, h("span.quiet", {}, id),
    naming(id, name, "Rename", (fields) => save("names", { id, name: fields.get("name") }, `Renamed ${id}.`)));
  const named = (id) => [id, state.run.causes.find(({ cause }) => cause.id === id)?.cause.name].filter(Boolean).join(": ");
  return [
    h("p", {}, `It is all in ${folder}. Your data is not changed, and nor are the figures here until you run a command.`),
    part("corrections", "Corrected labels", corrections.length, "Open an image to correct its label.",
      h("div.actions", {}, browse(`Browse ${counted(corrections.length, "corrected image")}`, { corrected: "true" }))),
    part("kept", "Kept causes", kept.length, "Keep a cause, and later models can be held to it.", kept.map(rename)),
    part("fair", "Fair signs", fair.length, "Mark a cause as fair, and a repair will leave it alone.",
      fair.map((id) => h("p", {}, named(id)))),
  ];
}
