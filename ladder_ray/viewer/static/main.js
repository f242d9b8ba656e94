// The page follows its address: this chooses the screen, and keeps as much of it as it can.

import { changed, current, fresh, go, link, selection } from "./address.js";
import { browser } from "./browser.js";
import { comparison } from "./comparison.js";
import { hideDetail, showDetail } from "./detail.js";
import { fill, form, h, load, options, show } from "./dom.js";
import { findings } from "./findings.js";
import { review } from "./review.js";
import { expectRun, get, storedToken, takeTokenFromLink, useToken } from "./server.js";
import { refreshReview, state, undo } from "./state.js";

const SCREENS = {
  comparison: ["Comparison", comparison],
  findings: ["Findings", findings],
  images: ["Images", () => browser(true)],
  confusions: ["Confusions", () => browser(false)],
  saved: ["Saved", review],
};
const SELECTING = ["images", "confusions"];
const main = document.querySelector("main");
let shown = {};

function route() {
  if (location.hash.startsWith("#token=")) return; // a new link was opened in this tab, which is about to reload
  const output = current().get("output");
  if (output !== shown.output) return open(output);
  if (!state.run) return;
  const names = Object.keys(SCREENS).filter((name) => name !== "comparison" || state.run.comparison);
  const screen = names.includes(current().get("screen")) ? current().get("screen") : names[0];
  if (screen !== shown.screen) {
    const stay = main.contains(document.activeElement);
    shown = { output, screen, element: SCREENS[screen][1]() };
    fill(main, shown.element).scrollTop = history.state?.top ?? 0;
    document.title = `${SCREENS[screen][0]} · ${state.run.name} · Ladder`;
    header(names, screen);
    if (stay) main.focus();
  }
  if (`${selection()}` !== shown.selection) shown.element.update?.();
  shown.selection = `${selection()}`;
  showDetail();
}

function header(names, screen) {
  const { name, outputs, output } = state.run;
  const element = document.querySelector("header");
  const hadFocus = element.contains(document.activeElement);
  const target = (to) => () =>
    SELECTING.includes(to) && SELECTING.includes(screen) ? changed({ screen: to, at: null }) : fresh({ screen: to });
  const onchange = ({ target: { value } }) => go(fresh({ output: value, screen }));
  fill(element,
    h("span.brand", {}, "Ladder"), h("span.run", {}, name),
    outputs.length > 0 && h("select", { "aria-label": "Output", onchange }, options(outputs.map((one) => [one, one]), output)),
    h("nav", {}, names.map((to) => link("a", target(to), { "aria-current": to === screen && "page" }, SCREENS[to][0]))));
  if (hadFocus) element.querySelector("[aria-current]").focus();
}

function open(output) {
  const opening = (shown = { output });
  state.run = null;
  load(main, "Opening the run…", async () => {
    const run = await get("overview");
    expectRun(run);
    await refreshReview();
    if (shown === opening) state.run = run;
    route();
    return shown.element;
  });
}

// The page is loaded anew with the token, since the viewer may now have another run.
function askForToken() {
  if (main.querySelector(".token")) return;
  [shown, state.run] = [{}, null];
  hideDetail();
  show(main, form("form.page.token", (fields) => (useToken(fields.get("token")), location.reload()),
    h("h1", {}, "This viewer needs its token"),
    storedToken() && h("p.failed", { role: "alert" }, "That token is wrong. The viewer makes a new one each time it starts."),
    h("label", {}, "The link that it printed, or the value of LADDER_SERVE_TOKEN where it was started",
      h("input", { name: "token", type: "password", required: true, pattern: "[ -~]+" })),
    h("button", {}, "Open")));
}

takeTokenFromLink();
main.tabIndex = -1;
addEventListener("refused", askForToken);
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
addEventListener("popstate", route);
addEventListener("focus", () => state.run && refreshReview()); // another tab may have saved something
main.addEventListener("scrollend", () => history.replaceState({ top: main.scrollTop }, "")); // for Back
addEventListener("click", (event) => { // a double click on a button does its work once
  if (event.detail < 2 || !event.target.closest("button:not(.repeats)")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
addEventListener("keydown", (event) => {
  if (event.key.startsWith("Page") && !event.target.closest("main, dialog")) (main.querySelector(".grid") ?? main).focus();
  if (event.key === "z" && (event.ctrlKey || event.metaKey) && !event.shiftKey && !event.target.matches("input")) undo();
});
route();
