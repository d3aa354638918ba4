-- Counts, printed as perf stat prints them.
local format = require "perfbpf.util.format"
local formula = require "perfbpf.event.metrics.formula"
local implied = require "perfbpf.event.metrics.implied"

local count_table = {}

--- The figure after the "#", and what it is: a ratio, or else the event's rate.
---@param detail perfbpf.Detail
---@param metric perfbpf.metrics.Metric?
---@param clock integer? nanoseconds
---@param count_of function as `formula.evaluate` takes it
---@return string? figure
---@return string? label
local function remark(detail, metric, clock, count_of)
  local value = metric and formula.evaluate(metric.tree, count_of)
  if metric and value then
    local ratio = metric.definition --[[@as perfbpf.metrics.Ratio]]
    return ratio.unit == "%" and format.percent(value, 1) or format.number(value, ratio.decimals), ratio.label
  elseif clock and clock > 0 and detail.count and not detail.unit then
    return format.rate(detail.count * 1e9 / clock):match("(%S+) (.*)")
  end
end

--- A count in its unit.
---@param count integer
---@param scale number
---@return string
function count_table.amount(count, scale)
  return format.number(scale == 1 and count or count * scale)
end

--- A detail that has only a name is an event that did not open.
---@param detail perfbpf.Detail
---@return string
local function amount_of(detail)
  if not detail.count then
    return detail.raw and "<not counted>" or "<not supported>"
  end
  return count_table.amount(detail.count, detail.scale)
end

--- One line for each event: its count, unit and name, a ratio, and its share of the time if it was
--- multiplexed.
---@param details perfbpf.Detail[]
---@param descriptors perfbpf.perf.Descriptor[]
---@param elapsed? number seconds
---@return string
function count_table.render(details, descriptors, elapsed)
  local named, rows = {}, {}
  for _, detail in ipairs(details) do
    named[detail.name] = detail
  end
  local found = implied.among(descriptors)
  local clock = found.clock and named[found.clock.name].count
  local count_of = formula.reader(named, elapsed)
  for index, detail in ipairs(details) do
    local figure, label = remark(detail, found.beside[detail.name], clock, count_of)
    local mark, share = "", ""
    if figure then
      mark, figure = "#", ("%8s"):format(figure)
    end
    if detail.multiplexed then
      share = " (" .. format.percent(detail.time_running, detail.time_enabled) .. ")"
    end
    rows[index] = {
      ("%18s"):format(amount_of(detail)), ("%-4s"):format(detail.unit or ""),
      detail.name .. (" "):rep(24 - #detail.name), mark, figure or "", label or "", share,
    }
  end
  return format.table(rows, "rlllrll", " ")
end

return count_table
