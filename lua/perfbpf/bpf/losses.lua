-- What a compiled program lost while it ran, as counts and as notes: failed runs, dropped writes,
-- strings that it could not read, and hits that its filter turned away.
local Causes = require "perfbpf.compiler.causes"
local errno = require "perfbpf.util.errno"
local notes = require "perfbpf.util.notes"
local source = require "perfbpf.compiler.source"
local text = require "perfbpf.util.text"

local losses = {}

local FULL = "it is full; raise max_entries, which is %d"
local RING_FULL = "a ring was full; give it %s, or read it sooner and do less for each record"
local DELETED = "the entry was deleted while the run was adding it"
local NO_STACK_ROOM = "it is full, or another stack has the same hash; raise max_entries, which is %d"

-- Why a map refused a write: by its type and the errno, or else by the errno alone. A ringbuf gives none.
local REFUSALS_BY_TYPE = {
  ringbuf = { [0] = RING_FULL:format("a larger size") },
  perf_event_array = {
    [errno.ENOSPC] = RING_FULL:format("more pages"),
    [errno.ENOENT] = "it had no reader; call its reader method before the probe starts",
    [errno.E2BIG] = "it has only %d slots, and none for that CPU; give it no max_entries",
    [errno.EINVAL] = "that CPU's slot holds no bpf-output event",
    [errno.EOPNOTSUPP] = "that CPU's slot holds an event that was not running there",
  },
  stack_trace = { [errno.EEXIST] = NO_STACK_ROOM, [errno.ENOMEM] = NO_STACK_ROOM },
}
local REFUSALS = {
  [errno.E2BIG] = FULL, [errno.ENOSPC] = FULL,
  [errno.ENOMEM] = "the kernel had no free entry at that moment; raise max_entries, which is %d",
  [errno.EBUSY] = "the run had interrupted another use of the map on its CPU",
  [0] = DELETED, [errno.EEXIST] = DELETED,
}

---@param map perfbpf.compiler.Map
---@param code integer
---@return string
local function why_refused(map, code)
  local reason = (REFUSALS_BY_TYPE[map.type] or REFUSALS)[code] or REFUSALS[code]
  return reason and reason:format(map.max_entries) or "the kernel gave errno " .. code
end

---@param cause perfbpf.compiler.Cause
---@param code integer the errno of the last write that was refused
---@return string
local function sentence_on(cause, code)
  local place, reason = source.where(cause.sites[1]), cause.reason
  for depth = 2, #cause.sites do
    place = ("%s, called from %s"):format(place, source.where(cause.sites[depth]))
  end
  local what
  if cause.kind == "unread" then
    return text.printable(("%s: %s"):format(place, reason))
  elseif type(reason) == "table" then
    what = ("writes to the %s were dropped, as %s"):format(reason.origin:label(), why_refused(reason, code))
  else
    what = (cause.kind == "errors" and "runs of the function ended here: " or "runs were dropped: ") .. reason
  end
  return text.printable(("%s: %s (link:stats().%s counts them)"):format(place, what, cause.kind))
end

--- A map's note is its own too, so that it is heard once however many programs and readers it has.
---@param program perfbpf.Program
---@param cause perfbpf.compiler.Cause
---@param code integer
---@param is_new boolean its count has grown since it was last noted
local function note_cause(program, cause, code, is_new)
  local note_refusal = type(cause.reason) == "table" and cause.reason.note_refusal
  if note_refusal then
    notes.adopt(program.notes, note_refusal(code, is_new))
    return
  end
  local sentence, map = sentence_on(cause, code), type(cause.reason) == "table" and cause.reason.origin
  if not map then
    return notes.add(program.notes, sentence)
  elseif map.type == "ringbuf" or map.type == "perf_event_array" and code == errno.ENOSPC then
    notes.adopt(map.overflows, sentence)
  end
  notes.adopt(program.notes, sentence)
  notes.add(map.notes, sentence)
end

--- Gives a compiled program its `statistics`, `note_losses` and `is_all_turned_away`.
---@param program perfbpf.Program
---@param compiled perfbpf.compiler.Compiled
---@param maps table<perfbpf.compiler.Map, perfbpf.Map>
function losses.count_in(program, compiled, maps)
  local causes, counters, verdicts = compiled.causes, maps[compiled.counters], maps[compiled.verdicts]

  ---@param visit fun(cause: perfbpf.compiler.Cause, count: integer, code: integer)
  local function each_loss(visit)
    local bytes = counters and not counters.closed and counters:get(0) -- none if no run can fail
    for _, cause in ipairs(bytes and causes or {}) do
      local count, status = Causes.COUNTER_FORMAT:unpack(bytes, cause.offset + 1)
      if count > 0 then
        visit(cause, count, -status)
      end
    end
  end

  function program.statistics()
    local totals = { errors = 0, dropped = 0 }
    each_loss(function(cause, count)
      if cause.kind ~= "unread" then
        totals[cause.kind] = totals[cause.kind] + count
      end
    end)
    return totals
  end

  local noted = {}
  function program.note_losses()
    each_loss(function(cause, count, code)
      local is_new = noted[cause] ~= count
      noted[cause] = count
      note_cause(program, cause, code, is_new)
    end)
  end

  program.is_all_turned_away = verdicts and function()
    local passed, turned_away = table.unpack(verdicts.closed and {} or verdicts:get(0))
    return passed == 0 and turned_away ~= 0
  end
end

-- These always fire in the task that caused them, so a target that has no hits caused none.
local KINDS_IN_OWN_TASK = { uprobe = true, uretprobe = true, usdt = true }
local TRACEPOINTS_IN_OWN_TASK = {
  "^syscalls:", "^raw_syscalls:", "^exceptions:", "^task:", "^mmap:", "^mmap_lock:",
  "^signal:signal_deliver$", "^sched:sched_process_fork$", "^sched:sched_process_ex",
  "^sched:sched_process_wait$",
  "^rawtracepoint:sys_e", "^rawtracepoint:page_fault_", "^rawtracepoint:task_", "^rawtracepoint:mmap_lock_",
  "^rawtracepoint:signal_deliver$", "^rawtracepoint:sched_process_fork$", "^rawtracepoint:sched_process_ex",
  "^rawtracepoint:sched_process_wait$",
}

--- Whether an event may fire for a target while another task is running, as in an interrupt.
---@param spec perfbpf.event.Spec
---@return boolean
function losses.may_fire_elsewhere(spec)
  for _, pattern in ipairs(TRACEPOINTS_IN_OWN_TASK) do
    if (spec.tracepoint or spec.probe_name or ""):find(pattern) then
      return false
    end
  end
  return not KINDS_IN_OWN_TASK[spec.kind]
end

--- What `pb.probe` attached.
---@class perfbpf.bpf.Probed
---@field programs perfbpf.Program[]
---@field filter? perfbpf.bpf.Filter
---@field quiet? boolean no notes on failed, dropped or missed runs, as the caller words its own

--- Makes a probe's link account for its programs and its filter.
---@param link perfbpf.Link
---@param probed perfbpf.bpf.Probed
function losses.watch(link, probed)
  link.filter = probed.filter
  for _, program in ipairs(probed.programs) do
    program.quiet, program.notes = probed.quiet, link.notes
  end
  function link.statistics()
    local totals = { errors = 0, dropped = 0, untracked = probed.filter and probed.filter:untracked() or 0 }
    for _, program in ipairs(probed.programs) do
      for name, count in pairs(program.statistics()) do
        totals[name] = totals[name] + count
      end
    end
    return totals
  end
end

return losses
