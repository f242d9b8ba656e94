// Building elements. Text only ever enters the page as text nodes and attribute values.

export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(key, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// `choices` are pairs of a value and its words.
export const options = (choices, chosen) =>
  choices.map(([value, words]) => h("option", { value, selected: value === chosen }, words));

export const form = (name, submit, ...children) =>
  h(name, { onsubmit: (event) => (event.preventDefault(), submit(new FormData(event.target))) }, children);

const latest = new WeakMap();

// Show that `work` is under way, and then what it makes or why it failed. A later call wins over an earlier one.
export async function load(element, waiting, work) {
  latest.set(element, work);
  fill(element, h("p.state.waiting", { role: "status" }, waiting));
  let content;
  try {
    content = await work();
  } catch (error) {
    const again = h("button", { type: "button", onclick: () => load(element, waiting, work) }, "Try again");
    content = h("p.state.failed", { role: "alert" }, error.message, " ", again);
  }
  if (latest.get(element) === work) fill(element, content);
}

// Show this in place of whatever is still loading there.
export function show(element, content) {
  latest.delete(element);
  fill(element, content);
}

export function loaded(name, waiting, work) {
  const element = h(name);
  load(element, waiting, work);
  return element;
}
