-- Regions of memory over time as one SVG file, with no script: a line for each region, and a cell
-- for each slice of the run.
local format = require "perfbpf.util.format"
local svg = require "perfbpf.report.svg"
local text = require "perfbpf.util.text"

local heatmap = {}

local MOST_LINES, LINE, HEADER, AXIS = 24, 22, 76, 34
local PROCESS_LETTERS, NAME_LETTERS, NAME_X, CELLS_X, CELLS_WIDTH = 17, 40, 138, 414, 640
local TICKS, LEGEND_STEPS, LEGEND_STEP = 4, 8, 14
local EMPTY, SHADES = "#f3f5f7", { { 255, 233, 168 }, { 247, 137, 58 }, { 150, 16, 38 } }

local STYLE = [[
.label { font: 11px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; fill: #1f2328 }
.cells rect { stroke: #fff; stroke-width: 1 }
.cells rect:hover { stroke: #1f2328 }
]]

---@param position number from 0 to 1
---@return string
local function shade(position)
  local low = position < 0.5 and 1 or 2
  return svg.blend(SHADES[low], SHADES[low + 1], 2 * position - (low - 1))
end

--- The hottest regions, and one line for all the rest.
---@param regions perfbpf.MemoryRow[]
---@return perfbpf.MemoryRow[]
local function choose_lines(regions)
  if #regions <= MOST_LINES then
    return regions
  end
  local lines = table.move(regions, 1, MOST_LINES - 1, 1, {})
  local rest = { samples = 0, share = 0, slices = {} }
  rest.name = ("(%s other regions)"):format(format.number(#regions - #lines))
  for index = MOST_LINES, #regions do
    rest.samples, rest.share = rest.samples + regions[index].samples, rest.share + regions[index].share
    for slice, samples in ipairs(regions[index].slices) do
      rest.slices[slice] = (rest.slices[slice] or 0) + samples
    end
  end
  lines[MOST_LINES] = rest
  return lines
end

--- A path's end says the most.
---@param name string
---@return string
local function keep_end(name)
  name = text.printable(name)
  if utf8.len(name) <= NAME_LETTERS then
    return name
  end
  return "\u{2026}" .. name:sub(utf8.offset(name, 1 - NAME_LETTERS))
end

local LABELS = '<g><title>%s</title><text x="%d" y="%d">%s</text>'
  .. '<text class="label" x="%d" y="%d">%s</text></g>'
local CELL = '<rect x="%d" y="%d" width="%d" height="%d" fill="%s"><title>%s</title></rect>'
local FIGURE = '<text x="%d" y="%d" text-anchor="%s">%s</text>'

---@param line perfbpf.MemoryRow
---@param y integer
---@param most integer samples in any cell
---@param elapsed integer nanoseconds
---@return string
local function draw_line(line, y, most, elapsed)
  local process = line.pid and text.printable(("%d %s"):format(line.pid, line.process or "?")) or ""
  local slices, baseline, right = line.slices --[[@as integer[] ]], y + 15, svg.WIDTH - svg.MARGIN
  local parts = {
    LABELS:format(text.xml(line.name), svg.MARGIN, baseline, text.xml(svg.shorten(process, PROCESS_LETTERS)),
      NAME_X, baseline, text.xml(keep_end(line.name))),
    FIGURE:format(right - 62, baseline, "end", format.number(line.samples)),
    FIGURE:format(right, baseline, "end", format.percent(line.share, 1)), '<g class="cells">',
  }
  local width = CELLS_WIDTH // #slices
  for index, samples in ipairs(slices) do
    local fill = samples == 0 and EMPTY or shade(math.log(samples) / math.log(math.max(most, 2)))
    local details = ("%s samples from %s to %s"):format(format.number(samples),
      format.duration(elapsed * (index - 1) / #slices), format.duration(elapsed * index / #slices))
    parts[#parts + 1] = CELL:format(CELLS_X + (index - 1) * width, y, width, LINE - 2, fill, details)
  end
  return table.concat(parts, "\n") .. "</g>"
end

---@param y integer
---@param elapsed integer nanoseconds
---@return string
local function draw_axis(y, elapsed)
  local parts = {}
  for tick = 0, TICKS do
    parts[tick + 1] = FIGURE:format(CELLS_X + CELLS_WIDTH * tick // TICKS, y + 14, "middle",
      tick == 0 and "0" or format.duration(elapsed * tick / TICKS))
  end
  return table.concat(parts, "\n")
end

---@param y integer
---@param most integer
---@return string
local function draw_legend(y, most)
  local left = svg.MARGIN + 12
  local right = left + LEGEND_STEPS * LEGEND_STEP
  local parts = {
    FIGURE:format(svg.MARGIN, y + 14, "start", "1"),
    FIGURE:format(right + 5, y + 14, "start", format.number(math.max(most, 2)) .. " in a slice (log scale)"),
  }
  for step = 0, LEGEND_STEPS - 1 do
    parts[#parts + 1] = ('<rect x="%d" y="%d" width="%d" height="12" fill="%s"/>')
      :format(left + step * LEGEND_STEP, y + 4, LEGEND_STEP, shade(step / (LEGEND_STEPS - 1)))
  end
  return table.concat(parts, "\n")
end

---@param regions perfbpf.MemoryRow[] the largest first
---@param about { title: string, subtitle: string, elapsed: integer, notes: string[] }
---@return string svg
function heatmap.render(regions, about)
  local lines, most, parts = choose_lines(regions), 0, {}
  for _, line in ipairs(lines) do
    most = math.max(most, table.unpack(line.slices))
  end
  for index, line in ipairs(lines) do
    parts[index] = draw_line(line, HEADER + (index - 1) * LINE, most, about.elapsed)
  end
  local bottom = HEADER + #lines * LINE
  if lines[1] then
    parts[#parts + 1] = draw_axis(bottom, about.elapsed) .. "\n" .. draw_legend(bottom, most)
  end
  return svg.document(about, STYLE, table.concat(parts, "\n"), bottom + AXIS + 10)
end

return heatmap
