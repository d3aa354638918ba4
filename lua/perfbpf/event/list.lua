-- pb.list: the events of this machine.
local Context = require "perfbpf.event.context"
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local PROGRAM_KINDS = require "perfbpf.event.program_kinds"
local catalog = require "perfbpf.event.catalog"
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local format = require "perfbpf.util.format"
local glob = require "perfbpf.event.glob"
local json = require "perfbpf.util.json"
local notes = require "perfbpf.util.notes"
local payload_format = require "perfbpf.event.format"
local sysfs = require "perfbpf.event.sysfs"
local targets = require "perfbpf.system.target"
local tracefs = require "perfbpf.event.tracefs"

local list = {}

--- The rows of `pb.list`, which print as a table.
---@class perfbpf.EventList
---@field [integer] perfbpf.ListedEvent
---@field notes? string[] what could not be listed, and why
local EventList = {}

---@param rows any
---@return perfbpf.EventList
local function check_self(rows)
  if (getmetatable(rows) or {}).__index ~= EventList then
    check.wrong_type(rows, "list", "what pb.list gave (methods are called with ':')")
  end
  return rows
end

--- A JSON object with `rows` and `notes`.
---@return string
function EventList:json()
  return json.encode(json.object({
    rows = json.objects(check_self(self), "name kind description arguments entry_arguments"),
    notes = self.notes or {},
  }, "rows notes"))
end

--- The rows, as CSV.
---@return string
function EventList:csv()
  return csv.encode("name kind description", check_self(self))
end

local NEEDS_COUNTERS = { hardware = true, cache = true }
local SHORT_KINDS = { hw = "hardware", sw = "software", hwcache = "cache", metrics = "metric" }

-- The events that are listed only when a pattern asks for them, or never.
local FORMS = {
  { "rNNN", "raw", "A hardware event by its hexadecimal code" },
  { "PMU/TERM=VALUE,.../", "pmu", "An event by its PMU's terms" },
  { "mem:ADDRESS[/LENGTH][:rwx]", "breakpoint", "Accesses to an address" },
  { "uprobe:FILE:FUNCTION", "probe", "Calls of a function; uretprobe: for its returns" },
  { "kprobe:FUNCTION", "probe", "Calls of a kernel function; kretprobe: for its returns" },
  { "usdt:FILE:PROVIDER:NAME", "probe", "A program's own static probe" },
  { "fentry:FUNCTION", "probe", "For pb.probe: calls of a kernel function; fexit: for its returns" },
  { "rawtracepoint:NAME", "probe", "For pb.probe: a tracepoint's own arguments" },
}

--- A tracepoint's fields print with their types.
---@param row perfbpf.ListedEvent
---@return string
local function shown_description(row)
  if row.kind ~= "tracepoint" or not (row.arguments and row.arguments[1]) then
    return row.description
  end
  local shown = "Fields: " .. table.concat(row.arguments, ", ")
  if row.entry_arguments and row.entry_arguments[1] then
    return ("%s; for pb.probe, also the entry's: %s"):format(shown, table.concat(row.entry_arguments, ", "))
  end
  return shown
end

---@param rows perfbpf.EventList
---@param footer string[][]
---@return string
local function render(rows, footer)
  local lines = { { "NAME", "KIND", "DESCRIPTION" } }
  for _, row in ipairs(rows) do
    lines[#lines + 1] = { row.name, row.kind, shown_description(row) }
  end
  table.move(footer, 1, #footer, #lines + 1, lines)
  local text = lines[2] and format.table(lines) or "no event matches"
  return text .. notes.render(rows.notes)
end

local WHOLE_LIST = { __index = EventList, __tostring = function(rows) return render(rows, FORMS) end }
local SELECTION = { __index = EventList, __tostring = function(rows) return render(rows, {}) end }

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

--- A tracepoint's fields, without those that all have.
---@param name string
---@param context perfbpf.event.Context
---@return string[] names
---@return string[] declarations
local function own_fields(name, context)
  local text, names, declared = tracefs.read(context, name, "format") or "", {}, {}
  local payload, declarations = payload_format.parse(text, name), payload_format.declarations(text)
  for index, field in ipairs(payload and payload.fields or {}) do
    if not field.name:find("^common_") then
      names[#names + 1], declared[#declared + 1] = field.name, declarations[index]
    end
  end
  return names, declared
end

--- What `ctx` has of a system call's entry at its exit. The exit's own fields hide their namesakes.
---@param name string of a tracepoint
---@param hiding string[] the names of its fields
---@param context perfbpf.event.Context
---@return string[]? declarations nil if it is no such exit
local function entry_fields(name, hiding, context)
  local system, call = name:match("^([%l_]*syscalls):sys_exit(.*)$")
  if not system then
    return nil
  end
  local is_hidden, visible = {}, {}
  for _, field in ipairs(hiding) do
    is_hidden[field] = true
  end
  local names, declared = own_fields(system .. ":sys_enter" .. call, context)
  for index, field in ipairs(names) do
    if not is_hidden[field] then
      visible[#visible + 1] = declared[index]
    end
  end
  return visible
end

--- Gives false for the few entries of tracefs that perf cannot open.
---@param row perfbpf.ListedEvent
---@param context perfbpf.event.Context
---@return boolean
local function describe_tracepoint(row, context)
  if not tracefs.read(context, row.name, "id") then
    return false
  end
  local names, declared = own_fields(row.name, context)
  row.description = names[1] and "Fields: " .. table.concat(names, ", ") or "No fields"
  row.arguments, row.entry_arguments = declared, entry_fields(row.name, names, context)
  return true
end

---@param rows perfbpf.EventList
---@param kind string
---@param matches fun(name: string): boolean
---@param context perfbpf.event.Context
local function add_kind(rows, kind, matches, context)
  local is_absent = NEEDS_COUNTERS[kind] and not sysfs.core_types(context)[1]
  for _, row in ipairs(catalog.rows(kind, context)) do
    if matches(row.name) and (kind ~= "tracepoint" or describe_tracepoint(row, context)) then
      row.description = row.description .. (is_absent and " (no hardware PMU here)" or "")
      rows[#rows + 1] = row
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

---@param kind string
---@param rest string
---@param target any
---@return perfbpf.EventList?, string?, integer?
local function list_probes(kind, rest, target)
  local resolved, rows, message, code
  if target ~= nil then
    resolved, message, code = targets.resolve(target, "cpus")
  end
  if not message then
    rows, message, code = require("perfbpf.event.list_probes").rows(kind, rest, resolved)
  end
  if not rows then
    return nil, message, code
  end
  return setmetatable(rows, SELECTION)
end

--- Lists this machine's events, metrics or probes. A glob of probes, such as "uprobe:./app:parse*", lists the
--- matching probes with their arguments, and is refused if the file that it names cannot be read.
---@param pattern? string part of a name, a glob such as "sched:*", a kind such as "software", or a Lua
--- pattern with `^`, `$` or `%` in it
---@param target? perfbpf.Child|perfbpf.TargetOptions|"self" the target among whose programs and libraries a
--- probe's file is looked for
---@return perfbpf.EventList? rows
---@return string? message
---@return integer? errno
function list.list(pattern, target)
  local written = pattern == nil and "" or check.text(pattern, "pb.list: pattern")
  local probe_kind, rest = written:match("^%s*(%a+):(.*)$")
  probe_kind = probe_kind and probe_kind:lower()
  if PROBE_KINDS[probe_kind] or PROGRAM_KINDS[probe_kind] then
    return list_probes(probe_kind, rest, target)
  end
  local wanted = written:gsub("%s", "")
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
