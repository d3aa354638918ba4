-- The Lua stack of each sample. The hook notes stacks and times; samples are matched to them by
-- time when the ring is read.
local core = require "perfbpf.native"
local lua_names = require "perfbpf.tools.profile.lua_names"
local processes = require "perfbpf.symbols.processes"

local lua_stacks = {}

local DEEPEST = 200
-- Above `capture` and the callback is the function that the hook stopped in.
local HOOKED_LEVEL = 3

---@class perfbpf.tools.Mark
---@field began integer when the hook came upon new samples
---@field ended integer
---@field stack perfbpf.symbols.Location[] the innermost first

---@class perfbpf.tools.LuaStacks
---@field collector perfbpf.tools.Collector
---@field marks table<integer, perfbpf.tools.Mark> a queue, from `first` to `last`
---@field first integer
---@field last integer
---@field of_closure table<function, perfbpf.symbols.Location> weak
---@field of_code table<function|integer, perfbpf.symbols.Location> by C function or prototype
---@field locations perfbpf.symbols.Location[] those, as they were first seen
---@field infos table<perfbpf.symbols.Location, debuginfo> each keeps a closure, and so its prototype, alive
---@field thread thread that runs the function
---@field interpreter string? the path of its module
---@field own perfbpf.symbols.Location[] the stack of samples that fell in the profiler itself
local LuaStacks = {}
LuaStacks.__index = LuaStacks

LuaStacks.METHOD = "Lua functions come from a hook, which reads the Lua stack at the first call or "
  .. "return after a sample.\nIt slows calls down; lua = false gives native stacks alone."

---@param collector perfbpf.tools.Collector
---@return perfbpf.tools.LuaStacks
function lua_stacks.new(collector)
  return setmetatable({
    collector = collector, marks = {}, first = 1, last = 0, of_code = {}, locations = {}, infos = {},
    of_closure = setmetatable({}, { __mode = "k" }), thread = coroutine.running(),
    own = { collector.namer:place("lua", "[lua]", "[profiler]") },
  }, LuaStacks)
end

---@param ... any
---@return any ...
local function pass(...)
  return ...
end

--- Calls the profiled function. The walk of a stack stops at this frame, which a tail call would remove,
--- hence `pass`. The function comes as `...`, or debug.getinfo would name it after the parameter.
---@param ... function
---@return any ...
local function outermost(...)
  return pass((...)())
end

--- The function to run in the place of the profiled one.
---@param fn function
---@return function
function lua_stacks.enclose(fn)
  return function() return outermost(fn) end
end

--- All the closures of one function share a location.
---@param info debuginfo
---@return perfbpf.symbols.Location
function LuaStacks:location_of(info)
  local location = self.of_closure[info.func]
  if not location then
    local code = info.what == "C" and info.func or core.prototype_of(info.func)
    if not self.of_code[code] then
      self.of_code[code] = { frame = self.own[1].frame }
      self.locations[#self.locations + 1] = self.of_code[code]
    end
    location = self.of_code[code]
    self.of_closure[info.func] = location
  end
  if not self.infos[location] or info.name and not self.infos[location].name then
    self.infos[location] = info
  end
  return location
end

---@param self perfbpf.tools.LuaStacks
---@param has_entered boolean true if the innermost function has only just been called
---@param replaced function? what a tail call took the place of
---@return perfbpf.symbols.Location[]
local function capture(self, has_entered, replaced)
  local stack = { replaced and self:location_of(debug.getinfo(replaced, "Sf")) }
  local level, root = HOOKED_LEVEL + (has_entered and 1 or 0), "[deeper calls]"
  while #stack < DEEPEST do
    local info = debug.getinfo(level, "Snf")
    if not info and coroutine.running() == self.thread then
      return self.own -- before the function, or after it
    elseif not info then
      root = "[coroutine]"
      break
    elseif info.func == outermost then
      return stack[1] and stack or self.own
    end
    stack[#stack + 1] = self:location_of(info)
    level = level + 1
  end
  stack[#stack + 1] = self.collector.namer:place("lua", "[lua]", root)
  return stack
end

--- Starts the hook. Gives nil if that would displace another.
---@param rings table[]
---@param drain_after integer bytes
---@param drain function reads the rings
---@return perfbpf.core.Handle?
function LuaStacks:watch(rings, drain_after, drain)
  local drained = 0
  return core.watch_lua(rings, function(written, has_entered, replaced)
    local mark = { began = core.now() }
    mark.stack = capture(self, has_entered, replaced)
    self.marks[self.last + 1], self.last = mark, self.last + 1
    mark.ended = math.maxinteger
    if written - drained >= drain_after then
      drained = written
      drain()
    end
    mark.ended = core.now()
  end)
end

---@param time integer
---@return perfbpf.symbols.Location[]
function LuaStacks:stack_at(time)
  local mark = self.marks[self.first]
  while mark and mark.ended < time do
    self.marks[self.first], self.first = nil, self.first + 1
    mark = self.marks[self.first]
  end
  return mark and time < mark.began and mark.stack or self.own
end

--- Puts the Lua stack in the place of the interpreter's frames, and of all that called it.
---@param node integer of the sample's native stack
---@param time integer
---@return integer node
function LuaStacks:splice(node, time)
  local collector, kept, is_below_interpreter = self.collector, {}, true
  if not self.interpreter then
    local process = collector.namer.processes:get(core.getpid())
    local mapping = processes.mapping_at(process, core.interpreter_address())
    self.interpreter = mapping and mapping.path
  end
  local parent, location = collector:parent(node)
  while parent ~= 0 do
    is_below_interpreter = is_below_interpreter and location.frame.module ~= self.interpreter
    kept[#kept + 1] = is_below_interpreter and location or nil
    node = parent
    parent, location = collector:parent(node)
  end
  for _, locations in ipairs { self:stack_at(time), kept } do
    for index = #locations, 1, -1 do
      node = collector:child(node, locations[index])
    end
  end
  return node
end

function LuaStacks:finish()
  local names = lua_names.new()
  for _, location in ipairs(self.locations) do
    location.frame = names:frame(self.infos[location])
  end
end

return lua_stacks
