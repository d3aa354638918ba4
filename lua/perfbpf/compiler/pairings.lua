-- The ways to tell one call under way from all others, alike at its entry and at its return. A call is
-- known by its place, so one that longjmp or an exception has left is simply replaced by the next one there.
local ctx = require "perfbpf.compiler.builtins.ctx"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local task = require "perfbpf.compiler.builtins.task"

local pairings = {}

--- Gives the words of a call's key. The first is the event's index, shifted to leave its low byte free.
---@alias perfbpf.compiler.CallKey
---| fun(lowering: perfbpf.compiler.Lowering, is_return: boolean): perfbpf.compiler.Operand[]

---@class perfbpf.compiler.Pairing
---@field key perfbpf.compiler.CallKey
---@field key_words integer
---@field admit? fun(lowering: perfbpf.compiler.Lowering) ends the entries whose returns will not be seen
---@field assume_tail_call? fun(lowering: perfbpf.compiler.Lowering): perfbpf.compiler.Block as Graph:assume
---@field call_number? fun(lowering: perfbpf.compiler.Lowering): any which the return's must match
---@field unreturned? string for calls that always return: the clause for the note on one that was not seen to

--- Where the kernel's `struct task_struct` and `struct uprobe_task` keep what the pairings read.
---@alias perfbpf.compiler.TaskOffsets
---| { group_leader: integer, start_time: integer, utask: integer?, depth: integer? }

--- The kernel's MAX_URETPROBE_DEPTH.
pairings.DEEPEST = 64

local alu = integers.alu
local WORD, PAGE_MASK = 8, 0xfff
local STACK_TOP = 8 -- where a goroutine's struct has it
local TOO_DEEP = ("the kernel keeps only %d pending returns for each thread, and this call was deeper; "
  .. 'returns = "in_place" has no such limit'):format(pairings.DEEPEST)
local MISSED_RETURN = "the kernel missed a call's return, as a kretprobe follows only a few calls at once "
  .. "for each CPU; fexit: has no such limit"

--- Ends the runs in a block, as dropped.
---@param lowering perfbpf.compiler.Lowering
---@param block perfbpf.compiler.Block
---@param reason string
function pairings.drop(lowering, block, reason)
  local graph = lowering.graph
  local current = graph.block
  graph.block = block
  lowering:count_drop(reason)
  graph:exit(lowering.context.default_result)
  graph.block = current
end

--- A field of a struct, which is a word unless its size is given.
---@param graph perfbpf.compiler.Graph
---@param helper "probe_read_kernel"|"probe_read_user"
---@param base perfbpf.compiler.Operand
---@param offset integer
---@param size? integer
---@return perfbpf.compiler.Operand
local function peek(graph, helper, base, offset, size)
  return (memory.peek(graph, helper, alu(graph, "add", base, offset), size or WORD))
end

---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Operand
local function event_of(lowering)
  return alu(lowering.graph, "shl", lowering.context.event_index(lowering), 8)
end

--- The stack pointer as it was at the entry.
---@param lowering perfbpf.compiler.Lowering
---@param has_returned boolean
---@return perfbpf.compiler.Operand
local function frame_of(lowering, has_returned)
  local has_popped = has_returned and not ctx.architecture(lowering).link
  return alu(lowering.graph, "sub", ctx.saved(lowering, "sp"), has_popped and WORD or 0)
end

--- The event and the process. With its time of birth, a forked child that is given a dead process's id
--- cannot return from that one's calls.
---@param lowering perfbpf.compiler.Lowering
---@param offsets perfbpf.compiler.TaskOffsets?
---@return perfbpf.compiler.Operand, perfbpf.compiler.Operand
local function owner_of(lowering, offsets)
  local graph, birth = lowering.graph, 0 ---@type perfbpf.compiler.Graph, perfbpf.compiler.Operand
  if offsets then
    local leader = peek(graph, "probe_read_kernel", task.task(lowering), offsets.group_leader)
    birth = peek(graph, "probe_read_kernel", leader, offsets.start_time)
  end
  return alu(graph, "bor", event_of(lowering), alu(graph, "shl", task.global_pid(lowering), 32)), birth
end

--- A thread is in one system call at most. Its task_struct outlasts an exec, which its id may not.
---@type perfbpf.compiler.CallKey
local function by_task(lowering)
  return { event_of(lowering), task.task(lowering) }
end

---@return perfbpf.compiler.Pairing
function pairings.system_call()
  return { key = by_task, key_words = 2 }
end

--- A new task starts by returning from clone, and may have the task_struct of one that ended in exit.
---@return perfbpf.compiler.Pairing
function pairings.any_system_call()
  return {
    key = by_task, key_words = 2,
    call_number = function(lowering) return lowering.context.field(lowering, "id") end,
  }
end

---@return perfbpf.compiler.Pairing
function pairings.kretprobe()
  local function key(lowering, is_return)
    return { event_of(lowering), frame_of(lowering, is_return) }
  end
  return { key = key, key_words = 2, unreturned = MISSED_RETURN }
end

--- One trampoline runs both programs, and their ctx lies in its frame.
---@return perfbpf.compiler.Pairing
function pairings.fexit()
  return { key = function(lowering) return { event_of(lowering), lowering.ctx } end, key_words = 2 }
end

--- For probes on a function's return instructions. A coroutine may return on another thread.
---@param offsets perfbpf.compiler.TaskOffsets?
---@return perfbpf.compiler.Pairing
function pairings.in_place(offsets)
  local function key(lowering)
    local owner, birth = owner_of(lowering, offsets)
    return { owner, birth, frame_of(lowering, false) }
  end
  return { key = key, key_words = 3 }
end

--- Go moves stacks, so a call's place is its goroutine and its depth there.
---@param offsets perfbpf.compiler.TaskOffsets?
---@return perfbpf.compiler.Pairing
function pairings.go(offsets)
  local function key(lowering)
    local graph, owner, birth = lowering.graph, owner_of(lowering, offsets)
    local goroutine = ctx.saved(lowering, ctx.architecture(lowering).goroutine)
    local top = peek(graph, "probe_read_user", goroutine, STACK_TOP)
    return { owner, birth, goroutine, alu(graph, "sub", top, frame_of(lowering, false)) }
  end
  return { key = key, key_words = 4 }
end

--- The kernel has swapped the return address for its trampoline's, which starts a page. Taking another call
--- for a tail call does no harm.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Block otherwise
local function assume_tail_call(lowering)
  local graph, link = lowering.graph, ctx.architecture(lowering).link
  local address = link and ctx.saved(lowering, link)
    or peek(graph, "probe_read_user", ctx.saved(lowering, "sp"), 0)
  return graph:assume(alu(graph, "band", address, PAGE_MASK), "==", 0)
end

--- For the kernel's return probe on a function of user space.
---@param offsets perfbpf.compiler.TaskOffsets?
---@return perfbpf.compiler.Pairing
function pairings.uretprobe(offsets)
  local pairing = { key_words = 3, assume_tail_call = assume_tail_call }
  function pairing.key(lowering, is_return)
    local owner, birth = owner_of(lowering, offsets)
    return { owner, birth, frame_of(lowering, is_return) }
  end
  if offsets and offsets.depth then
    -- The kernel makes the same test once the programs have run. The count covers every tool's probes.
    function pairing.admit(lowering)
      local graph = lowering.graph
      local state = peek(graph, "probe_read_kernel", task.task(lowering), assert(offsets.utask))
      local depth = peek(graph, "probe_read_kernel", state, offsets.depth, 4)
      pairings.drop(lowering, graph:assume(depth, "<", pairings.DEEPEST), TOO_DEEP)
    end
  end
  return pairing
end

return pairings
