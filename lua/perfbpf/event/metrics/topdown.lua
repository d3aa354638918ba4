-- Top-down metrics from the kernel's own events, for a machine whose perf has none. Each is a share of the
-- pipeline's slots.
local file = require "perfbpf.system.file"
local sysfs = require "perfbpf.event.sysfs"

local topdown = {}

-- In order. A name of the second level comes with its parent.
local CATEGORIES = {
  { "frontend_bound", "Slots for which the front end had no operation ready" },
  { "bad_speculation", "Slots lost to work that was thrown away" },
  { "backend_bound", "Slots in which the back end could take no operation" },
  { "retiring", "Slots that did useful work" },
  { "fetch_latency", "Slots lost while instructions were on their way", "frontend_bound" },
  { "fetch_bandwidth", "Slots lost to decoding too few instructions at once", "frontend_bound" },
  { "branch_mispredicts", "Slots lost to mispredicted branches", "bad_speculation" },
  { "machine_clears", "Slots lost to other flushes of the pipeline", "bad_speculation" },
  { "memory_bound", "Slots lost waiting for loads and stores", "backend_bound" },
  { "core_bound", "Slots lost waiting for execution units", "backend_bound" },
  { "heavy_operations", "Slots of instructions that take several operations", "retiring" },
  { "light_operations", "Slots of instructions that take one operation", "retiring" },
}

---@param pmu perfbpf.event.Pmu
---@param name string
---@return string? term the event, multiplied by its scale
local function term(pmu, name)
  local alias = sysfs.alias(pmu, name)
  local escaped = name:gsub("%-", "\\-")
  return alias and (alias.scale and ("(%s * %s)"):format(escaped, alias.scale) or escaped)
end

-- A category and its event, one of its halves and that one's event, and the other half.
local EVENTS = {
  { "frontend_bound", "fe-bound", "fetch_latency", "fetch-lat", "fetch_bandwidth" },
  { "bad_speculation", "bad-spec", "branch_mispredicts", "br-mispredict", "machine_clears" },
  { "backend_bound", "be-bound", "memory_bound", "mem-bound", "core_bound" },
  { "retiring", "retiring", "heavy_operations", "heavy-ops", "light_operations" },
}

--- Intel from Ice Lake and Tremont on has an event for each category, and from Sapphire Rapids for one half
--- of each.
---@param pmu perfbpf.event.Pmu
---@return table<string, string>? formulas
local function from_categories(pmu)
  local terms = {}
  for _, row in ipairs(EVENTS) do
    terms[#terms + 1] = term(pmu, "topdown-" .. row[2])
  end
  if #terms < #EVENTS then
    return nil
  end
  local slots, formulas = (" / (%s)"):format(table.concat(terms, " + ")), {}
  for index, row in ipairs(EVENTS) do
    local category, _, half, half_event, other_half = table.unpack(row)
    local measured = term(pmu, "topdown-" .. half_event)
    formulas[category] = terms[index] .. slots
    if measured then
      formulas[half] = measured .. slots
      formulas[other_half] = ("max(%s - %s, 0)%s"):format(terms[index], measured, slots)
    end
  end
  return formulas
end

--- Earlier Intel cores count what was issued and retired. Silvermont has no event for recovery.
---@param pmu perfbpf.event.Pmu
---@return table<string, string>? formulas
local function from_bubbles(pmu)
  local slots, unfetched = term(pmu, "topdown-total-slots"), term(pmu, "topdown-fetch-bubbles")
  local issued, retired = term(pmu, "topdown-slots-issued"), term(pmu, "topdown-slots-retired")
  local recovering = term(pmu, "topdown-recovery-bubbles") or "0"
  return slots and unfetched and issued and retired and {
    frontend_bound = ("%s / %s"):format(unfetched, slots), retiring = ("%s / %s"):format(retired, slots),
    bad_speculation = ("max(%s - %s + %s, 0) / %s"):format(issued, retired, recovering, slots),
    backend_bound = ("max(1 - (%s + %s + %s) / %s, 0)"):format(unfetched, issued, recovering, slots),
  } or nil
end

-- Before r0p3, Neoverse N2 counts one stalled slot too many in each cycle, as the front end's.
local EXCESS = "(strcmp_cpuid_str(0x410fd490) - strcmp_cpuid_str(0x410fd493)) * cpu_cycles"

--- Armv8.4 counts stalled slots.
---@param pmu perfbpf.event.Pmu
---@return table<string, string>? formulas
local function from_stalls(pmu)
  for _, name in ipairs { "stall_slot", "stall_slot_frontend", "stall_slot_backend", "op_spec" } do
    if not sysfs.alias(pmu, name) or (file.integer(pmu.path .. "/caps/slots") or 0) == 0 then
      return nil
    end
  end
  local slots = " / (#slots * cpu_cycles)"
  local used = ("(1 - (stall_slot - %s)%s)"):format(EXCESS, slots)
  return {
    frontend_bound = ("(stall_slot_frontend - %s)%s"):format(EXCESS, slots),
    backend_bound = "stall_slot_backend" .. slots,
    bad_speculation = "(1 - op_retired / op_spec) * " .. used, retiring = "op_retired / op_spec * " .. used,
  }
end

--- They are named as perf names them: with "tma_" on Intel, and without on Arm.
---@param context perfbpf.event.Context
---@return perfbpf.metrics.Definition[]
function topdown.definitions(context)
  local cores, list = sysfs.core_types(context), {}
  for _, pmu in ipairs(cores) do
    local formulas = from_categories(pmu) or from_bubbles(pmu)
    local prefix = formulas and "tma_" or ""
    formulas = formulas or from_stalls(pmu) or {}
    for _, category in ipairs(CATEGORIES) do
      local name, description, parent = table.unpack(category)
      list[#list + 1] = formulas[name] and {
        name = prefix .. name, formula = formulas[name], description = description, scale = 100, unit = "%",
        level = parent and 2 or 1, parent = parent and prefix .. parent, pmu = cores[2] and pmu.name,
      }
    end
  end
  return list
end

return topdown
