-- The shapes in which a set gives its counts.
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local format = require "perfbpf.util.format"
local json = require "perfbpf.util.json"
local linux = require "perfbpf.system.linux"
local pretty = require "perfbpf.util.pretty"
local traits = require "perfbpf.event.traits"

local counts = {}

local NANOSECOND_IN_MSEC = 1e-6

--- Counts, keyed by the events' names. An event that never ran has no entry. The table prints in the events'
--- order.
---@class perfbpf.Counts
---@field [string] number?
local Counts = { __name = "perfbpf.counts" }

--- A `Detail` for every event, by position and also by name. The table prints as `perf stat` does.
---@class perfbpf.Details
---@field [integer|string] perfbpf.Detail
local Details = { __name = "perfbpf.details" }

counts.DETAIL_FIELDS = "name count unit scale raw time_enabled time_running multiplexed"
local PART_FIELDS = "cpu tid pmu count raw time_enabled time_running"

--- Each table has a metatable of its own, which holds what the table itself must not show.
---@param value any
---@param class table
---@return table
local function hidden(value, class)
  local meta = getmetatable(value)
  if type(meta) ~= "table" or meta.class ~= class then
    check.wrong_type(value, "self", ("a %s (methods are called with ':')"):format(class.__name))
  end
  return meta
end

---@param self perfbpf.Counts
---@return { name: string, value: number? }[]
local function rows_of(self)
  local rows = {}
  for index, name in ipairs(hidden(self, Counts).names) do
    rows[index] = { name = name, value = rawget(self, name) }
  end
  return rows
end

---@param self perfbpf.Counts
---@return perfbpf.util.Json
function counts.in_json(self)
  return json.object(self, hidden(self, Counts).names)
end

--- The counts by name, as a JSON object.
---@return string
function Counts:json()
  return json.encode(counts.in_json(self))
end

--- A row with each name and its value, as CSV.
---@return string
function Counts:csv()
  return csv.encode("name value", rows_of(self))
end

---@param self perfbpf.Counts
---@return string
local function render_counts(self)
  local lines = {}
  for index, row in ipairs(rows_of(self)) do
    lines[index] = { row.value or "<not counted>", row.name }
  end
  return format.table(lines, "rl")
end

local COUNTS_METHODS = { json = Counts.json, csv = Counts.csv }

---@param values table<string, number>
---@param names string[] in order
---@return perfbpf.Counts
function counts.named(values, names)
  return setmetatable(values,
    { class = Counts, names = names, __index = COUNTS_METHODS, __tostring = render_counts })
end

---@param details perfbpf.Details
---@param names? string[] if there are more than the details have
---@return perfbpf.Counts
function counts.of(details, names)
  local values, own_names = {}, {}
  for index, detail in ipairs(details) do
    own_names[index], values[detail.name] = detail.name, detail.count
  end
  return counts.named(values, names or own_names)
end

--- An event's count stands if a metric has the same name.
---@param details perfbpf.Details
---@param metrics perfbpf.MetricValues
---@return perfbpf.Counts
function counts.with_metrics(details, metrics)
  local values = counts.of(details)
  local meta = hidden(values, Counts)
  local names = meta.names
  meta.counts_alone = counts.of(details)
  for _, name in ipairs(require("perfbpf.perf.metrics.values").names(metrics)) do
    if type(details[name]) ~= "table" then
      names[#names + 1], values[name] = name, metrics[name]
    end
  end
  return values
end

--- Anything but a set's reading passes through.
---@param reading table
---@return table
function counts.without_metrics(reading)
  local meta = getmetatable(reading)
  return type(meta) == "table" and rawget(meta, "counts_alone") or reading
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

---@param details perfbpf.Detail[]
---@return perfbpf.util.Json
function counts.details_in_json(details)
  return json.objects(details, counts.DETAIL_FIELDS .. " parts", function(detail)
    return { parts = json.objects(detail.parts, PART_FIELDS) }
  end)
end

--- A JSON list with an object for each event.
---@return string
function Details:json()
  hidden(self, Details)
  return json.encode(counts.details_in_json(self))
end

--- A row for each event, as CSV.
---@return string
function Details:csv()
  hidden(self, Details)
  return csv.encode(counts.DETAIL_FIELDS, self)
end

---@param self perfbpf.Details
---@return string
local function render_details(self)
  return require("perfbpf.perf.count_table").render(self, hidden(self, Details).descriptors)
end

---@param details perfbpf.Detail[]
---@param descriptors perfbpf.perf.Descriptor[]
---@return perfbpf.Details
function counts.listing(details, descriptors)
  local named = { json = Details.json, csv = Details.csv } ---@type table<string, any>
  for _, detail in ipairs(details) do
    named[detail.name] = detail
  end
  return setmetatable(details,
    { class = Details, descriptors = descriptors, __index = named, __tostring = render_details })
end

return counts
