-- Numeric for loops. Short ones are unrolled. A long one stays a loop if its body compiles without
-- knowing the index, and leaves every value with the shape that it had.
local Graph = require "perfbpf.compiler.graph"
local integers = require "perfbpf.compiler.integers"
local liveness = require "perfbpf.compiler.front.liveness"
local paths = require "perfbpf.compiler.front.paths"
local values = require "perfbpf.compiler.values"

local loops = {}

---@class perfbpf.compiler.Loop
---@field kind "loop"
---@field index integer
---@field last integer the index in the last round that any run makes
---@field step integer
---@field rounds integer
---@field limit? perfbpf.compiler.Variable when some runs stop sooner

---@alias perfbpf.compiler.Run fun(lowering: perfbpf.compiler.Lowering, frame: table, stop: number)

local MOST_COPIES, MOST_ROUNDS = 32, 100000

--- How many times the enclosing unrolled loops repeat this step.
---@param step perfbpf.compiler.Step
---@return integer
function loops.copies(step)
  local copies = step.frame.copies
  for register in pairs(liveness.at(step.frame.prototype, step.pc)) do
    local held = step.path.registers[register]
    if type(held) == "table" and held.kind == "loop" then
      copies = math.min(copies * held.rounds, MOST_ROUNDS)
    end
  end
  return copies
end

--- Goes on if the limit allows a round with this index, and gives the block where it does not.
---@param graph perfbpf.compiler.Graph
---@param loop perfbpf.compiler.Loop
---@param index perfbpf.compiler.Operand
---@return perfbpf.compiler.Block otherwise
local function assume_within(graph, loop, index)
  if not loop.limit then
    return Graph.dead_block()
  elseif loop.step > 0 then
    return graph:assume(index, "<=", loop.limit)
  end
  return graph:assume(loop.limit, "<=", index)
end

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
---@return perfbpf.compiler.Loop? loop nil if it has no round
local function describe(lowering, op)
  local first = lowering:integer(lowering:read(op.first), "the loop's start")
  local limit = lowering:integer(lowering:read(op.first + 1), "the loop's limit")
  local step = lowering:integer(lowering:read(op.first + 2), "the loop's step")
  if type(first) ~= "number" or type(step) ~= "number" or step == 0 then
    lowering:refuse("a loop's start must be a constant, and its step a constant other than 0; "
      .. "count from 0, and add the start inside the loop")
  end
  ---@cast step integer
  local furthest = select(step > 0 and 2 or 1, Graph.range(limit))
  if step > 0 and furthest < first or step < 0 and furthest > first then
    return nil
  end
  local span = step > 0 and furthest - first or first - furthest
  local repeats = integers.alu(lowering.graph, "div", span, math.abs(step)) --[[@as integer]]
  if not math.ult(repeats, MOST_ROUNDS) then
    lowering:refuse(type(limit) == "number" and "this loop is too long for the kernel; shorten it"
      or "the kernel needs a constant bound on every loop; write 'for i = 1, math.min(n, 100) do'")
  end
  return {
    kind = "loop", index = first, last = first + repeats * step, step = step, rounds = repeats + 1,
    limit = type(limit) == "table" and limit or nil,
  }
end

--- The integer or bit that a slot holds, if it is one that a loop may change.
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Operand?
local function operand_of(value)
  local kind = values.kind(value)
  return kind == "int" and value or kind == "bool" and values.bit(value) or nil
end

--- Starts the loop's head block, with a variable for each slot that changes.
---@param graph perfbpf.compiler.Graph
---@param slots perfbpf.compiler.Slots
---@param changing table<integer, boolean>
---@return perfbpf.compiler.Slots
local function open_head(graph, slots, changing)
  local widened = { owners = slots.owners, keys = slots.keys, values = {} }
  for slot, value in ipairs(slots.values) do
    if changing[slot] and values.kind(value) == "bool" then
      value = values.boolean(graph:integer({ op = "move", values.bit(value) }, 0, 1))
    elseif changing[slot] then
      value = graph:integer { op = "move", value }
    end
    widened.values[slot] = value
  end
  return widened
end

--- Ends the current block by going round again with these values.
---@param graph perfbpf.compiler.Graph
---@param head perfbpf.compiler.Block
---@param from perfbpf.compiler.Operand[]
---@param to perfbpf.compiler.Variable[]
local function go_round(graph, head, from, to)
  -- Through temporaries, since one variable's next value may be another's present one.
  local held = {}
  for index, operand in ipairs(from) do
    held[index] = graph:integer { op = "move", operand }
  end
  for index, variable in ipairs(to) do
    graph:emit { op = "move", to = variable, held[index] }
  end
  graph:jump(head)
end

---@class perfbpf.compiler.Attempt
---@field loop perfbpf.compiler.Loop
---@field op perfbpf.compiler.Operation
---@field live table<integer, boolean>
---@field slots perfbpf.compiler.Slots before the loop
---@field changing table<integer, boolean>
---@field found table<integer, boolean> the slots that changed in this attempt or an earlier one
---@field run perfbpf.compiler.Run

--- Lowers the body once. Gives "done", "again" when more slots turn out to change, or nil.
---@param lowering perfbpf.compiler.Lowering
---@param attempt perfbpf.compiler.Attempt
---@return string?
local function lower_body(lowering, attempt)
  local graph, step, loop, op = lowering.graph, lowering.step, attempt.loop, attempt.op
  local frame, site, end_pc, verdict = step.frame, graph.site, op.target - 1, "done"
  local before = open_head(graph, attempt.slots, attempt.changing)
  local index = graph:integer({ op = "move", loop.index }, math.min(loop.index, loop.last),
    math.max(loop.index, loop.last))
  graph.weight, index.tracked = graph.weight * loop.rounds, true
  local head = graph:new_block(graph.block)
  graph:jump(head)
  graph.block, head.loop = head, true
  local path = paths.from_slots(before, head)
  lowering:proceed(paths.fork(path, assume_within(graph, loop, index)), op.target)
  path.block, path.registers[op.to + 3] = graph.block, index
  lowering:proceed(path, op.next)
  attempt.run(lowering, frame, end_pc)
  lowering.step, graph.site = step, site
  local ended = frame.waiting[end_pc] or {}
  frame.waiting[end_pc] = nil
  for _, round in ipairs(paths.merge(graph, ended, attempt.live, frame.roots)) do
    local after = paths.slots(round, attempt.live, frame.roots)
    if paths.shape(after) ~= paths.shape(before) then
      return nil
    end
    graph.block = round.block
    round.block = graph:assume(index, "~=", loop.last)
    lowering:proceed(round, op.target)
    local from, to = { integers.alu(graph, "add", index, loop.step) }, { index }
    for slot, value in ipairs(after.values) do
      if attempt.changing[slot] then
        from[#from + 1] = operand_of(value)
        to[#to + 1] = operand_of(before.values[slot]) --[[@as table]]
      elseif value ~= before.values[slot] and values.kind(value) ~= "nil" then
        if not operand_of(value) then
          return nil
        end
        attempt.found[slot], verdict = true, "again"
      end
    end
    go_round(graph, head, from, to)
  end
  return verdict
end

--- Tries to keep the loop as a loop. If that fails, nothing of the attempt remains.
---@param lowering perfbpf.compiler.Lowering
---@param attempt perfbpf.compiler.Attempt
---@return boolean rolled
local function roll(lowering, attempt)
  local graph, step = lowering.graph, lowering.step
  local frame, block, site, weight = step.frame, graph.block, graph.site, graph.weight
  local waiting, length, returned = frame.waiting, #block, #frame.returns
  while true do
    frame.waiting, attempt.found = {}, paths.copy(attempt.changing)
    local succeeded, verdict = pcall(lower_body, lowering, attempt)
    local exits = frame.waiting
    lowering.step, frame.waiting, graph.site, graph.weight = step, waiting, site, weight
    if not succeeded and type(verdict) ~= "table" then
      error(verdict, 0)
    elseif verdict == "done" then
      for pc, arrived in pairs(exits) do
        for _, path in ipairs(arrived) do
          lowering:proceed(path, pc)
        end
      end
      return true
    end
    table.move({}, 1, #block - length, length + 1, block)
    table.move({}, 1, #frame.returns - returned, returned + 1, frame.returns)
    graph.block, attempt.changing = block, attempt.found
    if verdict ~= "again" then
      return false
    end
  end
end

--- Queues one round of an unrolled loop.
---@param lowering perfbpf.compiler.Lowering
---@param loop perfbpf.compiler.Loop
---@param register integer the first of the loop's four
---@param body integer
---@param after integer
local function enter_round(lowering, loop, register, body, after)
  local graph, path = lowering.graph, lowering.step.path
  local beyond = assume_within(graph, loop, loop.index)
  if not beyond.dead then
    lowering:proceed(paths.fork(path, beyond), after)
  end
  path.block, path.registers[register], path.registers[register + 3] = graph.block, loop, loop.index
  lowering:proceed(path, body)
  graph.block = Graph.dead_block()
end

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
---@param run perfbpf.compiler.Run
function loops.for_start(lowering, op, run)
  local graph, step, loop = lowering.graph, lowering.step, describe(lowering, op)
  if not loop then
    step.path.block, graph.block = graph.block, Graph.dead_block()
    return lowering:proceed(step.path, op.target)
  end
  if loop.rounds > 1 and loop.rounds * loops.copies(step) > MOST_COPIES then
    local live = paths.copy(liveness.at(step.frame.prototype, op.target - 1))
    live[op.to] = nil
    local slots = paths.slots(step.path, live, step.frame.roots)
    local attempt = { loop = loop, op = op, live = live, slots = slots, changing = {}, run = run }
    if roll(lowering, attempt) then
      graph.block = Graph.dead_block()
      return
    end
  end
  enter_round(lowering, loop, op.to, op.next, op.target)
end

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
function loops.for_next(lowering, op)
  local loop = paths.copy(lowering:read(op.x))
  if loop.index ~= loop.last then
    loop.index = loop.index + loop.step
    enter_round(lowering, loop, op.x --[[@as integer]], op.target, op.next)
  end
end

return loops
