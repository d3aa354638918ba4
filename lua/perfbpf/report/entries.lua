-- The entries of a BPF map or of a plain table, in one shape for every report.
local check = require "perfbpf.util.check"

local entries = {}

---@param value any
---@return any
local function class_name(value)
  local meta = getmetatable(value)
  return type(meta) == "table" and rawget(meta, "__name")
end

---@param value any
---@return boolean
function entries.is_map(value)
  return class_name(value) == "perfbpf.map"
end

---@param value any
---@return boolean
function entries.is_aggregation(value)
  return class_name(value) == "perfbpf.aggregation"
end

--- Iterates over keys and values. A per-CPU map gives its sums.
---@param values any
---@param what string
---@return function, any, any, any
function entries.of(values, what)
  if entries.is_map(values) then
    if values.type:find("percpu", 1, true) then
      return values:sums()
    end
  elseif type(values) ~= "table" or getmetatable(values) and values.close then
    check.wrong_type(values, what, "a map or a table")
  end
  return pairs(values)
end

local DEEPEST = 8

---@param value any
---@param name string?
---@param flat table<string, any>
---@param depth integer
local function flatten(value, name, flat, depth)
  if type(value) ~= "table" then
    flat[assert(name)] = value
    return
  elseif depth > DEEPEST then
    check.raise("a key or value is nested more than %d deep", DEEPEST)
  end
  for field, inner in pairs(value) do
    flatten(inner, (name and name .. "_" or "") .. tostring(field), flat, depth + 1)
  end
end

--- A struct as one level of fields: `{ a = { b = 1 } }` gives `{ a_b = 1 }`.
---@param struct table
---@return table<string, any>
function entries.fields(struct)
  local flat = {}
  flatten(struct, nil, flat, 1)
  return flat
end

return entries
