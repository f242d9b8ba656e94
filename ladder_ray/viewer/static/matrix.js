// The confusion matrix of the selection. Each cell leads to its images.

import { changed, current, link } from "./address.js";
import { h } from "./dom.js";
import { counted, number } from "./figures.js";

const ROOMY = 8; // classes, up to which the cells are large and the headings level

export function matrix({ classes, counts, left_out: leftOut }) {
  const errors = counts.flatMap((row, label) => row.filter((_, answer) => answer !== label));
  const most = [Math.max(1, ...errors), Math.max(1, ...counts.map((row, at) => row[at]))];

  function cell(count, row, column) {
    const [label, answer, right] = [classes[row], classes[column], row === column];
    if (!count) return h("td");
    const attributes = {
      "aria-label": `${counted(count, "image")} of ${label} taken for ${answer}`,
      title: `${label} taken for ${answer}`,
      "aria-current": current().get("label") === label && current().get("answer") === answer && "true",
      tabindex: -1,
    };
    const strength = 3 + 47 * (count / most[+right]) ** 0.8;
    const background = `color-mix(in srgb, var(${right ? "--accent" : "--bad"}) ${strength}%, var(--paper))`;
    return h("td", { style: { background } },
      link("a", () => changed({ screen: "images", label, answer }), attributes, number(count)));
  }

  const table = h(classes.length > ROOMY ? "table.matrix.dense" : "table.matrix", { onkeydown },
    h("caption", {}, "Rows are labels, and columns are answers. Choose a cell to see its images.",
      leftOut > 0 && ` These classes have the commonest confusions, and ${number(leftOut)} more are left out.`),
    h("tr", {}, h("td"), classes.map((name) => h("th", { scope: "col", title: name }, h("span", {}, name)))),
    counts.map((row, at) => h("tr", {},
      h("th", { scope: "row", title: classes[at] }, classes[at]), row.map((count, column) => cell(count, at, column)))));
  table.style.setProperty("--classes", classes.length);
  table.querySelector("a")?.setAttribute("tabindex", 0);
  return h("div.scroll", {}, table);
}

function onkeydown(event) {
  const move = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  if (!move || event.altKey) return;
  event.preventDefault();
  const { rows } = event.currentTarget;
  let cell = event.target.closest("td");
  do cell = rows[cell.parentNode.rowIndex + move[0]]?.cells[cell.cellIndex + move[1]];
  while (cell && !cell.querySelector("a"));
  if (!cell) return;
  event.target.tabIndex = -1;
  Object.assign(cell.querySelector("a"), { tabIndex: 0 }).focus();
}
