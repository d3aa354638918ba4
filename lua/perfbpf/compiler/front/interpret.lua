-- Abstract interpretation of a function's bytecode: it runs on what is known of each value while
-- compiling (values.lua), and what only the kernel can compute is added to the graph. Calls are inlined.
local Graph = require "perfbpf.compiler.graph"
local Lowering = require "perfbpf.compiler.front.lowering"
local liveness = require "perfbpf.compiler.front.liveness"
local loops = require "perfbpf.compiler.front.loops"
local operations = require "perfbpf.compiler.front.operations"
local paths = require "perfbpf.compiler.front.paths"
local source = require "perfbpf.compiler.source"
local undump = require "perfbpf.compiler.front.undump"
local values = require "perfbpf.compiler.values"

local interpret = {}

local DEEPEST_CALL, MOST_PATHS, MOST_STEPS = 32, 1024, 400000
-- Up to MOST_APART paths pass these operations without being joined. A function's `return a < b` then
-- branches straight into its caller's `if`, and the boolean is never computed.
local PASSED_APART = { jump = true, test = true, leave = true }
local MOST_APART = 4

--- Writes an outcome's results to the operation's registers, and queues its path at the next operation.
---@param lowering perfbpf.compiler.Lowering
---@param operation perfbpf.compiler.Operation
---@param outcome perfbpf.compiler.Outcome
local function deliver(lowering, operation, outcome)
  local path, to = outcome.path, operation.to
  local count = operation.results or 1
  local consumes_open_list, opens_list = operation.count == -1, count < 0
  if consumes_open_list then
    path.open, path.top = nil, nil
  end
  if opens_list then
    count = #outcome
    path.open, path.top = to, to + count - 1
  end
  if to then
    for index = 1, count do
      Lowering.write(path, to + index - 1, (opens_list and values.or_nil or values.adjusted)(outcome[index]))
    end
  end
  lowering:proceed(path, operation.next)
end

--- Records what an operation returned as one more outcome of the step, unless no run gets that far.
---@param step perfbpf.compiler.Step
---@param graph perfbpf.compiler.Graph
---@param succeeded boolean
---@param ... any the operation's results, or its error
local function conclude(step, graph, succeeded, ...)
  if not succeeded and ... ~= Lowering.ABANDONED then
    error(..., 0)
  elseif succeeded and not graph.block.dead then
    step.path.block = graph.block
    table.insert(step.outcomes, { path = step.path, ... })
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param step perfbpf.compiler.Step
---@param operation perfbpf.compiler.Operation
local function take_step(lowering, step, operation)
  lowering.step = step
  lowering.steps = lowering.steps + 1
  lowering.graph.block = step.path.block
  if lowering.steps > MOST_STEPS or lowering.graph.effects > Graph.MOST_INSTRUCTIONS then
    lowering:refuse("the function is too large for the kernel once its loops are unrolled "
      .. "and its calls inlined; make the loops shorter")
  end
  local lower = operations[operation.name] or loops[operation.name]
  conclude(step, lowering.graph, pcall(lower, lowering, operation, interpret.run))
  lowering.step = step
  for _, outcome in ipairs(step.outcomes) do
    deliver(lowering, operation, outcome)
  end
end

--- The worklist loop: advances the waiting paths until all have reached `stop`. The lowest pc goes first,
--- so that the paths which are going to meet at an operation have all arrived when it is lowered.
---@param lowering perfbpf.compiler.Lowering
---@param frame perfbpf.compiler.Frame
---@param stop number
function interpret.run(lowering, frame, stop)
  local graph, prototype = lowering.graph, frame.prototype
  while true do
    local pc = math.huge
    for reached in next, frame.waiting do
      if reached < pc then
        pc = reached
      end
    end
    if pc >= stop then
      return
    end
    local arrived, operation = frame.waiting[pc], prototype.code[pc]
    frame.waiting[pc] = nil
    local site = source.attributed(frame.callee.value) or { source = prototype.source, line = operation.line }
    graph.site = site
    local most_apart = PASSED_APART[operation.name] and MOST_APART or 1
    if #arrived > most_apart then
      arrived = paths.merge(graph, arrived, liveness.at(prototype, pc), frame.roots)
    end
    if #arrived > MOST_PATHS then
      lowering:refuse("too many values may each be one of several strings, tables or structs here; "
        .. "finish with one before you get the next")
    end
    local shared = {}
    for _, path in ipairs(arrived) do
      if not path.block.dead then
        graph.site = site
        take_step(lowering,
          { frame = frame, pc = pc, path = path, outcomes = {}, shared = shared, again = arrived }, operation)
      end
    end
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param callee perfbpf.compiler.Value
---@param heap table
---@return perfbpf.compiler.Frame
local function new_frame(lowering, callee, heap)
  local caller = lowering.step and lowering.step.frame
  local active = caller
  while active do
    if active.callee == callee or active.depth == DEEPEST_CALL then
      lowering:refuse("the kernel cannot run recursion; write a for loop with constant bounds")
    end
    active = active.caller
  end
  local roots = {}
  for object in next, heap do
    roots[#roots + 1] = object
  end
  table.sort(roots, function(a, b) return a.serial < b.serial end)
  return {
    prototype = callee.prototype or undump.prototype(callee.value), callee = callee,
    caller = caller, called_at = lowering.graph.site, depth = caller and caller.depth + 1 or 1,
    roots = roots, copies = caller and loops.copies(lowering.step) or 1, waiting = {}, returns = {},
  }
end

--- Inlines a call in the current block. Gives each way in which it returns.
---@param lowering perfbpf.compiler.Lowering
---@param callee perfbpf.compiler.Value
---@param arguments perfbpf.compiler.Value[]
---@param heap table
---@return perfbpf.compiler.Outcome[]
function interpret.inline(lowering, callee, arguments, heap)
  local graph, step, site = lowering.graph, lowering.step, lowering.graph.site
  local frame = new_frame(lowering, callee, heap)
  local named = frame.prototype.parameters
  local registers = {}
  for index = 1, math.min(named, #arguments) do
    registers[index - 1] = values.adjusted(arguments[index])
  end
  frame.varargs = table.move(arguments, named + 1, #arguments, 1, {})
  frame.waiting[1] = { { block = graph.block, registers = registers, heap = paths.copy(heap) } }
  interpret.run(lowering, frame, math.huge)
  lowering.step, graph.site = step, site
  graph.block = Graph.dead_block()
  return frame.returns
end

return interpret
