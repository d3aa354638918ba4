-- The metrics that generic events give on any processor. Where perf has the same, the name is perf's.
local cache = require "perfbpf.event.cache"

--- A metric that is printed beside the count of one of its events.
---@class perfbpf.metrics.Ratio: perfbpf.metrics.Definition
---@field beside? string that event
---@field label? string what follows the figure there
---@field decimals? integer

local CLOCK = [[(cpu\-clock if #target_cpu else task\-clock)]]

---@param name string
---@param part string
---@param whole string
---@param label string
---@return perfbpf.metrics.Ratio
local function share(name, part, whole, label)
  return {
    name = name, formula = ("%s / %s"):format(part, whole):gsub("%-", "\\-"), scale = 100, unit = "%",
    description = ("The share of %s that are %s"):format(whole, part), beside = part, label = label,
  }
end

local ratios = {}

---@type perfbpf.metrics.Ratio[]
ratios.COMMON = {
  {
    name = "IPC", formula = "instructions / cycles", description = "Instructions per cycle",
    beside = "instructions", label = "insn per cycle",
  },
  { name = "CPI", formula = "cycles / instructions", description = "Cycles per instruction" },
  {
    name = "cycles_frequency", formula = "cycles / " .. CLOCK, unit = "GHz",
    description = "Cycles per nanosecond on a CPU", beside = "cycles", label = "GHz", decimals = 3,
  },
  {
    name = "CPUs_utilized", formula = CLOCK .. " / (duration_time * 1e9)", unit = "CPUs",
    description = "CPU time over wall-clock time", beside = "task-clock", label = "CPUs utilized",
    decimals = 3,
  },
  share("branch_miss_rate", "branch-misses", "branches", "of all branches"),
  share("cache_miss_rate", "cache-misses", "cache-references", "of all cache refs"),
  share("frontend_cycles_idle", "stalled-cycles-frontend", "cycles", "frontend cycles idle"),
  share("backend_cycles_idle", "stalled-cycles-backend", "cycles", "backend cycles idle"),
}

local CACHE_NAMES = { ["l1-dcache"] = "l1d", ["l1-icache"] = "l1i", branch = "bpu" }

--- The miss rates of the generic cache events, in which each event of misses follows that of its accesses.
---@return perfbpf.metrics.Ratio[]
function ratios.of_caches()
  local events, list = cache.all(), {}
  for index = 2, #events, 2 do
    local misses = events[index].name
    local which, operation = misses:lower():match("^(.*)%-(%a+)%-misses$")
    local name = ("%s_%smiss_rate"):format(CACHE_NAMES[which] or which,
      operation == "load" and "" or operation .. "_")
    list[#list + 1] = share(name, misses, events[index - 1].name, "of all accesses")
  end
  return list
end

return ratios
