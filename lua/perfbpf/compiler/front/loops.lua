-- Numeric for loops. Short ones are unrolled. A long one stays a loop if its body compiles without
-- knowing the index, and leaves every value with the shape that it had. Which values the body changes
-- is found by fixed-point iteration: each one that does is widened to a variable, and the body lowered again.
local Graph = require "perfbpf.compiler.graph"
local boxed = require "perfbpf.compiler.boxed"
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
--- Lua gives a loop four registers: three for its own state, then the variable that the body sees.
local VISIBLE_INDEX = 3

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
  local lowest, highest = Graph.range(limit)
  local is_empty, span
  if step > 0 then
    is_empty, span = highest < first, highest - first
  else
    is_empty, span = lowest > first, first - lowest
  end
  if is_empty then
    return nil
  end
  -- Unsigned, because the span may exceed the largest integer.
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

--- The integer, bit or word that a slot holds, if it is one that a loop may change.
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Operand?
local function operand_of(value)
  local kind = values.kind(value)
  if kind == "int" then
    return value
  elseif kind == "bool" then
    return values.bit(value)
  elseif kind == "boxed" and #value == 1 then
    return value[1]
  end
  return nil
end

--- Widening: copies each slot that the body changes into a variable that may hold any value of its kind.
---@param graph perfbpf.compiler.Graph
---@param slots perfbpf.compiler.Slots
---@param changing table<integer, boolean>
---@return perfbpf.compiler.Slots
local function widen(graph, slots, changing)
  local widened = { owners = slots.owners, keys = slots.keys, exact = slots.exact, values = {} }
  for slot, value in ipairs(slots.values) do
    if changing[slot] and values.kind(value) == "bool" then
      value = values.boolean(graph:integer({ op = "move", values.bit(value) }, 0, 1))
    elseif changing[slot] and values.kind(value) == "boxed" then
      value = boxed.new(value.class, graph:integer { op = "move", value[1] })
    elseif changing[slot] then
      value = graph:integer { op = "move", value }
    end
    widened.values[slot] = value
  end
  return widened
end

--- Ends the current block with the loop's back edge, which assigns `from` to the loop's variables `to`.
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
---@field changing table<integer, boolean> the slots that this attempt widens
---@field found table<integer, boolean> the slots that changed in this attempt or an earlier one
---@field run perfbpf.compiler.Run

--- Lowers the body once, as the body of a real loop.
---@param lowering perfbpf.compiler.Lowering
---@param attempt perfbpf.compiler.Attempt
---@return "done"|"again"|"unroll" verdict "again" when more slots turn out to change
local function lower_body(lowering, attempt)
  local graph, step, loop, op = lowering.graph, lowering.step, attempt.loop, attempt.op
  local frame, site = step.frame, graph.site
  local end_pc = op.target - 1
  local before = widen(graph, attempt.slots, attempt.changing)
  local index = graph:integer({ op = "move", loop.index }, math.min(loop.index, loop.last),
    math.max(loop.index, loop.last))
  index.tracked = true
  graph.weight = graph.weight * loop.rounds
  local head = graph:new_block(graph.block)
  graph:jump(head)
  head.loop = true
  graph.block = head
  local path = paths.from_slots(before, head)
  lowering:proceed(paths.fork(path, assume_within(graph, loop, index)), op.target)
  path.block = graph.block
  path.registers[op.to + VISIBLE_INDEX] = index
  lowering:proceed(path, op.next)
  attempt.run(lowering, frame, end_pc)
  lowering.step, graph.site = step, site
  local ended = frame.waiting[end_pc] or {}
  frame.waiting[end_pc] = nil
  local verdict = "done"
  for _, round in ipairs(paths.merge(graph, ended, attempt.live, frame.roots)) do
    local after = paths.slots(round, attempt.live, frame.roots)
    if paths.shape(after) ~= paths.shape(before) then
      return "unroll"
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
          return "unroll"
        end
        attempt.found[slot] = true
        verdict = "again"
      end
    end
    go_round(graph, head, from, to)
  end
  return verdict
end

---@param list any[]
---@param length integer
local function truncate(list, length)
  for index = #list, length + 1, -1 do
    list[index] = nil
  end
end

--- Tries to keep the loop as a loop. If that fails, nothing of the attempt remains.
---@param lowering perfbpf.compiler.Lowering
---@param attempt perfbpf.compiler.Attempt
---@return boolean rolled
local function roll(lowering, attempt)
  local graph, step = lowering.graph, lowering.step
  local frame, block, site, weight = step.frame, graph.block, graph.site, graph.weight
  local waiting, instruction_count, return_count = frame.waiting, #block, #frame.returns
  local effects, use_count = graph.effects, #lowering.uses
  while true do
    frame.waiting = {}
    attempt.found = paths.copy(attempt.changing)
    local succeeded, verdict = pcall(lower_body, lowering, attempt)
    local exits = frame.waiting
    lowering.step, frame.waiting, graph.site, graph.weight = step, waiting, site, weight
    -- A refusal, which is a table, only ends the attempt: the body may compile once it is unrolled.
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
    truncate(block, instruction_count)
    truncate(frame.returns, return_count)
    truncate(lowering.uses, use_count)
    graph.block, graph.effects = block, effects
    attempt.changing = attempt.found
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
  path.block = graph.block
  path.registers[register] = loop
  path.registers[register + VISIBLE_INDEX] = loop.index
  lowering:proceed(path, body)
  graph.block = Graph.dead_block()
end

---@param lowering perfbpf.compiler.Lowering
---@param op perfbpf.compiler.Operation
---@param run perfbpf.compiler.Run
function loops.for_start(lowering, op, run)
  local graph, step = lowering.graph, lowering.step
  local loop = describe(lowering, op)
  if not loop then
    step.path.block = graph.block
    graph.block = Graph.dead_block()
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
