-- Builtins that give typed pointers.
local c = require "perfbpf.types.c"
local integers = require "perfbpf.compiler.integers"
local pointers = require "perfbpf.compiler.pointers"
local task = require "perfbpf.compiler.builtins.task"
local values = require "perfbpf.compiler.values"

---@type table<string, perfbpf.compiler.Builtin>
local builtins = {}

local alu = integers.alu

---@alias perfbpf.compiler.FindType fun(lowering: table, name: string): perfbpf.Type?, string?

---@param lowering perfbpf.compiler.Lowering
---@return table
local function kernel_types(lowering)
  local services = lowering.options.services
  if not services then
    lowering:refuse("the kernel's types are not known here")
  end
  ---@cast services -nil
  return services.kernel_types()
end

---@type perfbpf.compiler.FindType
local function kernel_type(lowering, name)
  return kernel_types(lowering).type(name)
end

---@type perfbpf.compiler.FindType
local function task_type(lowering)
  return kernel_types(lowering).task()
end

--- Once for each name: it takes a millisecond, and a call is lowered for each path and round.
---@param lowering perfbpf.compiler.Lowering
---@param find perfbpf.compiler.FindType
---@param name string
---@return perfbpf.Type
local function look_up(lowering, find, name)
  local known = lowering:cache(find)
  if not known[name] then
    local found, message = find(lowering, name)
    known[name] = found or lowering:refuse("%s", message)
  end
  return known[name]
end

function builtins.current(lowering)
  return pointers.present(lowering, look_up(lowering, task_type, ""), task.task(lowering))
end

--- How far into a struct a member lies.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param path perfbpf.compiler.Value such as "se.run_node"
---@return integer
local function offset_of(lowering, described, path)
  if type(path) ~= "string" then
    lowering:refuse('the member that the address points to must be a constant, such as "sibling"')
  end
  local total = 0
  for name in (path .. "."):gmatch("([^.]*)%.") do
    local field, offset = pointers.member(lowering, c.defined(described), c.spell(described), name)
    described, total = field.type, total + offset
  end
  return total
end

---@param lowering perfbpf.compiler.Lowering
---@param find perfbpf.compiler.FindType
---@param space perfbpf.compiler.Space
---@param name perfbpf.compiler.Value
---@param source perfbpf.compiler.Value
---@param member? perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function cast(lowering, find, space, name, source, member)
  if type(name) ~= "string" or source == nil then
    lowering:refuse('a cast takes a constant type and then an address, as in k.cast("struct sock", p)')
  end
  local graph, described = lowering.graph, look_up(lowering, find, name)
  local pointer = described.target and described or c.pointer(function() return described end)
  local extent = pointers.extent(source)
  local address = extent and extent.address or source == values.ABSENT and 0
    or lowering:address(source, "the address")
  if member ~= nil then
    -- Null stays null. The sign of `address | -address` is a mask that says so without a branch.
    local unless_null = alu(graph, "sar", alu(graph, "bor", address, alu(graph, "sub", 0, address)), 63)
    local offset = offset_of(lowering, pointer.target(), member)
    address = alu(graph, "sub", address, alu(graph, "band", unless_null, offset))
  end
  local value = pointers.value(lowering, pointer, address, space)
  if pointers.extent(value) then
    value.is_address = true
  end
  return value
end

function builtins.cast(lowering, ...)
  return cast(lowering, kernel_type, "kernel", ...)
end

-- Where no file is probed, as on a system call, what a program hands over has the kernel's types.
function builtins.user_cast(lowering, ...)
  return cast(lowering, lowering.context.user_type or kernel_type, "user", ...)
end

return builtins
