-- A flame graph as one SVG file. It is complete without its script, as when shown as an image.
local call_tree = require "perfbpf.report.call_tree"
local format = require "perfbpf.util.format"
local page = require "perfbpf.report.flamegraph_page"
local svg = require "perfbpf.report.svg"
local text = require "perfbpf.util.text"

local flamegraph = {}

local WIDTH, MARGIN, ROW, HEADER, FOOTER = svg.WIDTH, svg.MARGIN, 18, 68, 34
local GRAPH_WIDTH = WIDTH - 2 * MARGIN
local LETTER = 6.7 -- the width of one, in the frames' font
-- Narrower frames would only make the file heavy.
local SMALLEST_SHARE = 1 / 20000

-- Each colour lies between its kind's two ends.
local KINDS = {
  { kind = "user", label = "native", from = { 250, 146, 100 }, to = { 255, 208, 112 } },
  { kind = "lua", label = "Lua", from = { 178, 160, 245 }, to = { 216, 190, 250 } },
  { kind = "jit", label = "JIT", from = { 122, 204, 140 }, to = { 184, 226, 140 } },
  { kind = "kernel", label = "kernel", from = { 116, 178, 238 }, to = { 156, 216, 236 } },
  { kind = "thread", label = "thread", from = { 208, 215, 222 }, to = { 208, 215, 222 } },
}
local PALETTES = {}
for _, palette in ipairs(KINDS) do
  PALETTES[palette.kind] = palette
end

local ALL = { name = "all", kind = "thread" }

---@class perfbpf.report.Canvas
---@field total integer
---@field unit string
---@field boxes { frame: perfbpf.Frame, start: integer, weight: integer, depth: integer }[]
---@field depth integer
---@field kinds table<string, boolean>

---@param canvas perfbpf.report.Canvas
---@param tree perfbpf.report.CallTree
---@param totals integer[]
local function lay_out(canvas, tree, totals)
  local children = { [0] = {} }
  for node = 1, tree.size do
    if totals[node] > 0 and totals[node] >= canvas.total * SMALLEST_SHARE then
      children[node] = {}
      table.insert(children[tree.parent[node]], node)
    end
  end
  local pending = { canvas.total > 0 and { node = 0, start = 0, depth = 0 } or nil }
  while pending[1] do
    local box = table.remove(pending)
    box.frame, box.weight = tree.frame[box.node] or ALL, totals[box.node]
    canvas.boxes[#canvas.boxes + 1] = box
    canvas.depth, canvas.kinds[box.frame.kind] = math.max(canvas.depth, box.depth + 1), true
    local below, start, top = children[box.node], box.start, #pending + #children[box.node] + 1
    table.sort(below, function(a, b) return tree.frame[a].name < tree.frame[b].name end)
    for index, node in ipairs(below) do
      pending[top - index] = { node = node, start = start, depth = box.depth + 1 }
      start = start + totals[node]
    end
  end
end

---@param kind string
---@param position number from 0 to 1
---@return string
local function blend(kind, position)
  return svg.blend(PALETTES[kind].from, PALETTES[kind].to, position)
end

--- From the name, so that a function keeps its colour from one graph to the next.
---@param frame perfbpf.Frame
---@return string
local function colour_of(frame)
  local hash = 0
  for _, byte in ipairs { frame.name:byte(1, 64) } do
    hash = (hash * 131 + byte) % 65521
  end
  return blend(frame.kind, hash * 37 % 101 / 100)
end

--- Not "%f", which a host's locale may give a decimal comma.
---@param value number
---@return string
local function coordinate(value)
  local hundredths = math.floor(value * 100 + 0.5)
  return ("%d.%02d"):format(hundredths // 100, hundredths % 100)
end

local BOX = '<g data-at="%d %d %d %d"><title>%s</title>'
  .. '<rect x="%s" y="%d" width="%s" height="%d" fill="%s"/><text x="%s" y="%d">%s</text></g>'

---@param canvas perfbpf.report.Canvas
---@param box { frame: perfbpf.Frame, start: integer, weight: integer, depth: integer }
---@return string
local function draw_box(canvas, box)
  local frame, scale = box.frame, GRAPH_WIDTH / canvas.total
  local x, width = MARGIN + box.start * scale, box.weight * scale
  local y, name = HEADER + (canvas.depth - 1 - box.depth) * ROW, text.printable(frame.name)
  local amount = canvas.unit == "nanoseconds" and format.duration(box.weight)
    or format.number(box.weight) .. " " .. canvas.unit
  local details = name .. ("  %s, %s"):format(amount, format.percent(box.weight, canvas.total))
    .. (frame.module and "  " .. frame.module:match("[^/]*$") or "")
  return BOX:format(box.start, box.weight, box.depth, utf8.len(name), text.xml(details),
    coordinate(x), y, coordinate(width), ROW - 1, colour_of(frame), coordinate(x + 3), y + 12,
    text.xml(svg.shorten(name, math.floor((width - 6) / LETTER))))
end

---@param kinds table<string, boolean>
---@return string
local function draw_legend(kinds)
  local parts, x = {}, WIDTH - MARGIN
  for index = #KINDS, 1, -1 do
    local palette = KINDS[index]
    if kinds[palette.kind] then
      x = x - 26 - 7 * #palette.label
      parts[#parts + 1] = ('<rect x="%d" y="45" width="10" height="10" rx="2" fill="%s"/>'
        .. '<text x="%d" y="54">%s</text>'):format(x + 12, blend(palette.kind, 0.5), x + 26,
        palette.label)
    end
  end
  return table.concat(parts, "\n")
end

local PICTURE = [=[
$legend
<g id="controls" class="hidden">
<text id="reset" class="hidden" x="850" y="29" text-anchor="end">Reset zoom</text>
<text id="matched" x="964" y="29" text-anchor="end"></text>
<foreignObject x="974" y="11" width="210" height="30"><input xmlns="http://www.w3.org/1999/xhtml"
 id="search" type="search" placeholder="Search" aria-label="Search"/></foreignObject>
</g>
<g id="frames" data-left="$margin" data-width="$inner" data-letter="$letter">
$frames
</g>
<text id="details" x="$margin" y="$status"></text>
<script><![CDATA[
$script]]></script>]=]

--- Draws stacks, with callers below their callees.
---@param tree perfbpf.report.CallTree
---@param weights integer[] each node's own
---@param about { title: string, subtitle: string, unit: string, notes: string[] }
---@return string svg
function flamegraph.render(tree, weights, about)
  local totals = call_tree.totals(tree, weights)
  local canvas = { total = totals[0], unit = about.unit, boxes = {}, depth = 0, kinds = {} }
  lay_out(canvas, tree, totals)
  local frames, bottom = {}, HEADER + canvas.depth * ROW
  for index, box in ipairs(canvas.boxes) do
    frames[index] = draw_box(canvas, box)
  end
  local picture = PICTURE:gsub("%$(%l+)", {
    margin = MARGIN, inner = GRAPH_WIDTH, letter = coordinate(LETTER), status = bottom + 20,
    legend = draw_legend(canvas.kinds), frames = table.concat(frames, "\n"), script = page.SCRIPT,
  })
  return svg.document(about, page.STYLE, picture, bottom + FOOTER)
end

return flamegraph
