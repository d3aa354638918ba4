-- The style sheet and the script inside every flame graph. The script takes names only as
-- text and writes them only to text nodes, so no name can become markup.
local page = {}

page.STYLE = [[
#frames g { cursor: pointer }
#frames rect { stroke: #fff; stroke-width: .5; rx: 2px }
#frames text, #details { font: 11px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace;
  fill: #1f2328; pointer-events: none; white-space: pre }
#frames g:hover rect { stroke: #1f2328; stroke-width: 1 }
#frames .hidden, .hidden { display: none }
#frames .ancestor { opacity: .5 }
#frames.searching g:not(.match) rect { fill: #e9ecef }
#frames.searching g:not(.match) text { fill: #7d8590 }
#reset { fill: #0969da; cursor: pointer }
#search { box-sizing: border-box; width: 100%; height: 26px; padding: 0 8px; font: 12px system-ui;
  color: #1f2328; background: #fff; border: 1px solid #d0d7de; border-radius: 6px; outline: none }
#search:focus { border-color: #0969da }
]]

page.SCRIPT = [=[
"use strict";
const byId = id => document.getElementById(id);
const group = byId("frames"), search = byId("search");
const [left, width, letter] = ["left", "width", "letter"].map(name => +group.dataset[name]);
const frames = new Map();
for (const node of group.children) {
  const [start, size, depth, length] = node.dataset.at.split(" ").map(Number);
  const details = node.querySelector("title").textContent;
  frames.set(node, { node, start, size, depth, details, name: [...details].slice(0, length),
    rect: node.querySelector("rect"), label: node.querySelector("text") });
}
const root = frames.get(group.firstElementChild);
let zoomed = root;

function place(frame, x, size) {
  const room = Math.floor((size - 6) / letter), brief = frame.node.dataset.brief;
  const name = brief && frame.name.length > room ? [...brief] : frame.name;
  frame.rect.setAttribute("x", x);
  frame.rect.setAttribute("width", size);
  frame.label.setAttribute("x", x + 3);
  frame.label.textContent = name.length <= room ? name.join("")
    : room < 3 ? "" : name.slice(0, room - 1).join("") + "\u2026";
}

const covers = (outer, inner) => outer.depth <= inner.depth && outer.start <= inner.start
  && inner.start < outer.start + outer.size;

function zoom(target) {
  zoomed = target;
  const scale = width / target.size;
  for (const frame of frames.values()) {
    const inside = covers(target, frame), ancestor = !inside && covers(frame, target);
    frame.node.classList.toggle("hidden", !inside && !ancestor);
    frame.node.classList.toggle("ancestor", ancestor);
    if (inside) place(frame, left + (frame.start - target.start) * scale, frame.size * scale);
    if (ancestor) place(frame, left, width);
  }
  byId("reset").classList.toggle("hidden", target === root);
  highlight();
}

// The text matches as it stands, so that "operator[]" works, and also as a regular expression.
function matcher(query) {
  let pattern = null;
  try { pattern = /^\[[^\]-]{3,}\]$/.test(query) ? null : new RegExp(query, "i"); } catch {}
  return name => name.toLowerCase().includes(query.toLowerCase()) || !!pattern?.test(name);
}

function highlight() {
  const query = search.value, matches = matcher(query);
  let matched = 0, reached = 0;
  for (const frame of frames.values()) {
    const hit = query !== "" && frame !== root && matches(frame.name.join(""));
    frame.node.classList.toggle("match", hit);
    // Callers come before their callees, so a match inside a match is counted once.
    if (hit && frame.start >= reached && (covers(zoomed, frame) || covers(frame, zoomed))) {
      matched += Math.min(frame.size, zoomed.size);
      reached = frame.start + frame.size;
    }
  }
  group.classList.toggle("searching", query !== "");
  byId("matched").textContent = query === "" ? ""
    : (100 * matched / zoomed.size).toFixed(2) + "% matched";
}

if (root) {
  const frameOf = event => frames.get(event.target.parentNode);
  const hint = "Click a frame to zoom, / to search, Esc to reset";
  const show = text => { byId("details").textContent = text; };
  group.addEventListener("mouseover", event => show(frameOf(event).details));
  group.addEventListener("mouseout", () => show(hint));
  group.addEventListener("click", event => frameOf(event) && zoom(frameOf(event)));
  byId("reset").addEventListener("click", () => zoom(root));
  search.addEventListener("input", highlight);
  document.addEventListener("keydown", event => {
    if (event.key === "Escape") {
      search.value = "";
      search.blur();
      zoom(root);
    } else if (event.target !== search
      && (event.key === "/" || event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      search.focus();
    }
  });
  byId("controls").classList.remove("hidden");
  show(hint);
}
]=]

return page
