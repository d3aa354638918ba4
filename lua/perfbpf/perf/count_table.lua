-- Counts, printed as perf stat prints them.
local abi = require "perfbpf.event.abi"
local format = require "perfbpf.util.format"
local traits = require "perfbpf.event.traits"

local count_table = {}

local HARDWARE, TYPE = abi.HARDWARE, abi.TYPE
local HARDWARE_ROLES = {
  [HARDWARE.cpu_cycles] = "cycles", [HARDWARE.instructions] = "instructions",
  [HARDWARE.cache_references] = "cache references", [HARDWARE.cache_misses] = "cache misses",
  [HARDWARE.branch_instructions] = "branches", [HARDWARE.branch_misses] = "branch misses",
  [HARDWARE.stalled_cycles_frontend] = "frontend stalls",
  [HARDWARE.stalled_cycles_backend] = "backend stalls",
}

---@class perfbpf.perf.Ratio
---@field base string the role of the event to divide by
---@field label string
---@field is_percent boolean?

---@type table<string, perfbpf.perf.Ratio>
local RATIOS = {
  cycles = { base = "clock", label = "GHz" },
  instructions = { base = "cycles", label = "insn per cycle" },
  ["cache misses"] = { base = "cache references", label = "of all cache refs", is_percent = true },
  ["branch misses"] = { base = "branches", label = "of all branches", is_percent = true },
  ["frontend stalls"] = { base = "cycles", label = "frontend cycles idle", is_percent = true },
  ["backend stalls"] = { base = "cycles", label = "backend cycles idle", is_percent = true },
}

--- What an event means, and a key that is the same for events that may be divided by each other.
---@param attr perfbpf.Attr?
---@return string? role
---@return string scope
local function classify(attr)
  if not attr then
    return nil, ""
  elseif traits.is_clock(attr) then
    return "clock", "" -- the clocks ignore exclude_* when they count
  end
  local config, role = attr.config & abi.EVENT_MASK, nil
  if attr.type == TYPE.hw_cache then
    role = "cache " .. config
  elseif attr.type == TYPE.hardware then
    role = HARDWARE_ROLES[config]
  end
  return role, ("%s %s %s"):format(attr.exclude_user, attr.exclude_kernel, attr.config >> abi.PMU_SHIFT)
end

---@param role string?
---@param attr perfbpf.Attr?
---@return perfbpf.perf.Ratio?
local function ratio_of(role, attr)
  if attr and attr.type == TYPE.hw_cache and attr.config & abi.CACHE_RESULT.miss ~= 0 then
    local accesses = attr.config & abi.EVENT_MASK & ~abi.CACHE_RESULT.miss
    return { base = "cache " .. accesses, label = "of all accesses", is_percent = true }
  end
  return RATIOS[role]
end

--- The figure after the "#", and what it is.
---@param detail perfbpf.Detail
---@param attr perfbpf.Attr?
---@param known table<string, integer> counts by role and scope
---@param elapsed number?
---@return string? figure
---@return string? label
local function remark(detail, attr, known, elapsed)
  local count = assert(detail.count)
  local role, scope = classify(attr)
  if role == "clock" then
    if elapsed and elapsed > 0 then
      return format.number(count / 1e9 / elapsed, 3), "CPUs utilized"
    end
    return nil
  end
  local ratio = ratio_of(role, attr)
  local base = ratio and (known[ratio.base .. scope] or known[ratio.base])
  if ratio and base then
    if ratio.is_percent then
      return format.percent(count, base), ratio.label
    end
    return format.number(count / base, role == "cycles" and 3 or 2), ratio.label
  elseif known.clock and not detail.unit then
    return format.rate(count * 1e9 / known.clock):match("(%S+) (.*)")
  end
end

---@param detail perfbpf.Detail
---@return string
local function amount(detail)
  if not detail.count then
    return detail.raw and "<not counted>" or "<not supported>"
  end
  return format.number(detail.scale == 1 and detail.count or detail.count * detail.scale)
end

--- One line for each event: its count, unit and name, a ratio, and its share of the time if it was
--- multiplexed. A detail that has only a name is an event that did not open.
---@param details perfbpf.Detail[]
---@param descriptors perfbpf.perf.Descriptor[]
---@param elapsed? number seconds
---@return string
function count_table.render(details, descriptors, elapsed)
  local attrs, known, rows = {}, {}, {}
  for _, descriptor in ipairs(descriptors) do
    attrs[descriptor.spec.name] = attrs[descriptor.spec.name] or descriptor.attr
  end
  for _, detail in ipairs(details) do
    local role, scope = classify(attrs[detail.name])
    if role and (detail.count or 0) > 0 then
      known[role .. scope] = known[role .. scope] or detail.count
    end
  end
  for index, detail in ipairs(details) do
    local figure, label
    if detail.count then
      figure, label = remark(detail, attrs[detail.name], known, elapsed)
    end
    local mark, share = "", ""
    if figure then
      mark, figure = "#", ("%8s"):format(figure)
    end
    if detail.multiplexed then
      share = " (" .. format.percent(detail.time_running, detail.time_enabled) .. ")"
    end
    rows[index] = {
      ("%18s"):format(amount(detail)), ("%-4s"):format(detail.unit or ""),
      detail.name .. (" "):rep(24 - #detail.name), mark, figure or "", label or "", share,
    }
  end
  return format.table(rows, "rlllrll", " ")
end

return count_table
