-- The built-in ratios that some events give, though nobody named them.
local abi = require "perfbpf.event.abi"
local cache = require "perfbpf.event.cache"
local formula = require "perfbpf.event.metrics.formula"
local generic = require "perfbpf.event.generic"
local ratios = require "perfbpf.event.metrics.ratios"
local traits = require "perfbpf.event.traits"

local implied = {}

local ELAPSED = { op = "event", spec = { name = "duration_time", tool = "duration_time" } }

---@param config integer
---@return string?
local function cache_event_name(config)
  for _, event in ipairs(cache.all()) do
    if event.config == config then
      return event.name
    end
  end
  return nil
end

--- What the formulas call an event, and a key that is the same for events that may be divided by each other.
---@param attr perfbpf.Attr
---@return string? name
---@return string scope
local function classify(attr)
  if traits.is_clock(attr) then
    return "task-clock", "" -- the clocks ignore exclude_* when they count
  end
  local config, name = attr.config & abi.EVENT_MASK, nil
  if attr.type == abi.TYPE.hw_cache then
    name = cache_event_name(config)
  elseif attr.type == abi.TYPE.hardware then
    name = (generic.EVENTS[attr.type][config] or {})[1]
  end
  return name, (" %s %s %s"):format(attr.exclude_user, attr.exclude_kernel, attr.config >> abi.PMU_SHIFT)
end

---@param ratio perfbpf.metrics.Ratio
---@param own perfbpf.event.Spec the event that it is printed beside
---@param scope string
---@param known table<string, perfbpf.event.Spec> by name and scope
---@return perfbpf.metrics.Node? tree nil if an event is missing
local function bind(ratio, own, scope, known)
  return (formula.bind(assert(formula.parse(ratio.formula)), function(leaf)
    if leaf.op == "constant" then
      return formula.number(0) -- which chooses task-clock, the name of both clocks here
    elseif leaf.name == "duration_time" then
      return ELAPSED
    end
    local spec = leaf.name == ratio.beside and own or known[leaf.name .. scope] or known[leaf.name]
    return spec and { op = "event", spec = spec }
  end))
end

--- By the name of the event that each is printed beside.
---@param descriptors perfbpf.perf.Descriptor[]
---@return table<string, perfbpf.metrics.Metric> metrics
---@return perfbpf.event.Spec? clock
function implied.among(descriptors)
  local known, firsts, is_seen, metrics = {}, {}, {}, {}
  for _, descriptor in ipairs(descriptors) do
    local spec = descriptor.spec
    if not is_seen[spec] then
      local name, scope = classify(descriptor.attr)
      is_seen[spec] = true
      if name then
        known[name .. scope] = known[name .. scope] or spec
        firsts[#firsts + 1] = { spec = spec, name = name, scope = scope, type = descriptor.attr.type }
      end
    end
  end
  for _, event in ipairs(firsts) do
    for _, ratio in ipairs(event.type == abi.TYPE.hw_cache and ratios.of_caches() or ratios.COMMON) do
      local tree = ratio.beside == event.name and bind(ratio, event.spec, event.scope, known)
      if tree then
        local suffix = event.spec.name:match(":%a+$") or ""
        local pmu = event.spec.name:match("^([^/]*)/")
        local name = pmu and ("%s/%s/"):format(pmu, ratio.name) .. event.spec.name:match("%a*$")
          or ratio.name .. suffix
        metrics[event.spec.name] = { name = name, modifiers = suffix, definition = ratio, tree = tree }
      end
    end
  end
  return metrics, known["task-clock"]
end

return implied
