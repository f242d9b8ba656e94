// A grid of any number of images, of which only those in view are in the page.

import { amend, changed, current } from "./address.js";
import { fill, h } from "./dom.js";
import { selectable } from "./examples.js";
import { get } from "./server.js";
import { following } from "./state.js";
import { recaption, tile } from "./tiles.js";

const [NARROWEST, GAP, CAPTION] = [132, 12, 44];
const TALLEST = 8_000_000; // pixels. Browsers cap an element's height, so past this the scrollbar is geared
const PAGE = 100;
const SETTLE = 70; // milliseconds that a place must stay in view before it is fetched

export function grid(query, total) {
  const layer = h("div.layer");
  const track = h("div.track", {}, layer);
  const view = h("div.grid", { role: "group", tabindex: 0, "aria-label": "Images. The arrow keys move between them, and the space bar selects one." }, track);
  const [pages, asked, shown] = [new Map(), new Set(), new Map()];
  let [columns, step, gear, timer] = [1, 1, 1, 0];
  let first = Math.min(Math.max(0, parseInt(current().get("at")) || 0), total - 1);
  let [focused, wantsFocus] = [first, false];

  const imageAt = (at) => pages.get(Math.floor(at / PAGE))?.[at % PAGE];

  function measure() {
    const width = track.clientWidth;
    if (!width) return;
    columns = Math.max(1, Math.floor((width + GAP) / (NARROWEST + GAP)));
    step = Math.round((width + GAP) / columns) + CAPTION;
    const whole = Math.ceil(total / columns) * step;
    gear = whole > TALLEST ? (whole - view.clientHeight) / (TALLEST - view.clientHeight) : 1;
    track.style.height = `${Math.min(whole, TALLEST)}px`;
    Object.assign(layer.style, { gridTemplateColumns: `repeat(${columns}, minmax(0, 1fr))`, gridAutoRows: `${step}px` });
    view.scrollTop = Math.ceil((Math.floor(first / columns) * step) / gear);
    draw();
  }

  function draw() {
    const top = view.scrollTop * gear;
    const row = Math.max(0, Math.floor(top / step) - 1);
    const [start, end] = [row * columns, Math.min(total, (Math.ceil((top + view.clientHeight) / step) + 1) * columns)];
    first = Math.floor((top + 1) / step) * columns;
    layer.style.transform = `translateY(${view.scrollTop - top + row * step}px)`;
    for (const [at, cell] of shown) {
      if (at >= start && at < end && (cell.image || !imageAt(at))) continue;
      if (cell.element.contains(document.activeElement)) view.focus({ preventScroll: true });
      cell.stop.abort();
      cell.element.remove();
      shown.delete(at);
    }
    for (let at = start; at < end; at += 1) {
      if (!shown.has(at)) add(at);
      const { element, image } = shown.get(at);
      element.style.gridArea = `${Math.floor(at / columns) - row + 1} / ${(at % columns) + 1}`;
      if (image && wantsFocus && at === focused) {
        wantsFocus = false;
        element.firstChild.focus({ preventScroll: true });
      }
    }
    clearTimeout(timer);
    timer = setTimeout(() => settle(start, end), pages.size ? SETTLE : 0);
  }

  function add(at) {
    const [image, stop] = [imageAt(at), new AbortController()];
    const link = image && tile(image, { signal: stop.signal, delay: SETTLE });
    if (link) Object.assign(link, { tabIndex: -1, onfocus: () => (focused = at) });
    const element = link ? selectable(link, image) : h("div.tile", {}, h("span.frame"));
    shown.set(at, { element, image, stop });
    layer.append(element);
  }

  function settle(start, end) {
    if (!view.isConnected) return;
    amend({ at: first || null });
    for (let page = Math.floor(start / PAGE); page * PAGE < end; page += 1) {
      if (asked.has(page)) continue;
      asked.add(page);
      get("rows", changed({ start: page * PAGE, count: PAGE }, query)).then(
        (images) => (pages.set(page, images), draw()),
        (error) => {
          asked.delete(page); // so that scrolling tries again
          for (const { element, image } of shown.values()) {
            if (!image) fill(element, h("span.frame", {}, h("span.missing", {}, error.message)));
          }
        },
      );
    }
  }

  function onkeydown(event) {
    const moves = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -total, End: total };
    if (!(event.key in moves) || event.altKey) return;
    event.preventDefault();
    const entering = event.target === view && !wantsFocus && event.key.startsWith("Arrow");
    focused = entering ? first : Math.min(Math.max(focused + moves[event.key], 0), total - 1);
    const top = Math.floor(focused / columns) * step;
    view.scrollTop = Math.min(Math.max(view.scrollTop, (top + step - view.clientHeight) / gear), top / gear);
    wantsFocus = true;
    draw();
  }

  view.addEventListener("keydown", onkeydown);
  view.addEventListener("scroll", draw);
  new ResizeObserver(measure).observe(view);
  return following(view, () => {
    for (const { element, image } of shown.values()) if (image) recaption(element, image);
  });
}
