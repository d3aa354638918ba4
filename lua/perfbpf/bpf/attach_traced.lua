-- Attaches programs to a tracepoint or a probe. The kernel runs such a program on every hit,
-- whichever event carries it, so each site gets one event, which is never inherited.
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local notes = require "perfbpf.util.notes"
local rules = require "perfbpf.bpf.attach_rules"
local targets = require "perfbpf.system.target"

local attach_tracing = {}

local IN_USER_SPACE = { uprobe = true, uretprobe = true, usdt = true }
local IS_PROCESS = { process = true, child = true }

---@param target perfbpf.system.Target
---@return boolean
local function is_everything(target)
  return target.kind == "cpus" and (not target.cpus or #target.cpus == #cpus.online())
end

--- The task to open the event for, or -1. A uprobe opened for a task fires in its whole process.
---@param job perfbpf.bpf.AttachJob
---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@return integer?, string?, integer?
function attach_tracing.task_of(job, program, spec)
  local target, in_user_space = job.target, IN_USER_SPACE[spec.kind]
  if job.options.filtered or is_everything(target) then
    return in_user_space and job.options.filtered and target.tid or -1
  elseif not in_user_space or target.cpus or not IS_PROCESS[target.kind] then
    local reason = rules.unhonoured(spec, targets.describe(target))
    return rules.refuse(program, spec, reason, errno.EOPNOTSUPP)
  end
  local allowed, message, code = notes.fallback(job.notes, job.options.strict, ("program '%s' on "
    .. "%s sees the threads of %s but not its children; pb.probe follows those too"):format(
    program.name, spec.name, targets.describe(target)))
  return allowed and target.pid, message, code
end

---@param job perfbpf.bpf.AttachJob
---@param spec perfbpf.event.Spec
---@param variant table
---@param program perfbpf.Program
---@return true?, string?, integer?
function attach_tracing.attach(job, spec, variant, program)
  local pid, message, code = attach_tracing.task_of(job, program, spec)
  if not pid then
    return nil, message, code
  end
  local attr, cpu = variant.attr:clone(), pid == -1 and cpus.online()[1] or -1
  -- The program runs even so, and a disabled event costs nothing more on a hit.
  attr.disabled, attr.inherit = true, false
  local event, _, failure = job.guard:hold(core.perf_event_open(attr, pid, cpu, nil, 0))
  if not event then
    local explain = require("perfbpf.perf.diagnose").explain
    return nil, explain(spec, attr, pid, cpu, nil, failure), failure
  end
  return rules.set_program(program, spec, event)
end

return attach_tracing
