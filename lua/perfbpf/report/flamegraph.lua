-- A flame graph as one SVG file. It is complete without its script, as when shown as an image.
local flame_layout = require "perfbpf.report.flame_layout"
local labels = require "perfbpf.report.labels"
local page = require "perfbpf.report.flamegraph_page"
local svg = require "perfbpf.report.svg"
local text = require "perfbpf.util.text"

local flamegraph = {}

local WIDTH, MARGIN, ROW, HEADER, FOOTER = svg.WIDTH, svg.MARGIN, 18, 68, 34
local GRAPH_WIDTH = WIDTH - 2 * MARGIN
local LETTER = 6.7 -- the width of one, in the frames' font

--- From the name, so that a function keeps its colour from one graph to the next.
---@param frame perfbpf.Frame
---@return number position in a palette
local function shade_of(frame)
  local hash = 0
  for _, byte in ipairs { frame.name:byte(1, 64) } do
    hash = (hash * 131 + byte) % 65521
  end
  return hash * 37 % 101 / 100
end

--- Not "%f", which a host's locale may give a decimal comma.
---@param value number
---@return string
local function coordinate(value)
  local hundredths = math.floor(value * 100 + 0.5)
  return ("%d.%02d"):format(hundredths // 100, hundredths % 100)
end

local BOX = '<g data-at="%d %d %d %d"%s><title>%s</title>'
  .. '<rect x="%s" y="%d" width="%s" height="%d" fill="%s"/><text x="%s" y="%d">%s</text></g>'

---@param layout perfbpf.report.Layout
---@param box perfbpf.report.Box
---@param scheme perfbpf.report.Scheme
---@return string markup
---@return perfbpf.report.Palette
local function draw_box(layout, box, scheme)
  local frame, whole = box.frame, layout.boxes[1].amounts
  local scale = GRAPH_WIDTH / whole.width
  local x, width = MARGIN + box.start * scale, box.amounts.width * scale
  local y, name = HEADER + (layout.rows - 1 - box.depth) * ROW, text.printable(frame.name)
  local details = name .. "  " .. scheme.describe(box.amounts, whole)
    .. (frame.module and "  " .. text.base_name(frame.module) or "") .. (frame.inlined and ", inlined" or "")
  local palette, position = scheme.paint(frame, box.amounts, whole)
  local colour = svg.blend(palette.from, palette.to, position or shade_of(frame))
  local room, brief = math.floor((width - 6) / LETTER), labels.brief(name)
  return BOX:format(box.start, box.amounts.width, box.depth, utf8.len(name),
    brief ~= name and (' data-brief="%s"'):format(text.xml(brief)) or "", text.xml(details),
    coordinate(x), y, coordinate(width), ROW - 1, colour, coordinate(x + 3), y + 12,
    text.xml(svg.shorten(utf8.len(name) <= room and name or brief, room))), palette
end

---@param palettes perfbpf.report.Palette[]
---@param used table<perfbpf.report.Palette, true>
---@return string
local function draw_legend(palettes, used)
  local parts, x = {}, WIDTH - MARGIN
  for index = #palettes, 1, -1 do
    local palette = palettes[index]
    if used[palette] then
      x = x - 26 - 7 * #palette.label
      parts[#parts + 1] = ('<rect x="%d" y="45" width="10" height="10" rx="2" fill="%s"/>'
        .. '<text x="%d" y="54">%s</text>'):format(x + 12, svg.blend(palette.from, palette.to, 0.5), x + 26,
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
---@param series table<string, integer[]> each node's own amounts: `width`, and those that the scheme needs
---@param scheme perfbpf.report.Scheme
---@param about { title: string, subtitle: string, notes: string[] }
---@return string svg
function flamegraph.render(tree, series, scheme, about)
  local layout, frames, used = flame_layout.new(tree, series), {}, {}
  for index, box in ipairs(layout.boxes) do
    local markup, palette = draw_box(layout, box, scheme)
    frames[index], used[palette] = markup, true
  end
  local bottom, notes = HEADER + layout.rows * ROW, table.move(about.notes, 1, #about.notes, 1, {})
  notes[#notes + 1] = layout.remarks[1] and table.concat(layout.remarks, "; ")
  local picture = PICTURE:gsub("%$(%l+)", {
    margin = MARGIN, inner = GRAPH_WIDTH, letter = coordinate(LETTER), status = bottom + 20,
    legend = draw_legend(scheme.legend, used), frames = table.concat(frames, "\n"), script = page.SCRIPT,
  })
  return svg.document({ title = about.title, subtitle = about.subtitle, notes = notes }, page.STYLE, picture,
    bottom + FOOTER)
end

return flamegraph
