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

// Return the error, if it was not saved. `done` is what to say, or else is given what is now saved.
export async function save(path, body, done, query = fresh()) {
  try {
    const review = await post(path, body, query);
    if (`${query}` === `${fresh()}`) take(review);
    if (typeof done === "string") notify(done);
    else done(review);
    return null;
  } catch (error) {
    notify(error.message, { failed: true });
    await refreshReview();
    return error;
  }
}

// Changes take turns, since each says what it expects to replace.
let last = Promise.resolve();
export const inOrder = (work) => (last = last.then(work));

export function correct(id, label) {
  const [query, seen] = [fresh(), state.corrections];
  inOrder(() => {
    const shown = (`${query}` === `${fresh()}` ? state.corrections : seen).get(id) ?? null;
    return save("corrections", { id, label, shown }, (review) => {
      const now = new Map(review.corrections).get(id) ?? null;
      if (now !== shown) undoable.push([{ id, label: shown, shown: now }, query]);
      const action = undoable.at(-1)?.[0].id === id && h("button", { type: "button", onclick: undo }, "Undo");
      const uncorrected = shown === null ? `${id} has no correction.` : `Removed the correction of ${id}.`;
      notify(now === null ? uncorrected : `Saved: ${id} is ${now}.`, { action });
    }, query);
  });
}

export const undo = () => inOrder(async () => {
  if (!undoable.length) return notify("There is nothing to undo in this tab.");
  const [change, query] = undoable.at(-1);
  const failure = await save("corrections", change, `Undid the change to ${change.id}.`, query);
  if (!failure || failure.status === OVERTAKEN) undoable.pop();
});

// What is wrong with one kind of saved file, for as long as it is.
export const problems = (kind) => following(h("div.problems", { role: "status" }), (element) =>
  fill(element, state.review?.problems[kind]?.map((problem) => h("p.warning.small", {}, problem))));
