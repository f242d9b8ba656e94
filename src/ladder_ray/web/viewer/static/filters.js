// The controls that choose which images are shown. They are built once, and then follow the address.

import { changed, current, filters, go, link, without } from "./address.js";
import { fill, h, options } from "./dom.js";
import { state } from "./state.js";

export const choose = (changes) => go(changed({ ...changes, image: null, at: null }));

const onchange = ({ target }) =>
  choose({ [target.name]: target.type === "checkbox" ? (target.checked ? "true" : null) : target.value });

export const select = (title, name, choices) =>
  h("label", {}, title, h("select", { name, onchange }, options(choices)));

const input = (name, attributes) => h("input", { name, onchange, ...attributes });

const range = (title, names, limits) => h("fieldset", {}, h("legend", {}, title), h("span.inline", {},
  ["from", "to"].map((end, at) =>
    input(names[at], { type: "number", step: "any", placeholder: end, "aria-label": `${title} ${end}`, ...limits }))));

function column({ name, values }, at) {
  if (!values) return range(name, [`min.${name}`, `max.${name}`]);
  return [
    h("label", {}, name, input(`is.${name}`, { list: `values-${at}`, type: "search", placeholder: "Any" })),
    h("datalist", { id: `values-${at}` }, values.map((value) => h("option", { value }))),
  ];
}

export function setName(key) {
  const [kind, id] = key.split(":");
  const name = state.run.sets[key] ?? key;
  if (kind === "differs") return `A and B differ: ${name}`;
  const role = state.run.suspected.includes(key) ? ", only suspected" : { weak: ", weak images", has: ", its attribute in any class" }[kind];
  return `${id}${role ?? ""}: ${name}`;
}

export function filterPanel() {
  const { run } = state;
  const any = ["", "Any"];
  const classes = [any, ...run.classes.map((name) => [name, name])];
  const sets = [any, ...Object.keys(run.sets).map((key) => [key, setName(key)])];
  const outcomes = [
    any, ["right", "Right"], ["wrong", "Wrong"],
    ...(run.repair === "none" ? [] : [["fixed", "Fixed by the repair"], ["broken", "Broken by the repair"]]),
    ...(run.comparison?.paired ? [["worse", "Broke since A"], ["better", "Fixed since A"], ["changed", "Changed since A"]] : []),
  ];
  return h("section.filters", { "aria-label": "Filters" },
    sets.length > 1 && [select("In", "within", sets), select("Not in", "outside", [["", "Nothing left out"], ...sets.slice(1)])],
    select("Label", "label", classes),
    select("Answer", "answer", classes),
    select("Outcome", "outcome", outcomes),
    select("Split", "split", [any, ["val", "Val"], ["test", "Test"]]),
    range("Confidence", ["least", "most"], { min: 0, max: 1, step: 0.01 }),
    run.columns.map(column),
    h("label", {}, "Id or group", input("search", { type: "search", placeholder: "Any" })),
    h("label.check", {}, input("corrected", { type: "checkbox" }), "Only corrected labels"),
    h("span.clear"));
}

export function follow(element) {
  for (const control of element.querySelectorAll("[name]")) {
    const value = current().get(control.name);
    if (control.type === "checkbox") control.checked = Boolean(value);
    else control.value = value ?? control.options?.[0].value ?? "";
  }
  element.querySelector("[name=order]")?.toggleAttribute("disabled", current().has("phrase"));
  const cleared = () => without([...filters().keys(), "image", "at"]);
  fill(element.querySelector(".clear"), filters().size > 0 && link("a", cleared, {}, "Clear the filters"));
}
