-- What to say about a name that nothing knows: the nearest names, and what this machine lacks.
local PROGRAM_KINDS = require "perfbpf.event.program_kinds"
local catalog = require "perfbpf.event.catalog"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local definitions = require "perfbpf.event.metrics.definitions"
local generic = require "perfbpf.event.generic"
local libpfm = require "perfbpf.event.libpfm"
local modifiers = require "perfbpf.event.modifiers"
local specs = require "perfbpf.event.spec"
local suggest = require "perfbpf.util.suggest"
local sysfs = require "perfbpf.event.sysfs"
local vendor = require "perfbpf.event.vendor"

local unknown = {}

-- A search takes tens of milliseconds, which a long list of wrong names must not multiply.
local MOST_SEARCHES = 8
local LONGEST_SEARCHED = 256

local NO_COUNTERS = sysfs.NO_COUNTERS

-- How other tools write an event, and what that is here.
local HABITS = {
  { "^0[xX](%x+)$", "r%1" },
  { "^tracepoint:(.+:.+)$", "%1" }, { "^t:(.+:.+)$", "%1" },
  { "^hardware:([%a-]+):?%d*$", "%1" }, { "^software:([%a-]+):?%d*$", "%1" },
  { "^offcpu%-?time$", "off-cpu" }, { "^wall[_-]?clock$", "wall" }, { "^wall[_-]?time$", "wall" },
}

--- The ways to write a row: "msr/tsc/" is also "tsc", and a tracepoint is often typed without its
--- system.
---@param row perfbpf.ListedEvent
---@return string ...
local function spellings(row)
  local short = row.name:match("/(.*)/") or row.name:match("::(.*)") or row.name:match(":(.*)")
  return row.name, short and short:gsub(":", ".") or nil
end

---@param name string
---@param kinds string[]
---@param context perfbpf.event.Context
---@return string[]
local function nearest(name, kinds, context)
  local candidates, meanings = {}, {}
  for _, kind in ipairs(kinds) do
    for _, row in ipairs(catalog.rows(kind, context)) do
      for _, spelling in ipairs { spellings(row) } do
        local folded = specs.fold(spelling)
        candidates[#candidates + 1] = folded
        meanings[folded] = meanings[folded] or row.name
      end
    end
  end
  -- Text pasted from a page or a manual often has a dash or a space that is not ASCII.
  local wanted = specs.fold(name):gsub("[\128-\255]+", "-")
  if meanings[wanted] then
    return { meanings[wanted] }
  end
  local names, seen = {}, {}
  for _, near in ipairs(suggest.nearest(wanted, candidates)) do
    local meaning = meanings[near]
    if not seen[meaning] then
      seen[meaning] = true
      names[#names + 1] = meaning
    end
  end
  return names
end

---@param name string
---@param context perfbpf.event.Context
---@return string?
local function near_names(name, context)
  local kinds = { "hardware", "software", "tool", "profile", "cache", "pmu", "vendor" }
  if context.options.metrics then
    table.move({ "metric", "metricgroup" }, 1, 2, #kinds + 1, kinds)
  end
  local names = name:find("[:._]") and {} or nearest(name, kinds, context)
  kinds[#kinds + 1] = "tracepoint"
  return suggest.phrase(names[1] and names or nearest(name, kinds, context))
end

--- What precedes "/terms/" may be meant as a PMU or as an event.
---@param name string
---@param near_events string?
---@param context perfbpf.event.Context
---@return string
local function missing_pmu(name, near_events, context)
  if specs.fold(name):find("^cpu%-?%a?%a?%a?%a?$") and not sysfs.core_types(context)[1] then
    return NO_COUNTERS
  end
  local names = {}
  for index, pmu in ipairs(sysfs.all(context)) do
    names[index] = pmu.name
  end
  local resembles_pmu = #suggest.nearest(name, names) > 0
  if near_events and not resembles_pmu then
    return near_events
  end
  return ("this machine has no PMU %s%s"):format(check.describe(name), suggest.hint(name, names))
end

---@param name string such as "skl::INST_RETIRED"
---@return string?
local function missing_libpfm_pmu(name)
  local wanted, present = name:match("^(.-)::"), libpfm.pmus()
  for _, pmu in ipairs(present) do
    if pmu == wanted:lower() then
      return nil
    end
  end
  local found = present[1] and ", only " .. table.concat(present, ", ") or ""
  return ("libpfm4 finds no PMU %s on this machine%s"):format(check.describe(wanted), found)
end

--- Why a vendor's name might be unknown here although it is right.
---@param name string
---@param context perfbpf.event.Context
---@return string?
local function missing_tables(name, context)
  local has_libpfm, why_not = core.has_libpfm()
  local reasons = {}
  if name:find("::", 1, true) then
    return why_not or missing_libpfm_pmu(name)
  elseif not sysfs.core_types(context)[1] then
    reasons[1] = NO_COUNTERS
  else
    reasons[1] = vendor.listing(context).problem
  end
  if not has_libpfm then
    reasons[#reasons + 1] = why_not
  end
  return reasons[1] and "vendors' names may be missing because " .. table.concat(reasons, ", and ")
end

---@param name string
---@param context perfbpf.event.Context
---@return string?
local function as_metric(name, context)
  local definition = definitions.find(name, context)[1]
  return definition and not context.options.metrics
    and ("it names metrics, which are for pb.stat, pb.open, pb.funcstat and pb.compare; %s = %s")
      :format(definition.name, definition.formula) or nil
end

---@param name string
---@return string?
local function as_habit(name)
  for _, habit in ipairs(HABITS) do
    local meant, count = name:gsub(habit[1], habit[2])
    if count > 0 then
      return suggest.phrase { meant }
    end
  end
  local first = name:match("^([^%s;]+)[%s;]+%a")
  if first and generic.encode(first) then
    return "events are separated by commas"
  end
  return nil
end

---@param head string
---@return string
local function without_modifiers(head)
  local name, last = head:match("^(.*[^:]):([^:]*)$")
  if name and modifiers.resemble(last) then
    return name
  end
  return head
end

---@param name string
---@param near string?
---@return boolean
local function may_be_vendor_name(name, near)
  if name:find("^[%l%d_-]+:[%l*?]") then -- a tracepoint
    return false
  end
  return name:find(near and "%w%.%w" or "%w[._]%w") ~= nil or name:find("::", 1, true) ~= nil
end

---@param member perfbpf.event.Member
---@param doubt string?
---@param context perfbpf.event.Context
---@return string[]
local function advice(member, doubt, context)
  local name, parts = without_modifiers(member.head):gsub("^metric:", ""), { doubt }
  local near = as_habit(name) or as_metric(name, context) or near_names(name, context)
  if member.terms then
    return { missing_pmu(name, near, context) }
  end
  parts[#parts + 1] = near
  if not doubt and may_be_vendor_name(name, near) then
    parts[#parts + 1] = missing_tables(name, context)
  elseif context.options.metrics and name:find("^%u[%w_]*$") and sysfs.core_types(context)[1] then
    local problem = vendor.listing(context).problem
    parts[#parts + 1] = problem and "vendors' metrics are missing because " .. problem
  end
  parts[1] = parts[1] or "pb.list() shows this machine's events"
  return parts
end

---@param member perfbpf.event.Member
---@param doubt string? what a lookup that knows part of the name had against it
---@param context perfbpf.event.Context
---@return string message
function unknown.explain(member, doubt, context)
  local folded = specs.fold(without_modifiers(member.head))
  if generic.PROFILES[folded] then
    return ('%s is a kind of profile, and no event: give it alone, as in pb.profile("%s", target). To count, '
      .. "use duration_time, task-clock and context-switches"):format(check.describe(member.text), folded)
  elseif PROGRAM_KINDS[member.head:match("^(%l+):")] then
    return ("%s is no perf event, and only a BPF program can run on it: use pb.count or pb.probe")
      :format(check.describe(member.text))
  end
  context.hints = context.hints + 1
  local is_searched = not context.options.quiet and context.hints <= MOST_SEARCHES
    and #member.head <= LONGEST_SEARCHED
  local parts = is_searched and advice(member, doubt, context) or { doubt }
  table.insert(parts, 1, "unknown event " .. check.describe(member.text))
  return table.concat(parts, "; ")
end

return unknown
