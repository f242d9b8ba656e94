// The address holds the whole view. A change of view changes the address, and the page follows that.

import { h } from "./dom.js";

const NOT_SELECTING = ["screen", "image", "at"];

export const current = () => new URLSearchParams(location.search);

// A value of null or "" removes its key, and a list repeats it.
export function changed(changes, from = current()) {
  const query = new URLSearchParams(from);
  for (const [key, value] of Object.entries(changes)) {
    query.delete(key);
    for (const one of [value].flat()) if (one != null && one !== "") query.append(key, one);
  }
  return query;
}

export const without = (keys, from) => changed(Object.fromEntries(keys.map((key) => [key, null])), from);
export const selection = () => without(NOT_SELECTING);
export const filters = () => without(["output", "order", "phrase"], selection());

// A view that keeps nothing of this one but the output.
export const fresh = (changes = {}) => changed({ output: current().get("output"), ...changes }, "");

export function go(query) {
  if (`${query}` === `${current()}`) return;
  history.pushState(null, "", `?${query}`);
  dispatchEvent(new PopStateEvent("popstate"));
}

// For a change too small to be a step back, such as scrolling.
export const amend = (changes) => history.replaceState(null, "", `?${changed(changes)}`);

// `target` gives the address. It is asked again at the click, since the view may have moved on.
export function link(name, target, attributes, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(target());
  };
  return h(name, { href: `?${target()}`, onclick, ...attributes }, children);
}
