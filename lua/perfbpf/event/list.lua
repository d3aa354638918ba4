-- pb.list: the events of this machine.
local Context = require "perfbpf.event.context"
local catalog = require "perfbpf.event.catalog"
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local glob = require "perfbpf.event.glob"
local notes = require "perfbpf.util.notes"
local payload_format = require "perfbpf.event.format"
local sysfs = require "perfbpf.event.sysfs"
local tracefs = require "perfbpf.event.tracefs"

local list = {}

--- The rows of `pb.list`, which print as a table.
---@class perfbpf.EventList
---@field [integer] perfbpf.ListedEvent
---@field notes? string[] what could not be listed, and why

local NEEDS_COUNTERS = { hardware = true, cache = true }
local SHORT_KINDS = { hw = "hardware", sw = "software", hwcache = "cache" }

-- The events that have no list of names.
local FORMS = {
  { "rNNN", "raw", "A hardware event by its hexadecimal code" },
  { "PMU/TERM=VALUE,.../", "pmu", "An event by its PMU's terms" },
  { "mem:ADDRESS[/LENGTH][:rwx]", "breakpoint", "Accesses to an address" },
  { "uprobe:FILE:FUNCTION", "probe", "Calls of a function; uretprobe: for its returns" },
  { "kprobe:FUNCTION", "probe", "Calls of a kernel function; kretprobe: for its returns" },
  { "usdt:FILE:PROVIDER:NAME", "probe", "A program's own static probe" },
}

---@param rows perfbpf.EventList
---@param footer string[][]
---@return string
local function render(rows, footer)
  local lines = { { "NAME", "KIND", "DESCRIPTION" } }
  for _, row in ipairs(rows) do
    lines[#lines + 1] = { row.name, row.kind, row.description }
  end
  table.move(footer, 1, #footer, #lines + 1, lines)
  local text = lines[2] and format.table(lines) or "no event matches"
  return text .. notes.render(rows.notes)
end

local WHOLE_LIST = { __tostring = function(rows) return render(rows, FORMS) end }
local SELECTION = { __tostring = function(rows) return render(rows, {}) end }

---@param pattern string
---@return fun(name: string): boolean
local function matcher(pattern)
  if not (pattern:find("^%^") or pattern:find("%$$") or pattern:find("%", 1, true)) then
    local is_whole = glob.is_pattern(pattern) and pattern:find(":")
    return glob.compile(is_whole and pattern or "*" .. pattern .. "*")
  end
  return function(name)
    local is_valid, found = pcall(string.find, name, pattern)
    if not is_valid then
      check.raise("pb.list: %s", found)
    end
    return found ~= nil
  end
end

--- Nil for the few entries of tracefs that perf cannot open.
---@param name string
---@param context perfbpf.event.Context
---@return string?
local function tracepoint_fields(name, context)
  if not tracefs.read(context, name, "id") then
    return nil
  end
  local names = {}
  local payload = payload_format.parse(tracefs.read(context, name, "format") or "", name)
  if payload then
    for _, field in ipairs(payload.fields) do
      if not field.name:find("^common_") then
        names[#names + 1] = field.name
      end
    end
  end
  return names[1] and "Fields: " .. table.concat(names, ", ") or "No fields"
end

---@param rows perfbpf.EventList
---@param kind string
---@param matches fun(name: string): boolean
---@param context perfbpf.event.Context
local function add_kind(rows, kind, matches, context)
  local is_absent = NEEDS_COUNTERS[kind] and not sysfs.core_types(context)[1]
  for _, row in ipairs(catalog.rows(kind, context)) do
    if matches(row.name) then
      local text = kind ~= "tracepoint" and row.description or tracepoint_fields(row.name, context)
      row.description = (text or "") .. (is_absent and " (no hardware PMU here)" or "")
      if text then
        rows[#rows + 1] = row
      end
    end
  end
end

--- Tracepoints go unmentioned when the pattern is another kind's name.
---@param rows perfbpf.EventList
---@param wanted string
---@param context perfbpf.event.Context
local function note_missing_tracepoints(rows, wanted, context)
  for _, kind in ipairs(catalog.KINDS) do
    if kind == wanted and kind ~= "tracepoint" then
      return
    end
  end
  local obstacle = tracefs.obstacle(context)
  if obstacle then
    rows.notes = {}
    notes.add(rows.notes, "tracepoints are not listed: " .. obstacle)
  end
end

--- Lists this machine's events as `{ name, kind, description }` rows. The pattern is part of a
--- name, a glob such as "sched:*", a kind such as "software", or a Lua pattern with `^`, `$`
--- or `%` in it.
---@param pattern? string
---@return perfbpf.EventList
function list.list(pattern)
  local wanted = pattern == nil and "" or check.text(pattern, "pb.list: pattern"):gsub("%s", "")
  local context <close> = Context.new()
  local rows, matches, everything = {}, matcher(wanted), matcher("")
  local wanted_kind = SHORT_KINDS[wanted] or wanted
  for _, kind in ipairs(catalog.KINDS) do
    if kind == wanted_kind then
      add_kind(rows, kind, everything, context)
    elseif not SHORT_KINDS[wanted] then
      add_kind(rows, kind, matches, context)
    end
  end
  note_missing_tracepoints(rows, wanted_kind, context)
  return setmetatable(rows, wanted == "" and WHOLE_LIST or SELECTION)
end

return list
