-- Calls. A builtin adds its own instructions, a Lua function is inlined, and a pure function of Lua's
-- library with constant arguments is run while compiling (constant folding).
local metamethods = require "perfbpf.compiler.front.metamethods"
local paths = require "perfbpf.compiler.front.paths"
local values = require "perfbpf.compiler.values"

local calls = {}

--- Functions of Lua's library that have no effect, and so may run while compiling.
local FOLDED = {}
for _, fn in ipairs {
  tostring, tonumber, rawequal, rawget, rawlen, math.type, math.fmod, string.char, string.find,
  string.format, string.lower, string.upper, string.match, string.rep, string.reverse,
  string.pack, string.packsize, string.unpack, string.sub, string.byte, table.concat,
} do
  FOLDED[fn] = true
end

--- These see which table they are given, so a copy will not do for one that the function built.
local SEES_IDENTITY = { [rawequal] = true, [rawget] = true, [tostring] = true, [string.format] = true }
local COUNTS_ARGUMENTS = {
  [select] = true, [math.min] = true, [math.max] = true, [type] = true, [assert] = true,
}

---@param fn function
---@return string
local function library_name(fn)
  for _, library in ipairs { "_G", "string", "math", "table", "io", "os", "coroutine", "utf8" } do
    for name, value in next, package.loaded[library] or {} do
      if value == fn then
        return library == "_G" and name or library .. "." .. name
      end
    end
  end
  return "a C function"
end

---@param lowering perfbpf.compiler.Lowering
---@param fn function
---@param arguments perfbpf.compiler.Value[]
---@return any[]? constants
local function all_constant(lowering, fn, arguments)
  local constants = {}
  for index, argument in ipairs(arguments) do
    local is_constant
    is_constant, constants[index] = lowering:export(argument)
    if not is_constant or SEES_IDENTITY[fn] and values.kind(argument) == "table" then
      return nil
    end
  end
  return constants
end

---@param lowering perfbpf.compiler.Lowering
---@param fn function
---@param constants any[]
---@param count integer
---@return perfbpf.compiler.Value ...
local function fold(lowering, fn, constants, count)
  local results = table.pack(metamethods.evaluate(lowering, fn, table.unpack(constants, 1, count)))
  for index = 1, results.n do
    results[index] = lowering:import(results[index])
  end
  return table.unpack(results, 1, results.n)
end

---@param lowering perfbpf.compiler.Lowering
---@param fn function
local function refuse_c_function(lowering, fn)
  local name = library_name(fn)
  if name == "warn" or name:find("^io%.") then
    lowering:refuse("%s cannot run in the kernel; use print, or send records with ring:output { ... }", name)
  elseif FOLDED[fn] then
    lowering:refuse("%s can run only on constants, while compiling; for the rest, send the values "
      .. "out, or compare a string's start with s:sub(1, n) == \"text\"", name)
  end
  lowering:refuse("%s cannot run in the kernel; call it outside the function, and use its result "
    .. "as an upvalue%s", name, name:find("^os%.") and ", or use k.time()" or "")
end

--- Inlines a call, and gives each way in which it returns to the current function.
---@param lowering perfbpf.compiler.Lowering
---@param callee perfbpf.compiler.Value
---@param arguments perfbpf.compiler.Value[]
---@return perfbpf.compiler.Outcome[]
function calls.outcomes(lowering, callee, arguments)
  local caller = lowering.step.path
  local outcomes = lowering:inline(callee, arguments, caller.heap)
  for _, outcome in ipairs(outcomes) do
    local returned = outcome.path
    outcome.path = {
      block = returned.block, registers = paths.copy(caller.registers), heap = returned.heap,
    }
  end
  return outcomes
end

---@param lowering perfbpf.compiler.Lowering
---@param callee perfbpf.compiler.Value
---@param arguments perfbpf.compiler.Value[]
function calls.inline(lowering, callee, arguments)
  for _, outcome in ipairs(calls.outcomes(lowering, callee, arguments)) do
    table.insert(lowering.step.outcomes, outcome)
  end
end

--- A builtin's arguments. Only the builtins that count theirs are told of one that is not there.
---@param arguments perfbpf.compiler.Value[]
---@param fn? function
---@return perfbpf.compiler.Value ...
local function for_builtin(arguments, fn)
  if arguments[#arguments] == values.NOTHING and not COUNTS_ARGUMENTS[fn] then
    arguments[#arguments] = values.ABSENT
  end
  return table.unpack(arguments)
end

---@param lowering perfbpf.compiler.Lowering
---@param callee perfbpf.compiler.Value
---@param arguments perfbpf.compiler.Value[]
---@return perfbpf.compiler.Value ...
function calls.call(lowering, callee, arguments)
  callee = lowering:definite(callee, "the function to call")
  local kind = values.kind(callee)
  if kind == "builtin" then
    return callee.lower(lowering, for_builtin(arguments))
  elseif kind == "closure" then
    return calls.inline(lowering, callee, arguments)
  elseif metamethods.has(callee, "__call") then
    lowering:refuse("%s has __call, which does not run in the kernel; call that function itself",
      lowering:name(callee, "the value"))
  elseif kind ~= "host" or type(callee.value) ~= "function" then
    lowering:refuse("%s is %s, which cannot be called", lowering:name(callee, "the value"),
      values.describe(callee))
  end
  local fn = callee.value
  local builtin = lowering.builtins[fn]
  local constants = FOLDED[fn] and all_constant(lowering, fn, arguments)
  if constants then
    return fold(lowering, fn, constants, #arguments)
  elseif builtin then
    return builtin(lowering, for_builtin(arguments, fn))
  elseif debug.getinfo(fn, "S").what == "C" then
    refuse_c_function(lowering, fn)
  end
  calls.inline(lowering, callee, arguments)
end

return calls
