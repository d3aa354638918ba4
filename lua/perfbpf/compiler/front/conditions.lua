-- Truth, comparisons, and the branches that they make.
local Graph = require "perfbpf.compiler.graph"
local Lowering = require "perfbpf.compiler.front.lowering"
local boxed = require "perfbpf.compiler.boxed"
local calls = require "perfbpf.compiler.front.calls"
local integers = require "perfbpf.compiler.integers"
local metamethods = require "perfbpf.compiler.front.metamethods"
local paths = require "perfbpf.compiler.front.paths"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"

local conditions = {}

local kind_of = values.kind

--- Graph:assume for a condition that is known while compiling.
---@param graph perfbpf.compiler.Graph
---@param holds boolean
---@return perfbpf.compiler.Block otherwise
local function assume_constant(graph, holds)
  return graph:assume(holds and 1 or 0, "~=", 0)
end

--- Goes on where a value is true, and gives the block where it is nil or false.
---@param graph perfbpf.compiler.Graph
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Block otherwise
function conditions.assume(graph, value)
  local kind = kind_of(value)
  if kind == "bool" then
    return graph:assume(values.bit(value), "~=", 0)
  elseif kind == "boxed" then
    return boxed.assume_present(graph, value)
  elseif kind ~= "mixed" then
    return assume_constant(graph, kind ~= "nil")
  end
  -- Every integer is true, even 0. For the other tags the bits decide: those of nil and of false are 0.
  local other = graph:assume(value.tag, "==", values.INTEGER_TAG)
  local integer = graph.block
  graph.block = other
  local otherwise = graph:assume(value.bits, "~=", 0)
  graph:join { integer, graph.block }
  return otherwise
end

--- If an operand is mixed, takes the step once for each thing that it may be.
---@param lowering perfbpf.compiler.Lowering
---@param operation function
---@param op perfbpf.compiler.Operation
---@param value perfbpf.compiler.Value
---@return boolean was_mixed
local function each_case(lowering, operation, op, value)
  if kind_of(value) ~= "mixed" then
    return false
  end
  local step = lowering.step
  for _, path in ipairs(paths.split(lowering.graph, step.path, value)) do
    step.path, lowering.graph.block = path, path.block
    if not path.block.dead then
      operation(lowering, op)
    end
  end
  lowering.graph.block = Graph.dead_block()
  return true
end

--- Sends the current block to the operation's target, and `otherwise` to what follows it.
---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
---@param otherwise perfbpf.compiler.Block
---@return perfbpf.compiler.Path yes
---@return perfbpf.compiler.Path no
local function branch(lowering, op, otherwise)
  local yes, block = lowering.step.path, lowering.graph.block
  local no
  if otherwise.dead or block.dead then
    -- Only one side goes on, so the two can share their state without a copy.
    no = { block = otherwise, registers = yes.registers, heap = yes.heap }
  else
    no = paths.fork(yes, otherwise)
  end
  yes.block = block
  lowering.graph.block = Graph.dead_block()
  lowering:proceed(yes, op.target)
  lowering:proceed(no, op.next)
  return yes, no
end

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
function conditions.test(lowering, op)
  local value = lowering:read(op.x)
  if each_case(lowering, conditions.test, op, value) then
    return
  end
  local yes, no = branch(lowering, op, conditions.assume(lowering.graph, value))
  local copying = op.copy_when and yes or no
  if op.copy and not copying.block.dead then
    Lowering.write(copying, op.copy, value)
  end
end

--- The end of a generic for loop's body.
---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
function conditions.iterated(lowering, op)
  local control = lowering:read(op.x)
  if type(control) == "table" and control.kind ~= "nil" then
    lowering:refuse("the kernel needs a bound on every loop, and this iterator's end is not known "
      .. "when compiling; write 'for i = 1, 100 do' with a break")
  end
  lowering.step.path.registers[op.to] = control
  branch(lowering, op, assume_constant(lowering.graph, kind_of(control) ~= "nil"))
end

--- Refuses to compare a struct or an array with what, in Lua, it may equal.
---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.Value
---@param other perfbpf.compiler.Value
local function refuse_if_alike(lowering, view, other)
  local kind = kind_of(other)
  if kind_of(view) ~= "memory" then
    return
  elseif kind == "memory" or kind == "table" and other.stored then
    lowering:refuse("structs and arrays cannot be compared; compare their fields")
  elseif kind == "string" and view.type.kind == "bytes" then
    lowering:refuse("in the kernel, raw bytes are a list of integers; "
      .. "compare its items, or make it a char array")
  end
end

--- Whether a value is an integer that the current expression has just read from ctx.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@param operand perfbpf.compiler.Input where it is
---@return boolean
local function is_field_of_ctx(lowering, value, operand)
  local code, pc = lowering.step.frame.prototype.code, lowering.step.pc - 1
  -- The other operand may have been fetched in between.
  local before = code[pc] and code[pc].name == "move" and code[pc - 1] or code[pc]
  return kind_of(value) == "int" and before ~= nil and before.name == "index" and before.to == operand
    and kind_of(lowering:read(before.x)) == "context"
end

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
---@param metamethod perfbpf.compiler.Value
---@param operands perfbpf.compiler.Value[]
local function branch_on_call(lowering, op, metamethod, operands)
  local graph, step = lowering.graph, lowering.step
  for _, outcome in ipairs(calls.outcomes(lowering, metamethod, operands)) do
    step.path, graph.block = outcome.path, outcome.path.block
    branch(lowering, op, conditions.assume(graph, values.or_nil(outcome[1])))
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param box perfbpf.compiler.Boxed
---@param other perfbpf.compiler.Value
---@return perfbpf.compiler.Block otherwise
local function assume_box_equal(lowering, box, other)
  if kind_of(other) == "nil" and boxed.may_be_nil(box) then
    local graph = lowering.graph
    local is_nil = boxed.assume_present(graph, box)
    local present = graph.block
    graph.block = is_nil
    return present
  elseif box == other or box.value or kind_of(other) == "nil" or kind_of(other) == "bool" then
    return assume_constant(lowering.graph, box == other)
  elseif not boxed.operation(box, "assume_equal") then
    lowering:refuse("%s is spelt out only in the script, so the kernel cannot compare it; compare the "
      .. "values that it was made from", box.class.description)
  end
  return box.class.assume_equal(lowering, box, other)
end

---@param lowering perfbpf.compiler.Lowering
---@param x perfbpf.compiler.Value
---@param y perfbpf.compiler.Value
---@return perfbpf.compiler.Block otherwise
local function assume_equal(lowering, x, y)
  local graph, kind = lowering.graph, kind_of(x)
  local equal = x == y or kind == "nil"
  if kind == "boxed" then
    return assume_box_equal(lowering, x, y)
  elseif kind_of(y) == "boxed" then
    return assume_box_equal(lowering, y, x)
  elseif kind == "memory" or kind_of(y) == "memory" then
    refuse_if_alike(lowering, x, y)
    refuse_if_alike(lowering, y, x)
  end
  if kind ~= kind_of(y) then
    equal = false
  elseif kind == "int" then
    return graph:assume(x, "==", y)
  elseif kind == "bool" then
    return graph:assume(values.bit(x), "==", values.bit(y))
  elseif kind == "string" then
    return strings.assume_equal(lowering, x, y)
  elseif kind == "host" then
    equal = metamethods.evaluate(lowering, function() return x.value == y.value end)
  end
  return assume_constant(graph, equal)
end

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
function conditions.compare(lowering, op)
  local x, y = lowering:read(op.x), lowering:read(op.y)
  x, y = strings.compared(x, y), strings.compared(y, x)
  if op.operator == "==" then
    local metamethod = metamethods.equality(lowering, x, y)
    if metamethod then
      branch_on_call(lowering, op, metamethod, { x, y })
    elseif kind_of(y) == "string" and is_field_of_ctx(lowering, x, op.x) then
      lowering:refuse("this field is an integer, and never equals a string; %s", strings.READ_IT)
    elseif not each_case(lowering, conditions.compare, op, kind_of(x) == "mixed" and x or y) then
      branch(lowering, op, assume_equal(lowering, x, y))
    end
    return
  elseif type(x) == "string" and type(y) == "string" then
    local holds = x < y or (op.operator == "<=" and x == y)
    branch(lowering, op, assume_constant(lowering.graph, holds))
    return
  elseif kind_of(x) == "string" and kind_of(y) == "string" then
    lowering:refuse("the kernel compares strings only with == and ~=; sort them when you read them")
  end
  local what = "an operand of a comparison"
  x, y = lowering:integer(x, what), lowering:integer(y, what)
  branch(lowering, op, lowering.graph:assume(x, op.operator, y))
end

---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function conditions.negate(lowering, value)
  if kind_of(value) == "bool" then
    return values.boolean(integers.alu(lowering.graph, "xor", values.bit(value), 1))
  end
  lowering:also(conditions.assume(lowering.graph, value), true)
  return false
end

return conditions
