-- What kind of processor this is, as far as its PMUs tell.
local Context = require "perfbpf.event.context"
local sysfs = require "perfbpf.event.sysfs"

local processor = {}

---@class perfbpf.event.Processor
---@field cores perfbpf.event.Pmu[] one for each core type; none where there are no counters
---@field pmus table<string, perfbpf.event.Pmu> by name
---@field is_arm boolean
---@field ibs perfbpf.event.Pmu? AMD's PMU for precise samples

---@param context perfbpf.event.Context
---@return perfbpf.event.Processor
local function describe(context)
  local cores, pmus = sysfs.core_types(context), {}
  for _, pmu in ipairs(sysfs.all(context)) do
    pmus[pmu.name] = pmu
  end
  -- x86 calls its core PMUs cpu, cpu_core and so on. Arm's are named after the design of the core.
  local is_arm = cores[1] ~= nil and not cores[1].name:find("^cpu")
  return { cores = cores, pmus = pmus, is_arm = is_arm, ibs = pmus.ibs_op }
end

---@param context? perfbpf.event.Context
---@return perfbpf.event.Processor
function processor.of(context)
  context = context or Context.new()
  return (context:once("processor", describe, context))
end

return processor
