-- Gives the time of threads to stacks. A span off the CPUs goes whole to the stack with which it began.
-- A thread's time on them is known exactly too, and is shared out among its samples of the clock.
local snapshot = require "perfbpf.tools.profile.time.snapshot"

local ledger = {}

-- Every switch passes through these, so they would be the top of every stack.
local SCHEDULER = {
  "^_*schedule$", "^preempt_schedule", "^prepare_task_switch", "^context_switch$", "^__switch_to",
  "^_*perf_event_task_sched_out", "^_*perf_sw_event",
}

---@class perfbpf.tools.Thread
---@field root integer? the node of its name
---@field running integer? nanoseconds
---@field clocked table<integer, { samples: integer, period: integer }>? by node; `period` is their sum

---@class perfbpf.tools.TimeLedger
---@field collector perfbpf.tools.Collector
---@field is_wall boolean otherwise only blocked time goes to stacks
---@field has_stacks boolean whether switches are sampled
---@field time table<perfbpf.tools.ThreadState, integer>
---@field weight integer what has gone to stacks
---@field stackless table<string, integer> the part of that which has only a stand-in, by its name
---@field private leaves table<perfbpf.tools.ThreadState, table<integer, integer>> by the sample's node
local Ledger = {}
Ledger.__index = Ledger

ledger.NO_STACK, ledger.STACK_LOST, ledger.NOT_SAMPLED = "[no stack]", "[stack lost]", "[not sampled]"

---@param collector perfbpf.tools.Collector
---@param is_wall boolean
---@param has_stacks boolean
---@return perfbpf.tools.TimeLedger
function ledger.new(collector, is_wall, has_stacks)
  return setmetatable({
    collector = collector, is_wall = is_wall, has_stacks = has_stacks, weight = 0,
    time = { running = 0, blocked = 0, preempted = 0, lost = 0 },
    stackless = { [ledger.NO_STACK] = 0, [ledger.STACK_LOST] = 0, [ledger.NOT_SAMPLED] = 0 },
    leaves = { blocked = {}, preempted = {}, lost = {} },
  }, Ledger)
end

---@param frame perfbpf.Frame
---@return boolean
local function is_scheduler(frame)
  for _, pattern in ipairs(SCHEDULER) do
    if frame.kind == "kernel" and frame.name:find(pattern) then
      return true
    end
  end
  return false
end

--- The node that takes a span: without the scheduler's frames, and in a wall profile with its state.
---@private
---@param node integer
---@param state perfbpf.tools.ThreadState
---@return integer
function Ledger:leaf_of(node, state)
  local collector = self.collector
  local parent, location = collector:parent(node)
  while is_scheduler(location.frame) do
    node = parent
    parent, location = collector:parent(node)
  end
  if self.is_wall then
    return collector:child(node, collector.namer:place("state", nil, "[" .. state .. "]"))
  end
  return node
end

--- Fixes the name that a thread's time goes under, since that time is charged late.
---@param thread perfbpf.tools.Thread
function Ledger:keep_name(thread)
  thread.root = thread.root or snapshot.root_of(self.collector, thread.pid, thread.tid)
end

--- The node of one frame that stands in for a stack.
---@private
---@param thread perfbpf.tools.Thread
---@param name string
---@param nanoseconds integer
---@return integer
function Ledger:stand_in(thread, name, nanoseconds)
  self.stackless[name] = self.stackless[name] + nanoseconds
  self:keep_name(thread)
  return self.collector:child(thread.root, self.collector.namer:place("user", nil, name))
end

---@param thread perfbpf.tools.Thread
---@param state perfbpf.tools.ThreadState
---@param node perfbpf.tools.SpanStack
---@param nanoseconds integer
function Ledger:charge(thread, state, node, nanoseconds)
  self.time[state] = self.time[state] + nanoseconds
  if state == "running" then
    thread.running = (thread.running or 0) + nanoseconds
  elseif state == "blocked" or self.is_wall then
    if state == "lost" or not node then
      local is_lost = state == "lost" or node == nil and self.has_stacks
      node = self:stand_in(thread, is_lost and ledger.STACK_LOST or ledger.NO_STACK, nanoseconds)
    end
    local leaves = self.leaves[state]
    leaves[node] = leaves[node] or self:leaf_of(node, state)
    self.collector:add(leaves[node], thread.tid, 1, nanoseconds)
    self.weight = self.weight + nanoseconds
  end
end

--- Takes a sample of the clock.
---@param thread perfbpf.tools.Thread
---@param node integer
---@param period integer
function ledger.clock(thread, node, period)
  thread.clocked = thread.clocked or {}
  local sum = thread.clocked[node] or { samples = 0, period = 0 }
  thread.clocked[node], sum.samples, sum.period = sum, sum.samples + 1, sum.period + period
end

--- Shares out the running time of a thread that has no more spans. No sample gets more than its period.
---@param thread perfbpf.tools.Thread
function Ledger:settle(thread)
  if not self.is_wall then
    return
  end
  local left, periods, clocked = thread.running or 0, 0, thread.clocked or {}
  self.weight = self.weight + left
  for _, sum in pairs(clocked) do
    periods = periods + sum.period
  end
  for node, sum in pairs(clocked) do
    local share = left >= periods and sum.period or math.floor(left * (sum.period / periods))
    self.collector:add(node, thread.tid, sum.samples, share)
    left, periods = left - share, periods - sum.period
  end
  if left > 0 then
    self.collector:add(self:stand_in(thread, ledger.NOT_SAMPLED, left), thread.tid, 0, left)
  end
end

return ledger
