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

-- Intel's tables have these metrics, each of which is just the event that is named like it.
local ALSO_METRICS = { Instructions = true, SLOTS = true }

--- The modifiers that stand for the modes which an attr counts in.
---@param attr perfbpf.Attr
---@return string
local function modes_of(attr)
  return (attr.exclude_kernel and "u" or "") .. (attr.exclude_user and "k" or "")
    .. (attr.exclude_host and "G" or "") .. (attr.exclude_guest and "H" or "")
end

--- What the formulas call an event, and a key that is the same for events that may be divided by each other.
---@param descriptor perfbpf.perf.Descriptor
---@return string? name
---@return string scope
local function classify(descriptor)
  local attr = descriptor.attr
  if traits.is_clock(attr) then
    return "task-clock", "" -- the clocks ignore exclude_* when they count
  end
  local config, name = attr.config & abi.EVENT_MASK, nil
  if attr.type == abi.TYPE.hw_cache then
    name = cache_event_name(config)
  elseif attr.type == abi.TYPE.hardware then
    name = (generic.EVENTS[attr.type][config] or {})[1]
  end
  local spec = descriptor.spec
  return name, (" %s %d %d %s")
    :format(modes_of(attr), attr.config >> abi.PMU_SHIFT, #spec.variants, table.concat(spec.cpus or {}, ","))
end

--- The name that the script would have given to get this ratio. A fallback to user space changes no name.
---@param ratio perfbpf.metrics.Ratio
---@param spec perfbpf.event.Spec
---@return string
local function key_of(ratio, spec)
  local modes = traits.is_clock(spec.attr) and "" or modes_of(spec.attr)
  if #spec.variants == 1 and spec.attr.config >> abi.PMU_SHIFT ~= 0 then
    return ("%s/%s/%s"):format(spec.variants[1].pmu, ratio.name, modes)
  end
  return modes == "" and ratio.name or ratio.name .. ":" .. modes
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

---@class perfbpf.metrics.Implied
---@field metrics perfbpf.metrics.Metric[]
---@field beside table<string, perfbpf.metrics.Metric> by the name of the event that each is printed beside
---@field clock perfbpf.event.Spec?

---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.metrics.Implied
function implied.among(descriptors)
  local known, events, is_seen, found = {}, {}, {}, { metrics = {}, beside = {} }
  local function add(name, definition, tree)
    table.insert(found.metrics, { name = name, modifiers = "", definition = definition, tree = tree })
    return found.metrics[#found.metrics]
  end
  for _, descriptor in ipairs(descriptors) do
    local spec = descriptor.spec
    if not is_seen[spec] then
      local name, scope = classify(descriptor)
      is_seen[spec] = true
      if name then
        known[name .. scope] = known[name .. scope] or spec
        events[#events + 1] = { spec = spec, name = name, scope = scope }
      end
      if ALSO_METRICS[spec.name] then
        local definition = { name = spec.name, formula = spec.name, description = "" }
        add(spec.name, definition, { op = "event", spec = spec })
      end
    end
  end
  for _, event in ipairs(events) do
    local spec = event.spec
    for _, ratio in ipairs(spec.attr.type == abi.TYPE.hw_cache and ratios.of_caches() or ratios.COMMON) do
      local tree = ratio.beside == event.name and bind(ratio, spec, event.scope, known)
      if tree then
        found.beside[spec.name] = add(key_of(ratio, spec), ratio, tree)
      end
    end
  end
  found.clock = known["task-clock"]
  return found
end

return implied
