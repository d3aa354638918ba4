-- One function for each operation of opcodes.lua. It adds the operation's instructions to the graph, and
-- returns the operation's results, which hold in the block that is current when it returns.
local Graph = require "perfbpf.compiler.graph"
local access = require "perfbpf.compiler.front.access"
local calls = require "perfbpf.compiler.front.calls"
local conditions = require "perfbpf.compiler.front.conditions"
local integers = require "perfbpf.compiler.integers"
local objects = require "perfbpf.compiler.objects"
local paths = require "perfbpf.compiler.front.paths"
local tables = require "perfbpf.compiler.tables"
local values = require "perfbpf.compiler.values"

---@type table<string, fun(lowering: perfbpf.compiler.Lowering, op: perfbpf.compiler.Operation): ...>
local operations = {
  test = conditions.test, compare = conditions.compare, iterated = conditions.iterated,
}

local FLOAT_OPERATORS = {
  ["/"] = "write // for integer division",
  ["^"] = "multiply, or write 1 << n for a power of two",
}

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
---@return perfbpf.compiler.Value[]
local function listed(lowering, op)
  local list = {}
  local open_top = op.count < 0 and lowering.step.path.top
  for register = op.first, open_top or op.first + op.count - 1 do
    list[#list + 1] = lowering:read(register)
  end
  return list
end

--- A new table or cell. Paths that make it together get the same one, so that they can still join.
---@param lowering perfbpf.compiler.Lowering
---@param kind string
---@param key integer tells apart the objects of one step: a cell's register, so below 256
---@return table
local function new_object(lowering, kind, key)
  local shared = lowering.step.shared
  if not shared[key] then
    -- The serial sorts objects by step and then by key, so that a function always gives the same code.
    shared[key] = { kind = kind, keys = {}, has = {}, serial = lowering.steps + key / 256 }
  end
  lowering.step.path.heap[shared[key]] = {}
  return shared[key]
end

function operations.move(lowering, op)
  return lowering:read(op.x)
end

function operations.clear() end

function operations.jump(lowering, op)
  if op.next <= lowering.step.pc then
    lowering:refuse("the kernel needs a bound on every loop, and while, repeat and goto have none; "
      .. "write 'for i = 1, 100 do' with a break")
  end
end

function operations.binary(lowering, op)
  local operator = op.operator
  if FLOAT_OPERATORS[operator] then
    lowering:refuse("the kernel has no floats, and %s gives one; %s", operator,
      FLOAT_OPERATORS[operator])
  end
  local what = "an operand of " .. operator
  local number = (operator == "+" or operator == "-") and lowering.address or lowering.integer
  local x = number(lowering, lowering:read(op.x), what)
  local y = number(lowering, lowering:read(op.y), what)
  if operator == "//" or operator == "%" then
    lowering:check(y, "~=", 0, ("division by zero in %s"):format(operator))
  end
  return integers.binary(lowering.graph, operator, x, y)
end

function operations.unary(lowering, op)
  local x = lowering:read(op.x)
  if op.operator == "not" then
    return conditions.negate(lowering, x)
  elseif op.operator == "#" then
    return access.length(lowering, x)
  end
  x = lowering:integer(x, "the operand of " .. op.operator)
  if op.operator == "-" then
    return integers.alu(lowering.graph, "sub", 0, x)
  end
  return integers.alu(lowering.graph, "xor", x, -1)
end

function operations.concatenate(lowering, op)
  local parts = listed(lowering, op)
  for _, part in ipairs(parts) do
    if type(part) ~= "string" and type(part) ~= "number" then
      return require("perfbpf.compiler.builtins.texts").concatenate(lowering, parts)
    end
  end
  return table.concat(parts)
end

function operations.new_table(lowering)
  local object = new_object(lowering, "table", 0)
  objects.mark(lowering.graph, "hold", object)
  return object
end

function operations.set_list(lowering, op)
  tables.set_list(lowering, lowering:read(op.x), op.index, listed(lowering, op))
end

function operations.index(lowering, op)
  return access.index(lowering, lowering:read(op.x), lowering:read(op.y))
end

function operations.method(lowering, op)
  local object = lowering:read(op.x)
  return access.index(lowering, object, lowering:read(op.y)), object
end

function operations.assign(lowering, op)
  access.assign(lowering, lowering:read(op.x), lowering:read(op.y), lowering:read(op.z))
end

function operations.set_upvalue(lowering, op)
  local frame = lowering.step.frame
  local cell = frame.callee.upvalues and frame.callee.upvalues[op.index]
  if not cell or cell.kind ~= "cell" then
    lowering:refuse("the kernel cannot assign to the upvalue '%s', which is read once, when "
      .. "compiling; keep it in a pb.table() or a map, or count with a pb.count()",
      frame.prototype.upvalues[op.index].name or "?")
  end
  paths.set_field(lowering.step.path, cell, 1, lowering:read(op.x))
end

---@param lowering perfbpf.compiler.Lowering
---@param register integer
---@return table cell
local function capture(lowering, register)
  local path = lowering.step.path
  local held = path.registers[register]
  if type(held) ~= "table" or held.kind ~= "cell" then
    path.registers[register] = new_object(lowering, "cell", register)
    paths.set_field(path, path.registers[register], 1, held)
  end
  return path.registers[register]
end

function operations.closure(lowering, op)
  local step = lowering.step
  local prototype, outer = step.frame.prototype.children[op.index], step.frame.callee
  local upvalues, identity = {}, {}
  for index, upvalue in ipairs(prototype.upvalues) do
    local number = upvalue.index + 1
    identity[index] = ""
    if upvalue.in_stack then
      upvalues[index] = capture(lowering, upvalue.index)
      identity[index] = ("%p"):format(upvalues[index])
    elseif outer.upvalues then
      upvalues[index] = outer.upvalues[number]
    else
      upvalues[index] = { kind = "upvalue", owner = outer.value, index = number }
    end
  end
  -- Paths that capture the same cells get the same closure, so that they can still join.
  local key = table.concat(identity, " ")
  if not step.shared[key] then
    step.shared[key] = { kind = "closure", prototype = prototype, upvalues = upvalues }
  end
  return step.shared[key]
end

function operations.close(lowering, op)
  local registers = lowering.step.path.registers
  for register, held in next, registers do
    if register >= op.index and values.kind(held) == "cell" then
      registers[register] = lowering:read(register)
    end
  end
end

function operations.to_be_closed(lowering)
  lowering:refuse("nothing in the kernel needs closing; leave out <close>")
end

function operations.vararg(lowering)
  return table.unpack(lowering.step.frame.varargs)
end

function operations.call(lowering, op)
  local arguments = listed(lowering, op)
  return calls.call(lowering, table.remove(arguments, 1), arguments)
end

operations.iterate = operations.call

function operations.leave(lowering, op)
  local outcome = listed(lowering, op) --[[@as table]]
  outcome.path = lowering.step.path
  table.insert(lowering.step.frame.returns, outcome)
  lowering.graph.block = Graph.dead_block()
end

return operations
