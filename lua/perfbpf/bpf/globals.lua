-- An object's global variables, as a table that reads and writes the kernel's copy.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local suggest = require "perfbpf.util.suggest"

local globals = {}

---@class perfbpf.bpf.Variable
---@field section integer its map's position in the object
---@field offset integer
---@field type perfbpf.Type
---@field layout perfbpf.core.Layout?

local MMAPABLE, READ_ONLY_FOR_PROGRAMS = 1 << 10, 1 << 7

---@param sections table<integer, perfbpf.Type> by position
---@return table<string, perfbpf.bpf.Variable>
function globals.variables(sections)
  local variables = {}
  for position, section in pairs(sections) do
    for _, field in ipairs(section.fields or {}) do
      -- A dot marks a function's static variable, such as bpf_printk's format.
      if not field.name:find(".", 1, true) and section.name ~= ".kconfig" then
        variables[field.name] = { section = position, offset = field.offset, type = field.type }
      end
    end
  end
  return variables
end

---@param variable perfbpf.bpf.Variable
---@return perfbpf.core.Layout
function globals.layout(variable)
  variable.layout = variable.layout or core.layout(variable.type)
  return variable.layout
end

--- A section that holds only static variables cannot be mapped, so it is copied whole.
---@param map perfbpf.Map
---@param offset integer
---@param size integer
---@return string
local function read(map, offset, size)
  if map.flags & MMAPABLE ~= 0 then
    return assert(map.native:read(offset, size))
  end
  return assert(map:get(0)):sub(offset + 1, offset + size)
end

---@param map perfbpf.Map
---@param offset integer
---@param bytes string
local function write(map, offset, bytes)
  if map.flags & MMAPABLE ~= 0 then
    assert(map.native:write(offset, bytes))
    return
  end
  local whole = assert(map:get(0))
  assert(map:set(0, whole:sub(1, offset) .. bytes .. whole:sub(offset + #bytes + 1)))
end

---@param variables table<string, perfbpf.bpf.Variable>
---@param maps table<integer, perfbpf.Map> by position
---@return table<string, any>
function globals.view(variables, maps)
  local meta = { __name = "perfbpf.globals" }

  local function find(name)
    local variable = check.choice(name, "global", variables)
    if maps[variable.section].closed then
      check.raise("attempt to use the globals of a closed object")
    end
    return variable, maps[variable.section]
  end

  function meta.__index(_, name)
    local variable, map = find(name)
    return globals.layout(variable):decode(read(map, variable.offset, variable.type.size))
  end

  function meta.__newindex(_, name, value)
    local variable, map = find(name)
    if map.flags & READ_ONLY_FOR_PROGRAMS ~= 0 then
      check.raise("'%s' is const: set it with pb.load { constants = { %s = ... } }", name, name)
    end
    write(map, variable.offset, globals.layout(variable):encode(value, name))
  end

  function meta.__pairs(view)
    return function(_, previous)
      local name = next(variables, previous)
      return name, name and view[name]
    end
  end

  function meta.__tostring()
    return "globals: " .. table.concat(suggest.keys(variables), ", ")
  end

  return setmetatable({}, meta)
end

return globals
