-- What a reader of a profile should know about its stacks and names.
local format = require "perfbpf.util.format"
local nameless = require "perfbpf.symbols.nameless"
local text = require "perfbpf.util.text"
local thread_starts = require "perfbpf.symbols.thread_starts"
local unwinding = require "perfbpf.tools.unwinding"

local caveats = {}

-- By frame pointers, every process has a few such stacks, from the dynamic loader or the C library.
-- Unwound, it has a few from while it was being loaded.
local CUT_SHARE_BY_FRAME_POINTERS, CUT_SHARE_UNWOUND = 0.1, 0.02
local FEWEST_CUT_UNWOUND = 5

-- A register that is no frame pointer may lead in a circle, which also fills the kernel's chain.
local FULL_CHAINS_SHARE = 0.005
local UNMAPPED_SHARE = 0.02

local CUT_BY_FRAME_POINTERS = "%s of the stacks are cut short for want of frame pointers, in %s; to see "
  .. "the callers, build with -fno-omit-frame-pointer, or "
local CUT_UNWOUND = "%s of the stacks are cut short in %s, where "
local CAUSES_OF_CUTS = {
  not_copied = "the kernel's copy ends at a page that was never touched, or the callers are on another "
    .. "stack; only -fno-omit-frame-pointer leads past that",
  no_caller = "a return address leads to no code, as when a return probe of the kernel's has replaced it",
  no_table = "neither an unwind table nor a frame pointer leads on",
  no_file = "the unwind table is in a file that is not here",
}
local JIT_REMEDY = "; have generated code keep its frame pointer (Java: -XX:+PreserveFramePointer)"

-- How far a node's stack is accounted for. Otherwise its state is a cut.
local IN_THREAD, IN_GAP, WHOLE, TRUNCATED = "in thread", "in a gap", "whole", "truncated"

---@class perfbpf.tools.Cut
---@field frame perfbpf.Frame the outermost in user space
---@field cause "not_copied"|"no_caller"|"no_table"|"no_file"

---@param above string|perfbpf.tools.Cut the state of the node's parent
---@param location perfbpf.symbols.Location
---@param collector perfbpf.tools.Collector
---@return string|perfbpf.tools.Cut
local function state_below(above, location, collector)
  local frame = location.frame
  if above == TRUNCATED or location == collector.truncated then
    return TRUNCATED
  elseif above == WHOLE or collector.entries[location] or frame.kind == "lua" then
    return WHOLE
  elseif location.problem and collector.unwinding.is_recorded and not collector.unwinding.stack_size then
    return WHOLE -- for all that is known, as without the file no start of a thread has its name
  elseif above == IN_THREAD and location == collector.unknown then
    return IN_GAP
  elseif frame.kind == "kernel" or not frame.module then
    return above
  elseif above == IN_GAP then
    return { frame = frame, cause = "not_copied" }
  elseif above == IN_THREAD and location.problem and collector.unwinding.is_recorded then
    return { frame = frame, cause = "no_file" }
  elseif above == IN_THREAD then
    return { frame = frame, cause = collector.with_rules[location] and "no_caller" or "no_table" }
  end
  ---@cast above perfbpf.tools.Cut
  return not collector.unwinding.stack_size and thread_starts.may_be_in_libc(above.frame) and WHOLE or above
end

--- Its figures are weights: samples, or nanoseconds.
---@class perfbpf.tools.Survey
---@field total integer
---@field cut table<string, integer> by the module in which their stacks end too soon
---@field causes table<string, integer> of those cuts
---@field cut_samples integer
---@field truncated integer
---@field innermost table<perfbpf.symbols.Location, integer>

---@param counted perfbpf.tools.Counted
---@param collector perfbpf.tools.Collector
---@return perfbpf.tools.Survey
local function survey(counted, collector)
  local tree, unit, states = counted.tree, counted.is_timed and "events" or "samples", {}
  local found = {
    total = counted[unit], cut = {}, causes = {}, cut_samples = 0, truncated = 0, innermost = {},
  }
  local weights = tree[unit]
  local parents, locations, innermost = tree.parent, tree.location, found.innermost
  for node = 1, tree.size do
    local above, location, weight = states[parents[node]], locations[node], weights[node]
    local state = above and state_below(above, location, collector) or IN_THREAD
    states[node] = state
    if weight > 0 then
      innermost[location] = (innermost[location] or 0) + weight
      if state == TRUNCATED then
        found.truncated = found.truncated + weight
      elseif type(state) == "table" then
        local name = text.base_name(state.frame.module)
        found.cut[name] = (found.cut[name] or 0) + weight
        found.causes[state.cause] = (found.causes[state.cause] or 0) + weight
        found.cut_samples = found.cut_samples + tree.samples[node]
      end
    end
  end
  return found
end

---@param found perfbpf.tools.Survey
---@return string
local function chief_cause(found)
  local chief = "no_table"
  for cause, weight in pairs(found.causes) do
    chief = weight > (found.causes[chief] or 0) and cause or chief
  end
  return CAUSES_OF_CUTS[chief] .. (found.cut["[jit]"] and JIT_REMEDY or "")
end

---@param found perfbpf.tools.Survey
---@param counted perfbpf.tools.Counted
---@param chosen perfbpf.tools.Unwinding
---@return string?
local function on_cut_stacks(found, counted, chosen)
  if chosen.stack_size then
    local sentence = CUT_UNWOUND .. chief_cause(found)
    return (counted.is_timed or found.cut_samples >= FEWEST_CUT_UNWOUND)
      and nameless.summarise(sentence, found.cut, found.total, CUT_SHARE_UNWOUND) or nil
  elseif chosen.is_without_pointers then
    return nil
  end
  -- Those that the kernel's limit cut have a note of their own.
  local share = CUT_SHARE_BY_FRAME_POINTERS + counted.full_chains / math.max(counted.samples, 1)
  local note = nameless.summarise(CUT_BY_FRAME_POINTERS, found.cut, found.total, share)
  if note and chosen.is_recorded then
    return note .. 'record with unwind = "dwarf" (perf record --call-graph dwarf)'
  end
  return note and note .. (chosen.why_not and "unwind them: " .. chosen.why_not or 'give unwind = "dwarf"')
end

---@param truncated integer
---@param total integer
---@param chosen perfbpf.tools.Unwinding
---@return string
local function on_truncated_stacks(truncated, total, chosen)
  local stack_size, remedy = chosen.stack_size --[[@as integer]], "raise stack_size, up to 65536"
  if stack_size >= unwinding.LARGEST_STACK_SIZE then
    remedy = "stack_size can be no larger, so only frame pointers reach further"
  elseif chosen.is_recorded then
    remedy = "record with a larger stack_size (perf record --call-graph dwarf,65528)"
  end
  return ("%s of the stacks are deeper than the %s bytes that were copied, and have [truncated] in place "
    .. "of their outer callers; %s")
    :format(format.percent(truncated, total), format.number(stack_size), remedy)
end

---@param counted perfbpf.tools.Counted
---@param collector perfbpf.tools.Collector
---@return string[] sentences
function caveats.find(counted, collector)
  local found, chosen = survey(counted, collector), collector.unwinding
  local sentences = { on_cut_stacks(found, counted, chosen) }
  if found.truncated > 0 and chosen.stack_size then
    sentences[#sentences + 1] = on_truncated_stacks(found.truncated, found.total, chosen)
  end
  for _, sentence in ipairs(nameless.functions(found.innermost, found.total, collector.namer)) do
    sentences[#sentences + 1] = sentence
  end
  local unmapped = chosen.is_recorded and found.innermost[collector.unknown] or 0
  if unmapped > found.total * UNMAPPED_SHARE then
    sentences[#sentences + 1] = ("%s of the samples lie in no mapping that the recording lists, as when such "
      .. "records were lost or overwritten"):format(format.percent(unmapped, found.total))
  end
  if counted.full_chains > collector:seen() * FULL_CHAINS_SHARE then
    sentences[#sentences + 1] = ("%s of the stacks reach the limit of %d frames and lack their "
      .. "outer callers; raise kernel.perf_event_max_stack")
      :format(format.percent(counted.full_chains, collector:seen()), collector.deepest)
  end
  return sentences
end

return caveats
