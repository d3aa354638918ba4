-- An aggregation's keys and values in the script. Keys that differ in the kernel may be one here, as two
-- addresses in one function are.
local buckets = require "perfbpf.tools.aggregation.buckets"

local totals = {}

--- Each entry is a list of keys, with a `value`: an integer, or a histogram's tally.
---@alias perfbpf.tools.Totals table<string, { [integer]: any, value: any }>

--- The same text for keys that are the same to the script.
---@param keys any[]
---@return string
function totals.identity(keys)
  local parts = {}
  for index, key in ipairs(keys) do
    if type(key) == "table" then
      parts[index] = "{" .. totals.identity(key) .. "}"
    else
      parts[index] = type(key) == "string" and #key .. ":" .. key or tostring(key)
    end
  end
  return table.concat(parts, " ")
end

---@param into perfbpf.tools.Tally?
---@param tally perfbpf.tools.Tally
---@return perfbpf.tools.Tally
local function add_tally(into, tally)
  into = into or { sum = 0, min = tally.min, max = tally.max, counts = {} }
  into.sum = into.sum + tally.sum
  into.min, into.max = math.min(into.min, tally.min), math.max(into.max, tally.max)
  for place, count in pairs(tally.counts) do
    into.counts[place] = (into.counts[place] or 0) + count
  end
  return into
end

---@param all perfbpf.tools.Totals
---@param keys any[]
---@param value integer|perfbpf.tools.Tally
function totals.add(all, keys, value)
  local identity = totals.identity(keys)
  local entry = all[identity] or { table.unpack(keys) }
  if type(value) == "table" then
    entry.value = add_tally(entry.value, value)
  else
    entry.value = (entry.value or 0) + value
  end
  all[identity] = entry
end

---@param all perfbpf.tools.Totals
---@return perfbpf.tools.Totals
function totals.copy(all)
  local copy = {}
  for _, entry in pairs(all) do
    totals.add(copy, entry, entry.value)
  end
  return copy
end

--- The tally of a single value.
---@param value integer
---@param steps perfbpf.tools.Steps?
---@return perfbpf.tools.Tally
function totals.tally_of(value, steps)
  local place = buckets.place(buckets.locate(value, steps))
  return { sum = value, min = value, max = value, counts = { [place] = 1 } }
end

return totals
