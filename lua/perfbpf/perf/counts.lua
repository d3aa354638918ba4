-- The shapes in which a set gives its counts.
local count_table = require "perfbpf.perf.count_table"
local format = require "perfbpf.util.format"
local linux = require "perfbpf.system.linux"
local pretty = require "perfbpf.util.pretty"
local traits = require "perfbpf.event.traits"

local counts = {}

local NANOSECOND_IN_MSEC = 1e-6

--- The metatable of a table of counts by name, which prints them in the events' order.
---@param names string[]
---@return metatable
function counts.metatable(names)
  return {
    __tostring = function(named)
      local rows = {}
      for index, name in ipairs(names) do
        rows[index] = { named[name] or "<not counted>", name }
      end
      return format.table(rows, "rl")
    end,
  }
end

--- The sum for a count that has neither times nor parts.
---@param count integer
---@return table
function counts.plain(count)
  return { count = count, raw = count, time_enabled = 0, time_running = 0, parts = {} }
end

--- Completes the counter's sum for one event.
---@param spec perfbpf.event.Spec
---@param sum table
---@param parts perfbpf.perf.Part[]?
---@param is_scaled boolean?
---@return perfbpf.Detail
function counts.detail(spec, sum, parts, is_scaled)
  sum.name, sum.unit, sum.scale = spec.name, spec.unit, spec.scale or 1
  if not spec.unit and spec.kind == "software" and traits.is_clock(spec.attr) then
    sum.unit, sum.scale = "msec", NANOSECOND_IN_MSEC
  elseif not spec.unit and spec.kind == "tool" then
    sum.unit = "ns"
  end
  sum.multiplexed = is_scaled and sum.time_running < sum.time_enabled or false
  for index, part in ipairs(parts or {}) do
    local detail = sum.parts[index]
    detail.cpu, detail.tid, detail.pmu = part.cpu, part.tid, part.pmu
  end
  return (pretty(sum))
end

---@param specs perfbpf.event.Spec[]
---@return string
local function subject_of(specs)
  return ("'%s'%s"):format(specs[1].name, #specs > 1 and (" and %d more"):format(#specs - 1) or "")
end

---@param starved perfbpf.event.Spec
---@return string
local function remedy_for(starved)
  local remedy = "count fewer hardware events at once"
  if starved.group then
    remedy = "a group runs only when all of it fits, so split it, or " .. remedy
  end
  if linux.sysctl("nmi_watchdog") == 1 then
    remedy = remedy .. "; the NMI watchdog holds one counter, which `sysctl kernel.nmi_watchdog=0` frees"
  end
  return remedy
end

--- Why some events have no count.
---@param starved perfbpf.event.Spec[] they waited for a counter
---@param elsewhere perfbpf.event.Spec[] their task kept to other CPUs
---@return string[] sentences
function counts.notes_on_missing(starved, elsewhere)
  local sentences = {}
  if starved[1] then
    sentences[1] = ("%s never ran, for want of free counters, and so there is no count: %s")
      :format(subject_of(starved), remedy_for(starved[1]))
  end
  if elsewhere[1] then
    sentences[#sentences + 1] = ("%s never ran, and so there is no count: the target ran only on other "
      .. "CPUs than the event's"):format(subject_of(elsewhere))
  end
  return sentences
end

--- Makes a list of details print as a table, and answer to the events' names too.
---@param details perfbpf.Detail[]
---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.Detail[]
function counts.listing(details, descriptors)
  local named = {}
  for _, detail in ipairs(details) do
    named[detail.name] = detail
  end
  return setmetatable(details, {
    __index = named,
    __tostring = function()
      return count_table.render(details, descriptors)
    end,
  })
end

return counts
