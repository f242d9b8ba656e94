// What has been saved, where it is, and the command that uses each file.

import { fill, h } from "./dom.js";
import { counted } from "./figures.js";
import { browse, naming } from "./findings.js";
import { following, save, state } from "./state.js";

export const review = () => following(h("div.page"), (page) => fill(page,
  h("h1", {}, "What you have saved"),
  state.review ? parts(state.review) : h("p.state.failed", { role: "alert" }, state.problem)));

function parts({ folder, corrections, kept, fair, uses }) {
  const part = (title, count, empty, command, ...content) => h("article", {},
    h("h2", {}, title),
    count ? content : h("p.quiet", {}, empty),
    count > 0 && command && [h("p.quiet", {}, "To bring the run up to date with it:"), h("pre", {}, command)]);
  const rename = ({ id, name }) => h("div.inline.kept", {}, h("span.quiet", {}, id),
    naming(name, "Rename", (fields) => save("names", { id, name: fields.get("name") }, `Renamed ${id}.`)));
  return [
    h("p", {}, `It is all in ${folder}. Your data is not changed, and nor are the figures here until you run a command.`),
    part("Corrected labels", corrections.length, "None yet. Open an image to correct its label.", uses.corrections,
      h("div.actions", {}, browse(`Browse ${counted(corrections.length, "corrected image")}`, { corrected: "true" }))),
    part("Kept causes", kept.length, "None yet. Keep a cause, and later models can be held to it.", uses.kept, kept.map(rename)),
    part("Fair signs", fair.length, "None yet. Mark a cause as fair, and a repair will leave it alone.", uses.fair,
      h("p", {}, `${fair.join(", ")}. Corrected labels can change which cause has which id, so use this before them.`)),
  ];
}
