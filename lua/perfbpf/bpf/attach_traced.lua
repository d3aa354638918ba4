-- Attaches programs to tracepoints and probes, through perf events. The kernel runs such a program
-- on every hit, whichever event carries it, so each site gets one event, which is never inherited.
local Set = require "perfbpf.perf.set"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local probe_counter = require "perfbpf.bpf.probe_counter"
local rules = require "perfbpf.bpf.attach_rules"

local attach_traced = {}

---@param job perfbpf.bpf.AttachJob
---@param spec perfbpf.event.Spec
---@param variant perfbpf.event.Variant
---@return true?, string?, integer?
local function attach_site(job, spec, variant)
  local attr, pid = variant.attr:clone(), job.pid_of[spec]
  local cpu = pid == -1 and cpus.online()[1] or -1
  -- The program runs even so, and a disabled event costs nothing more on a hit.
  attr.disabled, attr.inherit = true, false
  local event, _, code = job.guard:hold(core.perf_event_open(attr, pid, cpu, nil, 0))
  if not event then
    return nil, require("perfbpf.perf.diagnose").explain(spec, attr, pid, cpu, nil, code), code
  end
  return rules.set_program(job.program_of[variant], spec, event)
end

--- Counting takes events of its own, which on a probe means a second probe at each site.
---@param job perfbpf.bpf.AttachJob
---@return boolean
local function is_counted(job)
  if job.options.count == nil then
    return job.specs[1].kind == "tracepoint"
  end
  return job.options.count
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_traced.attach(job)
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      local attached, message, code = attach_site(job, spec, variant)
      if not attached then
        return nil, message, code
      end
    end
  end
  if not is_counted(job) then
    return { uncounted = "attach it with count = true" }
  end
  local set, message, code = job.guard:hold(Set.open(job.specs, job.target, {
    strict = job.options.strict, rings = false, probe_counter = probe_counter,
  }))
  return set and { set = set }, message, code
end

return attach_traced
