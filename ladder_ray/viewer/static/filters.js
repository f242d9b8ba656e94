// The controls that choose which images are shown. They are built once, and then follow the address.

import { changed, current, filters, go, link, without } from "./address.js";
import { h, options } from "./dom.js";
import { state } from "./state.js";

export const choose = (changes) => go(changed({ ...changes, image: null, at: null }));

// The address holds a confidence as a fraction, and the page shows it in percent.
const IN_PERCENT = ["least", "most"];
const scaled = (name, value, by) => (IN_PERCENT.includes(name) && value ? +(value * by).toPrecision(12) : value);

const onchange = ({ target: { name, type, checked, value } }) =>
  choose({ [name]: type === "checkbox" ? (checked ? "true" : null) : scaled(name, value, 0.01) });

const cleared = () => without([...filters().keys(), "phrase", "image", "at"]);

export const select = (title, name, choices) =>
  h("label", {}, title, h("select", { name, onchange }, options(choices)));

const input = (name, attributes) => h("input", { name, onchange, ...attributes });

const range = (title, names, limits, unit = "") => h("fieldset", {}, h("legend", {}, title + unit), h("span.inline", {},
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
  const role = state.run.suspected.includes(key) ? ", only suspected" : { weak: ", weak images", has: ", all that have it" }[kind];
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
    range("Confidence", IN_PERCENT, { min: 0, max: 100 }, ", %"),
    run.columns.map(column),
    h("label", {}, "Id or group", input("search", { type: "search", placeholder: "Any" })),
    h("label.check", {}, input("corrected", { type: "checkbox" }), "Only corrected labels"),
    link("a.clear", cleared, {}, "Clear the filters"));
}

// A control changes only when its own part of the address does, so that words that are being typed stay.
export function follow(element) {
  for (const control of element.querySelectorAll("[name]")) {
    const value = current().get(control.name);
    if (control.followed === value) continue;
    control.followed = value;
    if (control.type === "checkbox") control.checked = Boolean(value);
    else control.value = scaled(control.name, value, 100) ?? control.options?.[0].value ?? "";
  }
  element.querySelector("[name=order]")?.toggleAttribute("disabled", current().has("phrase"));
  element.querySelector("[name=order] [value=typical]")?.toggleAttribute("disabled", !current().has("within"));
  Object.assign(element.querySelector(".clear"), { href: `?${cleared()}`, hidden: !filters().size && !current().has("phrase") });
}
