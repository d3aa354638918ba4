-- A script that takes a map for a table gets an error, where it would get nil or make a Lua field.
local check = require "perfbpf.util.check"
local suggest = require "perfbpf.util.suggest"

local map_indexing = {}

---@param key any
---@return string
local function as_written(key)
  return type(key) == "table" and "key" or check.describe(key)
end

--- Call it once the class has all its methods.
---@param class table
---@param optional table<string, true> the fields that a map may lack, or gain later
function map_indexing.forbid(class, optional)
  function class.__newindex(map, key, value)
    if not optional[key] then
      check.raise("a map is no table; to store an entry, write map:set(%s, value)", as_written(key))
    end
    rawset(map, key, value)
  end

  function class.__len()
    check.raise("a map is no table; to count its entries, write map:count()")
  end

  -- On the class, this costs nothing when a method is found.
  setmetatable(class, { __index = function(_, key)
    if not optional[key] then
      local near = type(key) == "string" and suggest.nearest(key, suggest.keys(class), 1)[1]
      check.raise("a map is no table, and has no field or method %s; to read an entry, write map:get(%s)%s",
        check.describe(key), as_written(key), near and (", or did you mean '%s'?"):format(near) or "")
    end
  end })
end

return map_indexing
