-- What a map means: a plain table, with the methods that kernel-side Lua has.
local PlainMap = {}
PlainMap.__index = PlainMap

local function zero_of(described)
  if described.kind == "string" or described.kind == "int" then
    return described.kind == "int" and 0 or ""
  end
  local zero = {}
  for _, field in ipairs(described.fields or {}) do
    zero[field.name] = zero_of(field.type)
  end
  for index = 1, described.count or 0 do
    zero[index] = zero_of(described.element)
  end
  return zero
end

--- `value` with its amounts added, in place if it is a table.
local function plus(value, amount)
  if type(value) ~= "table" then
    return value + amount
  end
  for key, part in pairs(amount) do
    value[key] = plus(value[key], part)
  end
  return value
end

--- A copy of `value` as a type holds it: with zeros for what it leaves out, and its strings cut.
local function as_type(described, value)
  if value == nil then
    return zero_of(described)
  elseif described.kind == "string" then
    return #value > described.size and value:sub(1, described.size - 1) or value
  elseif described.kind == "int" then
    return value
  end
  local result = {}
  for _, field in ipairs(described.fields or {}) do
    result[field.name] = as_type(field.type, value[field.name])
  end
  for index = 1, described.count or 0 do
    result[index] = as_type(described.element, value[index])
  end
  return result
end

--- Stands in for a real map, starting with the same entries.
function PlainMap.like(map)
  local entries = {}
  for key, value in pairs(map) do
    entries[key] = value
  end
  return setmetatable({ entries = entries, key_type = map.key_type, value_type = map.value_type }, PlainMap)
end

function PlainMap:get(key)
  return self.entries[as_type(self.key_type, key)]
end

function PlainMap:set(key, value, flag)
  local present = self:get(key)
  if flag == "noexist" and present or flag == "exist" and not present then
    return false
  elseif value ~= present then
    self.entries[as_type(self.key_type, key)] = as_type(self.value_type, value)
  end
  return true
end

function PlainMap:delete(key)
  local present = self:get(key)
  self.entries[as_type(self.key_type, key)] = nil
  return present ~= nil
end

function PlainMap:ensure(key)
  self:set(key, zero_of(self.value_type), "noexist")
  return self:get(key)
end

function PlainMap:add(key, amount)
  return self:set(key, plus(self:ensure(key), amount))
end

return PlainMap
