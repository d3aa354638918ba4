-- The metamethods of the script's values. They run once, while compiling, unless an operand exists only
-- in the kernel.
local values = require "perfbpf.compiler.values"

local metamethods = {}

local kind_of = values.kind
local TABLES_IN_KERNEL = { table = true, memory = true, map = true, context = true }

--- As `lowering:evaluate`, for an operation that may call a metamethod. One that uses a map is stopped
--- and refused, since it would see the map only as it is now.
---@param lowering perfbpf.compiler.Lowering
---@param fn function
---@param ... any
---@return any ...
function metamethods.evaluate(lowering, fn, ...)
  local thread, uses_map = coroutine.create(fn), false
  debug.sethook(thread, function()
    local _, first_argument = debug.getlocal(2, 1)
    local is_nested = debug.getinfo(3, "l") ~= nil
    if is_nested and lowering.options.describe_map(first_argument) then
      uses_map = true
      error("it uses a map")
    end
  end, "c")
  local results = table.pack(coroutine.resume(thread, ...))
  if uses_map then
    lowering:refuse("a metamethod runs once, when compiling, and this one uses a map; "
      .. "make it a function, and call that")
  elseif coroutine.status(thread) ~= "dead" then
    lowering:refuse("a metamethod cannot yield while compiling")
  end
  return lowering:evaluate(function() return select(2, assert(table.unpack(results, 1, results.n))) end)
end

--- Whether a value is one of the script's, and has a metamethod.
---@param value perfbpf.compiler.Value
---@param name string
---@return boolean
function metamethods.has(value, name)
  return kind_of(value) == "host" and rawget(debug.getmetatable(value.value) or {}, name) ~= nil
end

--- The `__eq` that Lua would call for a table of the script's and one that exists only in the kernel.
---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.Value
---@param y perfbpf.compiler.Value
---@return perfbpf.compiler.Value? function
function metamethods.equality(lowering, x, y)
  if kind_of(y) == "host" then
    x, y = y, x
  end
  if kind_of(x) ~= "host" or type(x.value) ~= "table" or not TABLES_IN_KERNEL[kind_of(y)] then
    return nil
  end
  local found = rawget(debug.getmetatable(x.value) or {}, "__eq")
  if found and (type(found) ~= "function" or debug.getinfo(found, "S").what == "C") then
    lowering:refuse("this table's __eq cannot run in the kernel; write it in Lua, or compare the fields")
  end
  return found and lowering:import(found)
end

return metamethods
