-- Attaches programs to tracepoints and probes, through perf events. The kernel runs such a program
-- on every hit, whichever event carries it, so each site gets one event, which is never inherited.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local events = require "perfbpf.event"
local notes = require "perfbpf.util.notes"
local probe_counter = require "perfbpf.bpf.probe_counter"
local refused_sites = require "perfbpf.bpf.refused_sites"
local rules = require "perfbpf.bpf.attach_rules"

local attach_traced = {}

-- From this many on, closing their events takes long enough to be taken for a hang.
local MANY_SITES = 50
local SLOW_TO_CLOSE = "%s takes a perf event for each of its %d sites, and closing each may wait a tenth "
  .. "of a second for the kernel"

---@param job perfbpf.bpf.AttachJob
---@param spec perfbpf.event.Spec
---@param variant perfbpf.event.Variant
---@param pid integer
---@return perfbpf.bpf.Refused?
local function attach_site(job, spec, variant, pid)
  local attr = variant.attr:clone()
  local cpu = pid == -1 and cpus.online()[1] or -1
  -- The program runs even so, and a disabled event costs nothing more on a hit.
  attr.disabled, attr.inherit = true, false
  local event, _, code = job.guard:hold(core.perf_event_open(attr, pid, cpu, nil, 0))
  local function refused(explain)
    return { spec = spec, variant = variant, errno = code, explain = explain }
  end
  if not event then
    return refused(function()
      return (require("perfbpf.perf.diagnose").explain(spec, attr, pid, cpu, nil, code))
    end)
  end
  local takes_cookie = job.specs[2] and job.provider_of and job.provider_of[spec].has_cookies
  local cookie = takes_cookie and job.cookie_of[spec] or nil
  local attached, message
  attached, message, code = rules.set_program(job.program_of[variant], spec, event, cookie)
  if not attached then
    return refused(function() return message end)
  elseif cookie then
    job.guard:hold(attached)
    event:close() -- the link keeps it open
  end
  return nil
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Refused[]? left_out
---@return string? message
---@return integer? errno
local function attach_sites(job)
  local _ <close> = refused_sites.expose(job)
  local left_out, message, code = refused_sites.foresee(job)
  if not left_out then
    return nil, message, code
  end
  local count = 0
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      for _, pid in ipairs(job.is_refused[variant] and {} or job.tasks_of[spec]) do
        local refused = attach_site(job, spec, variant, pid)
        if not refused then
          count = count + 1
        elseif refused_sites.can_be_left_out(refused) then
          left_out[#left_out + 1] = refused
        else
          return nil, refused.explain(), refused.errno
        end
      end
    end
  end
  if count >= MANY_SITES then
    notes.add(job.notes, SLOW_TO_CLOSE:format(rules.brief_names(job.specs), count))
  end
  return left_out
end

--- The events that take a perf event to be counted, which on a probe means a second probe at each site.
---@param job perfbpf.bpf.AttachJob
---@param left_out table<perfbpf.event.Spec, true>
---@return perfbpf.event.Spec[]
local function events_to_count(job, left_out)
  local list, covered = {}, job.hits and job.hits.covers or {}
  for _, spec in ipairs(job.is_counted and job.specs or {}) do
    if not (covered[spec] or left_out[spec]) then
      list[#list + 1] = spec
    end
  end
  return list
end

--- The job's probes that rewrite a stack.
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.event.Spec[]
local function kernel_return_probes(job)
  local found = {}
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.kind == "uretprobe" and spec.variants or {}) do
      if variant.attr.config & abi.RETURN_PROBE ~= 0 then
        found[#found + 1] = spec
        break
      end
    end
  end
  return found
end

--- The job as far as its probes are bound to threads; nil if none is.
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.AttachJob?
local function bound_part(job)
  local bound = {}
  for _, spec in ipairs(job.specs) do
    if job.tasks_of[spec][1] ~= -1 then
      bound[#bound + 1] = spec
    end
  end
  return bound[1] and setmetatable({ specs = bound }, { __index = job })
end

--- Starts looking out for what the probes may suffer or cause.
---@param job perfbpf.bpf.AttachJob
---@return fun()[]? checks
---@return string? message
---@return integer? errno
function attach_traced.start_watches(job)
  local checks, returning, bound = {}, kernel_return_probes(job), bound_part(job)
  local message, code
  if bound and not (job.target.tid or job.options.unfiltered) then
    checks[1], message, code = require("perfbpf.bpf.binding_watch").start(bound)
  end
  if returning[1] and job.target.kind ~= "cpus" and not message then
    checks[#checks + 1], message, code =
      require("perfbpf.bpf.crash_watch").start(job, { rules.brief_names(returning) })
  end
  return not message and checks or nil, message, code
end

--- What is left to do once the sites are attached, in whichever way.
---@param job perfbpf.bpf.AttachJob
---@param refused perfbpf.bpf.Refused[]
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_traced.finish(job, refused)
  local attached = {}
  local message, code
  attached.left_out, message, code = refused_sites.conclude(job, refused)
  if attached.left_out then
    attached.checks, message, code = attach_traced.start_watches(job)
  end
  if message then
    return nil, message, code
  end
  local counted = events_to_count(job, attached.left_out)
  if not counted[1] then
    return attached
  end
  attached.set, message, code = job.guard:hold(require("perfbpf.perf.set").open(counted, job.target, {
    serves_link = true,
    strict = job.options.strict, inherit = job.options.inherit, rings = false, probe_counter = probe_counter,
  }))
  return attached.set and attached, message, code
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_traced.attach(job)
  local has_ids, message, code = events.read_ids(job.specs)
  local refused
  if has_ids then
    refused, message, code = attach_sites(job)
  end
  if not refused then
    return nil, message, code
  end
  return attach_traced.finish(job, refused)
end

return attach_traced
