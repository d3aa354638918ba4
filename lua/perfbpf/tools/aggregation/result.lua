-- The methods of an aggregation, and of its snapshots.
local Distribution = require "perfbpf.tools.aggregation.distribution"
local Kept = require "perfbpf.tools.aggregation.kept"
local check = require "perfbpf.util.check"
local export = require "perfbpf.tools.aggregation.export"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local printing = require "perfbpf.tools.aggregation.printing"
local session = require "perfbpf.tools.session"
local totals = require "perfbpf.tools.aggregation.totals"

--- One row of an `Aggregation`: a list of its keys, with their `value`.
---@class perfbpf.AggregationRow
---@field [integer] integer|boolean|string|string[] The keys. A stack is a list of names, the innermost first.
---@field value integer|perfbpf.Distribution The count, the sum or the histogram.

--- Counts, sums or histograms by key. It prints all its rows, the largest first. An aggregation from a call
--- that was given events also has the fields of `ProbingResult`.
---@class perfbpf.Aggregation: perfbpf.Handle
---@field kind "count"|"sum"|"hist"
---@field keys string[]? The names of the keys, from the option `keys`.
---@field notes string[] Why the aggregation is incomplete, as when it is full.
---@field package kept perfbpf.tools.Kept
local Aggregation = { __kernel = require "perfbpf.tools.aggregation.adding" }
local check_open = handle.define(Aggregation, "aggregation")

---@package
---@param kept perfbpf.tools.Kept
---@return perfbpf.Aggregation
function Aggregation.new(kept)
  local self = { kind = kept.settings.kind, keys = kept.settings.keys, kept = kept, notes = kept.notes }
  return setmetatable(self, Aggregation)
end

local TYPE_NAMES = { number = "integer", boolean = "boolean", string = "string", table = "stack" }

--- Checks keys that the script gave, against the types of the first use.
---@param kept perfbpf.tools.Kept
---@param method string
---@param keys { n: integer, [integer]: any } which become plain integers and lists
---@return perfbpf.tools.KeyTypes
local function check_keys(kept, method, keys)
  local names = {}
  for index = 1, keys.n do
    local key, what = keys[index], ("%s: key %d"):format(method, index)
    names[index] =
      TYPE_NAMES[type(key)] or check.wrong_type(key, what, "an integer, a boolean, a string or a stack")
    if type(key) == "number" then
      keys[index] = check.integer(key, what)
    elseif type(key) == "table" then
      keys[index] = setmetatable(check.texts(key, what, "a frame"), getmetatable(key))
    end
  end
  local use = { names = names, where = check.where() }
  local problem = kept:find_fault(kept.key_types or use, use)
  if problem and (kept.key_types or method == "add") then
    check.raise("%s: %s", method, problem)
  end
  return use
end

--- Adds 1 to the count under some keys or, in a sum or a histogram, adds an integer. It works in kernel-side
--- functions and in the script.
---@param ... integer|boolean|string|string[] The keys and then, for a sum or a histogram, the integer.
---@return boolean added false in the kernel if the aggregation was full
function Aggregation:add(...)
  local kept, keys, value = check_open(self).kept, table.pack(...), 1
  if self.kind ~= "count" then
    value = check.integer(keys[keys.n], ("add: the last value given to pb.%s"):format(self.kind))
    keys[keys.n], keys.n = nil, keys.n - 1
  end
  local use = check_keys(kept, "add", keys)
  kept.key_types = kept.key_types or use
  totals.add(kept.settled, keys, self.kind == "hist" and totals.tally_of(value, kept.settings.steps) or value)
  return true
end

---@param settings perfbpf.tools.Settings
---@param value integer|perfbpf.tools.Tally
---@return integer|perfbpf.Distribution
local function present(settings, value)
  if type(value) == "table" then
    return Distribution.new(value, settings.steps, settings.unit)
  end
  return value --[[@as integer]]
end

--- The value under some keys; `nil` if nothing was added under them. A count or a sum with no keys starts at
--- 0.
---@param ... integer|boolean|string|string[] The keys.
---@return integer|perfbpf.Distribution|nil
function Aggregation:get(...)
  local kept, keys = check_open(self).kept, table.pack(...)
  check_keys(kept, "get", keys)
  local entry = kept:read()[totals.identity(keys)]
  if not entry then
    return keys.n == 0 and self.kind ~= "hist" and 0 or nil
  end
  return present(kept.settings, entry.value)
end

---@param a any
---@param b any of the same type
---@return boolean
local function precedes(a, b)
  if type(a) == "table" then
    return table.concat(a, "\0") < table.concat(b, "\0")
  end
  return type(a) == "boolean" and b and not a or type(a) ~= "boolean" and a < b
end

---@param row perfbpf.AggregationRow
---@return integer
local function size_of(row)
  local value = row.value
  return type(value) == "table" and value.count or value --[[@as integer]]
end

---@param a perfbpf.AggregationRow
---@param b perfbpf.AggregationRow
---@return boolean
local function comes_first(a, b)
  if size_of(a) ~= size_of(b) then
    return size_of(a) > size_of(b)
  end
  for index, key in ipairs(a) do
    if precedes(key, b[index]) or precedes(b[index], key) then
      return precedes(key, b[index])
    end
  end
  return false
end

--- Every key with its value, the largest value first. Histograms are ordered by how many values they hold.
---@return perfbpf.AggregationRow[]
function Aggregation:rows()
  local kept, rows = check_open(self).kept, {}
  for _, entry in pairs(kept:read()) do
    local row = { value = present(kept.settings, entry.value) }
    for index, key in ipairs(entry) do
      row[index] = type(key) == "table" and setmetatable({ table.unpack(key) }, getmetatable(key)) or key
    end
    rows[#rows + 1] = pretty(row)
  end
  table.sort(rows, comes_first)
  return (pretty(rows))
end

--- The first `n` rows as text, with the notes.
---@param n? integer 20 unless given.
---@return string
function Aggregation:top(n)
  n = check.integer(n or 20, "top: n", 1)
  local rows = Aggregation.rows(self)
  local lines = { printing.rows(table.move(rows, 1, math.min(n, #rows), 1, {}), self.kept.settings) }
  if #rows > n then
    lines[2] = ("(and %s more)"):format(format.number(#rows - n))
  end
  lines[#lines + 1] = session.failure_of(self --[[@as perfbpf.RunResult]])
  return table.concat(lines, "\n") .. notes.render(self.notes)
end

function Aggregation.__pairs()
  check.raise("an aggregation is no table; walk ipairs(aggregation:rows())")
end

---@return string
function Aggregation:__tostring()
  return self.closed and "aggregation (closed)" or Aggregation.top(self, math.maxinteger)
end

--- Empties the aggregation, and returns what it held as a snapshot, which has the same methods. No event is
--- lost or counted twice. If BPF programs are filling it, this waits some 10 ms for their current runs to
--- end.
---@return perfbpf.Aggregation
function Aggregation:drain()
  local kept = check_open(self).kept
  local taken = Kept.new(kept.settings, 2)
  taken.settled, taken.key_types = kept:take(), kept.key_types
  for index = #kept.notes, 1, -1 do
    taken.notes[index] = table.remove(kept.notes)
  end
  return Aggregation.new(taken)
end

--- Writes the rows as `profile:save` writes stacks: a flame graph, pprof or folded text, by the path's
--- extension. Keys that are not stacks become the outermost frames. A histogram's weight is the sum of its
--- values.
---@param path string
---@param options? table See `SaveOptions`.
---@return true? saved
---@return string? message
---@return integer? errno
function Aggregation:save(path, options)
  local rows = Aggregation.rows(self)
  for _, row in ipairs(rows) do
    row.value = type(row.value) == "table" and row.value.sum or row.value
  end
  local unit = self.kept.settings.unit or self.kind == "count" and "hits" or "units"
  return require("perfbpf.tools.aggregation.saving").save(rows, path, options,
    { title = "pb." .. self.kind, unit = unit == "ns" and "nanoseconds" or unit, notes = self.notes })
end

--- The fields as JSON, with `rows`, each of which has `keys` and `value`.
---@return string
function Aggregation:json()
  return export.json(self, Aggregation.rows(self), self.kept.settings.unit)
end

--- The rows, as CSV. A stack is written as its names, the innermost first, with ";" between them. A histogram
--- is written as its count, sum, min, max, mean, and 50th, 90th and 99th percentiles.
---@return string
function Aggregation:csv()
  local rows, key_types = Aggregation.rows(self), self.kept.key_types
  return export.csv(self, rows, #(key_types and key_types.names or self.keys or {}))
end

---@package
function Aggregation:release()
  self.kept:close()
end

handle.enclose(Aggregation, "rows", "top", "drain", "save", "json", "csv", "__tostring")

return Aggregation
