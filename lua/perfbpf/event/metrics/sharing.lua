-- Metrics share events with each other, and with the script. Each is opened once.
local formula = require "perfbpf.event.metrics.formula"

local sharing = {}

--- Text that is the same for events that count the same, in the same group.
---@param spec perfbpf.event.Spec
---@param group integer?
---@return string
local function identity(spec, group)
  local parts = { spec.tool or "", group or "", table.concat(spec.cpus or {}, ",") }
  for _, variant in ipairs(spec.variants) do
    parts[#parts + 1] = variant.attr and variant.attr:bytes()
  end
  return table.concat(parts, " ")
end

--- A metric that comes again with other events, as a table's fields can make it, gets "#2" as an event does.
---@param metrics perfbpf.metrics.Metric[]
local function number_namesakes(metrics)
  local meanings = {}
  for _, metric in ipairs(metrics) do
    local key, known = "", meanings[metric.name] or { count = 0 }
    for _, event in ipairs(formula.events(metric.tree)) do
      key = key .. " " .. tostring(event.spec)
    end
    if not known[key] then
      known.count = known.count + 1
      known[key] = known.count > 1 and "#" .. known.count or ""
    end
    meanings[metric.name] = known
    metric.name, metric.modifiers = metric.name .. known[key], metric.modifiers .. known[key]
    metric.plain_name = metric.plain_name and metric.plain_name .. known[key]
  end
end

--- The script's own events keep their places, and come first.
---@param list perfbpf.event.Spec[]
---@param metrics perfbpf.metrics.Metric[] whose trees come to hold the specs that are kept
---@return perfbpf.event.Specs
function sharing.share(list, metrics)
  local kept, by_identity, same_as = { metrics = metrics }, {}, {}
  local function keep(spec)
    kept[#kept + 1] = spec
    for _, key in ipairs { identity(spec, spec.group), identity(spec, nil) } do
      by_identity[key] = by_identity[key] or spec
    end
  end
  for _, spec in ipairs(list) do
    if not spec.is_operand then
      keep(spec)
    end
  end
  for _, spec in ipairs(list) do
    same_as[spec] = spec.is_operand and by_identity[identity(spec, spec.group)]
    if spec.is_operand and not same_as[spec] then
      keep(spec)
    end
  end
  for _, metric in ipairs(metrics) do
    for _, event in ipairs(formula.events(metric.tree, metric.threshold)) do
      event.spec = same_as[event.spec] or event.spec
    end
  end
  number_namesakes(metrics)
  return kept
end

return sharing
