-- misuse.lua SEED ROUNDS REFERENCE: calls every function with arguments that are nearly or wholly
-- wrong, and prints each fault. Its numbers name processes and its strings name files, so it must
-- run in a pid namespace and a directory of its own.
local core = require "perfbpf.native"
local pb = require "perfbpf"
local property = require "spec.support.property"
local subjects = require "spec.robust.subjects"
local system_target = require "perfbpf.system.target"

local pick, chance = property.pick, property.chance
local first_seed, rounds, reference = tonumber(arg[1]), tonumber(arg[2]), io.open(arg[3]):read("a")
local CALLS_EACH, PATIENCE, GAVE_UP = 6, 3000000, {}
assert(core.getpid() == 1, "run this in a pid namespace")
local print = print
function pb.on_note() end
require "perfbpf.compiler.builtins" -- which must know the real `print`
_G.print = pb.on_note
rawset(io, "stdout", assert(io.open("/dev/null", "w")))

-- A target that is left out would often be the whole machine.
local resolve = system_target.resolve
function system_target.resolve(value) return resolve(value, "self") end

-- A wait that would be long ends with an error, as it would on Ctrl-C.
local deadline = math.maxinteger
for name, longest in pairs { wait = PATIENCE, wait_readable = PATIENCE // 1000000 } do
  local wait = core[name]
  core[name] = function(fds, timeout, ...)
    if core.now() > deadline then
      deadline = core.now() + 1000 * PATIENCE -- so that cleaning up can wait
      error(GAVE_UP)
    end
    return wait(fds, math.type(timeout) and (timeout < 0 or timeout > longest) and longest or timeout, ...)
  end
end

local NUMBERS = {
  0, 1, -1, 3, 64, 4096, 1 << 32, math.maxinteger, math.mininteger, 0.5, -0.0, 1e300, math.huge,
  -math.huge, 0 / 0,
}
local STRINGS = {
  "", " ", "\0", "a\0b", "%s%n", "\xff\xfe", ("x"):rep(5000), "page-faults", "cpu-clock", "self", "all",
  "{task-clock,cs}", "sample", "tid", "data.n", "hash", "ringbuf", "u64", "char[8]", "perf_event",
  "kernel", "x.svg", "no/such/file", "mem:8", "uprobe:x:y", "exist",
}
local KEYS = {}
for name in reference:gmatch("\n| `([%a_]+)` |") do
  -- With these a call would reach another program's map, or the whole machine.
  KEYS[#KEYS + 1] = not (" id cpu cgroup filter "):find(" " .. name .. " ") and name or nil
end

local wrong_value

local function wrong_table(handles, depth)
  local made = {}
  for _ = 1, math.random(0, 3) do
    made[chance(0.3) and math.random(3) or pick(KEYS)] = wrong_value(handles, depth + 1)
  end
  made[1] = chance(0.05) and made or made[1]
  return made
end

function wrong_value(handles, depth)
  local kind = math.random(depth > 1 and 7 or 10)
  if kind > 7 then
    return wrong_table(handles, depth)
  elseif kind == 7 then
    return pick { true, false, function() end, os.clock, coroutine.create(print), io.stdin }
  end
  local choices = ({ NUMBERS, NUMBERS, STRINGS, STRINGS, handles })[kind]
  return choices and pick(choices)
end

--- A copy of a right argument with one part of it replaced.
local function spoil(value, handles)
  if type(value) ~= "table" or getmetatable(value) or chance(0.2) then
    return wrong_value(handles, 0)
  end
  local copy, keys = {}, { pick(KEYS) }
  for key, field in pairs(value) do
    copy[key], keys[#keys + 1] = field, key
  end
  table.sort(keys, function(a, b) return tostring(a) < tostring(b) end)
  local key = pick(keys)
  copy[key] = spoil(copy[key], handles)
  return copy
end

local function show(value, depth)
  if type(value) ~= "table" or getmetatable(value) or depth > 2 then
    return require("perfbpf.util.check").describe(value)
  end
  local parts = {}
  for key, field in pairs(value) do
    parts[#parts + 1] = key .. " = " .. show(field, depth + 1)
  end
  return "{ " .. table.concat(parts, ", ") .. " }"
end

local called, faults, seed = {}, 0, nil

--- A public function must raise at its caller's line, or refuse with a message and an errno.
local function judge(succeeded, result, message, code)
  if not succeeded then
    local is_clear = result == GAVE_UP or tostring(result):find("^[^\n]*misuse%.lua:%d+: ")
    return not is_clear and tostring(result)
  elseif result == nil and type(message) == "string" and math.type(code) ~= "integer" then
    return "a refusal without an errno: " .. message
  end
end

local function call(name, fn, arguments, made)
  deadline = core.now() + PATIENCE
  local outcome = table.pack(pcall(function()
    local results = table.pack(fn(table.unpack(arguments, 1, arguments.n)))
    made[#made + 1] = results[1]
    local _ = tostring(results[1]) and type(results[1]) == "function" and results[1](results[2])
    return table.unpack(results, 1, 3)
  end))
  deadline, called[name] = math.maxinteger, true
  local fault = reference:find("`" .. name .. "(", 1, true) and judge(table.unpack(outcome))
  if fault then
    faults, arguments.n = faults + 1, nil
    print(("seed %d: %s%s: %s"):format(seed, name, show(arguments, 0), fault))
  end
end

local function misuse(target, handles, made)
  local arguments = table.pack(table.unpack(target.arguments))
  for _ = 1, math.random(0, 2) do
    local index = math.random(chance(0.9) and math.min(target.first, arguments.n + 1) or 1, arguments.n + 1)
    arguments[index], arguments.n = spoil(arguments[index], handles), math.max(arguments.n, index)
  end
  call(target.name, target.fn, arguments, made)
end

local function descriptors()
  collectgarbage()
  collectgarbage()
  local targets = {}
  for _, fd in ipairs(assert(core.list_directory("/proc/self/fd"))) do
    targets[#targets + 1] = core.read_link("/proc/self/fd/" .. fd)
  end
  return table.concat(targets, " ")
end

local function close_all(values)
  for index = #values, 1, -1 do
    subjects.close(table.remove(values, index))
  end
end

local function play_round()
  local handles, targets = subjects.make(reference)
  local made = table.move(handles, 1, #handles, 1, {})
  -- Callbacks and loop bodies run while other calls are under way, and close what those use.
  function subjects.meanwhile()
    local victim = chance(0.3) and made[1] and pick(made)
    return victim and subjects.close(victim)
  end
  for _ = 1, CALLS_EACH * #targets do
    misuse(pick(targets), handles, made)
    if chance(0.005) then
      subjects.close(pick(made))
    end
  end
  -- Once more with everything closed. A link that this makes must be closed too, as it never expires.
  for _, target in ipairs(targets) do
    close_all(made)
    misuse(target, handles, made)
  end
  close_all(made)
end

local before = descriptors()
for round = 0, rounds - 1 do
  seed = first_seed + round
  math.randomseed(seed)
  play_round()
  if descriptors() ~= before then
    faults, before = faults + 1, descriptors()
    print(("seed %d: descriptors leaked: %s"):format(seed, before))
  end
end
for name in reference:gmatch("\n#* ?`([%w_]+[.:][%w_]+)%(") do
  if not called[name] then
    faults = faults + 1
    print(name .. " was never called")
  end
end
print(faults .. " faults")
