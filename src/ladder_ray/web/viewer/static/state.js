// What the screens share: the run, and what has been saved. Each save goes to the disk before the page shows it.

import { fresh } from "./address.js";
import { fill, h } from "./dom.js";
import { get, post } from "./server.js";

export const state = { run: null, review: null, corrections: new Map(), problem: null };
const OVERTAKEN = 409; // the status of a change to something that has changed since
const undoable = [];

function take(review, problem = null) {
  if (JSON.stringify([review, problem]) === JSON.stringify([state.review, state.problem])) return;
  Object.assign(state, { review, problem, corrections: new Map(review?.corrections) });
  dispatchEvent(new Event("review"));
}

export const refreshReview = () => get("review").then(take, (error) => take(null, error.message));

// Call `update` now, and after each change of what is saved for as long as `element` is in the page.
export function following(element, update) {
  const listener = () => (element.isConnected ? update(element) : removeEventListener("review", listener));
  addEventListener("review", listener);
  update(element);
  return element;
}

export function notify(text, { failed = false, action = null } = {}) {
  const notice = document.getElementById("notice");
  (document.querySelector("dialog[open]") ?? document.body).append(notice); // a dialog makes all else inert
  const close = h("button", { type: "button", onclick: () => fill(notice) }, "Dismiss");
  fill(notice, h(failed ? "p.failed" : "p", {}, h("span", {}, text), action, close));
}

// Return the error, if it was not saved.
export async function save(path, body, done, { action = null, query = fresh() } = {}) {
  try {
    const review = await post(path, body, query);
    if (`${query}` === `${fresh()}`) take(review);
    notify(done, { action });
    return null;
  } catch (error) {
    notify(error.message, { failed: true });
    await refreshReview();
    return error;
  }
}

// Corrections take turns, since each says what it expects to replace.
let last = Promise.resolve();
const inOrder = (work) => (last = last.then(work));

export function correct(id, label) {
  const [query, seen] = [fresh(), state.corrections];
  const action = h("button", { type: "button", onclick: undo }, "Undo");
  const done = label === null ? `Removed the correction of ${id}.` : `Saved: ${id} is ${label}.`;
  inOrder(async () => {
    const shown = (`${query}` === `${fresh()}` ? state.corrections : seen).get(id) ?? null;
    const failure = await save("corrections", { id, label, shown }, done, { action, query });
    if (!failure) undoable.push([{ id, label: shown, shown: label }, query]);
  });
}

export const undo = () => inOrder(async () => {
  if (!undoable.length) return notify("There is nothing to undo in this tab.");
  const [change, query] = undoable.at(-1);
  const failure = await save("corrections", change, `Undid the change to ${change.id}.`, { query });
  if (!failure || failure.status === OVERTAKEN) undoable.pop();
});
