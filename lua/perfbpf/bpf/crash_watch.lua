-- Tells when a target crashes under the kernel's return probe, which nothing else would point to.
local Map = require "perfbpf.bpf.map"
local compile = require "perfbpf.bpf.compile"
local filters = require "perfbpf.bpf.filter"
local k = require "perfbpf.compiler.k"
local notes = require "perfbpf.util.notes"

local crash_watch = {}

local SIGILL, SIGABRT, SIGBUS, SIGSEGV = 4, 6, 7, 11
local NAMES = { [SIGILL] = "SIGILL", [SIGABRT] = "SIGABRT", [SIGBUS] = "SIGBUS", [SIGSEGV] = "SIGSEGV" }
local DEFAULT_ACTION = 0

--- Starts watching. The job's guard takes what must be closed to stop.
---@param job perfbpf.bpf.AttachJob
---@param names string[] of the probes
---@return fun()? review adds the note to the job's, if there has been a crash
---@return string? message
---@return integer? errno
function crash_watch.start(job, names)
  local filter, message, code = job.guard:hold(filters.open(job.target, job.options.inherit))
  if not filter then
    return nil, message, code
  end
  local last ---@type table?
  last, message, code =
    job.guard:hold(Map.open { type = "array", name = "pb_crash", value = "u32", max_entries = 1 })
  if not last then
    return nil, message, code
  end
  local has_fallen_back = (job.specs[1].fallbacks or {})[1] ~= nil
  local in_target = assert(filter.test)
  local hook, reason, hook_code = job.guard:hold(compile.hook("signal_deliver", function()
    local signal = k.arg(1)
    local is_crash = signal == SIGILL or signal == SIGABRT or signal == SIGBUS or signal == SIGSEGV
    if is_crash and in_target() and k.read("u64", k.arg(3)) == DEFAULT_ACTION then
      last:set(0, signal)
    end
  end))
  return hook and function()
    local signal = not last.closed and NAMES[last:get(0)]
    if signal then
      notes.add(job.notes, ("a process of the target died of %s under %s, which may be the cause: the "
        .. "kernel's return probe breaks exceptions and switches of stacks. Probe the entry alone%s")
        :format(signal, table.concat(names, ", "), has_fallen_back and "" or ', or try returns = "in_place"'))
    end
  end, reason, hook_code
end

return crash_watch
