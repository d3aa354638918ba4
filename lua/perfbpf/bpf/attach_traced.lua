-- Attaches programs to tracepoints and probes, through perf events. The kernel runs such a program
-- on every hit, whichever event carries it, so each site gets one event, which is never inherited.
local Set = require "perfbpf.perf.set"
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local linux = require "perfbpf.system.linux"
local probe_counter = require "perfbpf.bpf.probe_counter"
local rules = require "perfbpf.bpf.attach_rules"

local attach_traced = {}

---@param job perfbpf.bpf.AttachJob
---@param spec perfbpf.event.Spec
---@param variant perfbpf.event.Variant
---@param pid integer
---@return any attached
---@return string? message
---@return integer? errno
local function attach_site(job, spec, variant, pid)
  local attr = variant.attr:clone()
  local cpu = pid == -1 and cpus.online()[1] or -1
  -- The program runs even so, and a disabled event costs nothing more on a hit.
  attr.disabled, attr.inherit = true, false
  local event, _, code = job.guard:hold(core.perf_event_open(attr, pid, cpu, nil, 0))
  if not event then
    return nil, require("perfbpf.perf.diagnose").explain(spec, attr, pid, cpu, nil, code), code
  end
  local has_cookie = job.cookie_of and job.specs[2] and not linux.is_older_than("5.15")
  if not has_cookie then
    return rules.set_program(job.program_of[variant], spec, event)
  end
  return job.guard:hold(rules.set_program(job.program_of[variant], spec, event, job.cookie_of[spec]))
end

--- Counting takes events of its own, which on a probe means a second probe at each site.
---@param job perfbpf.bpf.AttachJob
---@return boolean
local function is_counted(job)
  if job.hits then
    return false
  elseif job.options.count == nil then
    return job.specs[1].kind == "tracepoint"
  end
  return job.options.count
end

---@param job perfbpf.bpf.AttachJob
---@return true?, string?, integer?
local function attach_sites(job)
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      for _, pid in ipairs(job.tasks_of[spec]) do
        local attached, message, code = attach_site(job, spec, variant, pid)
        if not attached then
          return nil, message, code
        end
      end
    end
  end
  return true
end

--- The names of the job's probes that rewrite a stack.
---@param job perfbpf.bpf.AttachJob
---@return string[]
local function kernel_return_probes(job)
  local names = {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.kind == "uretprobe" and spec.variants or {}) do
      if variant.attr.config & abi.RETURN_PROBE ~= 0 then
        names[#names + 1] = spec.name
        break
      end
    end
  end
  return names
end

--- Starts looking out for what the probes may suffer or cause.
---@param job perfbpf.bpf.AttachJob
---@return fun()[]? checks
---@return string? message
---@return integer? errno
function attach_traced.start_watches(job)
  local checks, names = {}, kernel_return_probes(job)
  local message, code
  if job.tasks_of[job.specs[1]][1] ~= -1 and not (job.target.tid or job.options.unfiltered) then
    checks[1], message, code = require("perfbpf.bpf.binding_watch").start(job)
  end
  if names[1] and job.target.kind ~= "cpus" and not message then
    checks[#checks + 1], message, code = require("perfbpf.bpf.crash_watch").start(job, names)
  end
  return not message and checks or nil, message, code
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_traced.attach(job)
  local attached = {}
  local done, message, code = attach_sites(job)
  if done then
    attached.checks, message, code = attach_traced.start_watches(job)
  end
  if message then
    return nil, message, code
  elseif not is_counted(job) then
    attached.uncounted = "attach it with count = true"
    return attached
  end
  attached.set, message, code = job.guard:hold(Set.open(job.specs, job.target, {
    strict = job.options.strict, inherit = job.options.inherit, rings = false, probe_counter = probe_counter,
  }))
  return attached.set and attached, message, code
end

return attach_traced
