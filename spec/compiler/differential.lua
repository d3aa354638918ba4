-- Runs a function in the kernel on real maps, and in the interpreter on plain tables, and compares.
local PlainMap = require "spec.compiler.plain_map"
local handle = require "perfbpf.util.handle"
local harness = require "spec.compiler.harness"
local pb = require "perfbpf"

local differential = {}

--- How two values differ, as the rest of a sentence that starts with their name.
local function difference(expected, actual)
  if type(expected) ~= "table" or type(actual) ~= "table" then
    return expected ~= actual and (" is %s in Lua, and %s in the kernel"):format(expected, actual)
  end
  for key, value in pairs(expected) do
    local found = difference(value, actual[key])
    if found then
      return ("[%q]%s"):format(key, found)
    end
  end
  for key, value in pairs(actual) do
    if expected[key] == nil then
      return ("[%q]%s"):format(key, difference(nil, value))
    end
  end
end

local function difference_in(name, expected, actual)
  local found = difference(expected, actual)
  return found and name .. found
end

--- The builtins that the interpreter needs. `texts` has each string by its address.
local function plain_builtins(texts)
  return {
    user_string = function(address, size) return texts[address]:sub(1, size and size - 1) end,
    add = function(record, key, amount) record[key] = record[key] + amount end,
  }
end

local function compare_run(chunk, maps, compiled, arguments)
  local texts, plain, passed = {}, {}, {}
  for index, argument in ipairs(arguments) do
    passed[index] = type(argument) == "string" and harness.address_of(argument) or argument
    texts[passed[index]] = argument
  end
  for index, map in ipairs(maps) do
    plain[index] = PlainMap.like(map)
  end
  plain[#maps + 1] = plain_builtins(texts)
  local succeeded, expected = pcall(chunk(table.unpack(plain)), table.unpack(passed))
  local actual = compiled(table.unpack(passed))
  local found = difference_in("the result", not succeeded and "error" or expected, actual)
  for index, map in ipairs(maps) do
    found = found or difference_in("map " .. index, plain[index].entries, PlainMap.like(map).entries)
  end
  if found then
    local shown = {}
    for index, argument in ipairs(arguments) do
      shown[index] = type(argument) == "string" and #argument .. " bytes" or argument
    end
    error(("for (%s), %s"):format(table.concat(shown, ", "), found), 0)
  end
end

--- Raises unless the two agree, in their result and in every map, after each run.
--- `source` is a chunk that takes the maps and then `k`, and returns the function. Each of `runs` lists its
--- arguments, of which a string is passed as its address. It gives the message if the function is refused.
function differential.check(source, options, runs)
  local chunk, maps = assert(load(source, "=generated")), {}
  local guard <close> = handle.guard()
  for index, each in ipairs(options) do
    maps[index] = assert(guard:hold(pb.map(each)))
  end
  local environment = table.move(maps, 1, #maps, 1, { [#maps + 1] = pb.kernel })
  local loaded, result = pcall(harness.in_kernel, chunk(table.unpack(environment)))
  if not loaded then
    return result.refusal or error(result, 0)
  end
  local compiled <close> = result
  for _, arguments in ipairs(runs) do
    compare_run(chunk, maps, compiled, arguments)
  end
end

return differential
