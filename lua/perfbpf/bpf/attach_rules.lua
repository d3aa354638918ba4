-- Which attachments cannot work, and why. The kernel accepts some, and gives a bare EINVAL for the rest.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local notes = require "perfbpf.util.notes"
local proc = require "perfbpf.system.proc"
local refusal = require "perfbpf.bpf.refusal"
local targets = require "perfbpf.system.target"
local traits = require "perfbpf.event.traits"

local attach_rules = {}

local MOST_NAMED = 4
local NEVER_OVERFLOWS = { [abi.SOFTWARE.dummy] = "dummy", [abi.SOFTWARE.bpf_output] = "bpf-output" }

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param reason string
---@param code? integer
---@return nil, string, integer
function attach_rules.refuse(program, spec, reason, code)
  local message = ("cannot attach program '%s' to %s: %s"):format(program.name, spec.name, reason)
  return nil, message, code or errno.EINVAL
end

--- Names any number of events in a few words. Those of a glob go by that.
---@param specs { name: string, glob: string? }[]
---@return string
function attach_rules.brief_names(specs)
  local names, is_listed = {}, {}
  for _, spec in ipairs(specs) do
    local name = specs[2] and spec.glob or spec.name
    if not is_listed[name] then
      is_listed[name] = true
      names[#names + 1] = name
    end
  end
  if #names > MOST_NAMED then
    return ("%s and %d more"):format(table.concat(names, ",", 1, MOST_NAMED - 1), #names - MOST_NAMED + 1)
  end
  return table.concat(names, ",")
end

--- Why a program that is already loaded cannot run on an event.
---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param provider perfbpf.bpf.Provider
---@return string? reason
function attach_rules.mismatch(program, spec, provider)
  if program.type ~= provider.program_type then
    local event = provider.sees_every_task and spec.kind or "sampled " .. spec.kind
    local attaches_otherwise = program.type == "raw_tracepoint" or program.type == "tracing"
    return ('it is a %s program, but a %s event takes a %s program, as SEC("%s") makes%s'):format(
      program.type, event, provider.program_type, provider.kind,
      attaches_otherwise and "; or " .. refusal.way_to_attach(program) or "")
  elseif program.attach_type ~= provider.attach_type then
    return "it was loaded for a link over many probes; use program:attach_perf_event, or pb.probe"
  elseif provider.load_fields and program.loaded_for ~= spec.probe_name then
    return "it runs only on the event that it was loaded for; use program:attach(), or pb.probe"
  end
  return nil
end

--- For an event that is sampled.
---@param attr perfbpf.Attr
---@return string? reason
function attach_rules.never_fires(attr)
  local is_software, reason = attr.type == abi.TYPE.software, nil
  if is_software and NEVER_OVERFLOWS[attr.config] then
    reason = ("%s counts nothing; choose an event that does"):format(NEVER_OVERFLOWS[attr.config])
  elseif attr.sample_period == 0 then
    reason = "it only counts, and a program runs on each sample; set sample_period or sample_freq"
  elseif attr.exclude_user and attr.exclude_kernel and (attr.exclude_hv or is_software) then
    reason = "it excludes both user space and the kernel; clear exclude_user or exclude_kernel"
  elseif attr.exclude_kernel and traits.happens_only_in_kernel(attr) then
    reason = "it happens only in the kernel, which it excludes; clear exclude_kernel (:u)"
  end
  return reason and "the event would never fire: " .. reason
end

--- Why a program that cannot filter by itself cannot have a target.
---@param spec perfbpf.event.Spec
---@param target string
---@return string
function attach_rules.unhonoured(spec, target)
  return ("the kernel runs a program on a %s for every task and CPU, not only for %s; use "
    .. "pb.probe, which compiles the filter in, or give no target and filter with "
    .. "bpf_get_current_pid_tgid()"):format(spec.kind, target)
end

---@param target perfbpf.system.Target
---@return boolean
local function is_everything(target)
  return target.kind == "cpus" and (not target.cpus or #target.cpus == #cpus.online())
end

--- A probe that is bound to one thread fires in that thread's whole process, for as long as the thread lives.
---@param target perfbpf.system.Target
---@return integer[] tids
local function one_thread_of_each(target)
  local tids = {}
  for index, pid in ipairs(targets.processes(target)) do
    tids[index] = math.tointeger(proc.directory_of(pid):match("%d+"))
  end
  return tids
end

--- The threads to which a filtered uprobe is to be bound, or -1. With no children to follow, other
--- processes can be spared its cost.
---@param target perfbpf.system.Target
---@param options { inherit: boolean? }
---@return integer[]
function attach_rules.tasks_of_filtered(target, options)
  if options.inherit == false and (target.kind == "process" or target.kind == "child") then
    return one_thread_of_each(target)
  end
  return { target.tid or -1 }
end

--- For a program that the kernel runs on every hit: the threads to which its probe is to be bound, or -1.
---@param job perfbpf.bpf.AttachJob|table
---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param provider perfbpf.bpf.Provider
---@return integer[]?, string?, integer?
function attach_rules.tasks_to_bind(job, program, spec, provider)
  local target, inherits = job.target, job.options.inherit ~= false
  local can_bind = provider.binds_to_process and (target.kind == "process" or target.kind == "child")
  if job.is_filtered then
    job.bound_tasks = job.bound_tasks or attach_rules.tasks_of_filtered(target, job.options)
    return provider.binds_to_process and job.bound_tasks or { -1 }
  elseif is_everything(target) then
    return { -1 }
  elseif not can_bind or target.cpus then
    local reason = attach_rules.unhonoured(spec, targets.describe(target))
    return attach_rules.refuse(program, spec, reason, errno.EOPNOTSUPP)
  elseif inherits then
    local allowed, message, code = notes.fallback(job.notes, job.options.strict, ("a loaded program on "
      .. "a probe sees the threads of %s but not its children; pb.probe follows those too, and inherit = "
      .. "false says that they are not wanted"):format(targets.describe(target)))
    if not allowed then
      return nil, message, code
    end
  end
  return one_thread_of_each(target)
end

local SET_REMEDIES = {
  [errno.EPROTO] = 'to take stacks on a precise event, put "callchain" in sample_type',
  [errno.EACCES] = "the program reads past the end of this tracepoint's fields",
  [errno.EEXIST] = "the program is already attached there",
  [errno.E2BIG] = "a tracepoint or probe holds at most 64 programs",
}

--- Gives the program to one open event.
---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param event perfbpf.core.Event
---@param cookie? integer
---@return true|perfbpf.core.Fd|nil attached with a cookie, the link that must stay open
---@return string? message
---@return integer? errno
function attach_rules.set_program(program, spec, event, cookie)
  local attached, _, code
  if cookie then
    attached, _, code = core.bpf_attach_perf_event(program.fd, event:fileno(), cookie)
  else
    attached, _, code = event:set_bpf(program:fileno())
  end
  if not attached then
    return refusal.of(("cannot attach program '%s' to %s"):format(program.name, spec.name), code,
      SET_REMEDIES)
  end
  return attached
end

return attach_rules
