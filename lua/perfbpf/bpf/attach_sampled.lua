-- Attaches programs to events that are sampled, with the defaults that make those fire.
local Set = require "perfbpf.perf.set"
local abi = require "perfbpf.event.abi"
local attach_rings = require "perfbpf.bpf.attach_rings"
local errno = require "perfbpf.util.errno"
local notes = require "perfbpf.util.notes"
local precision = require "perfbpf.perf.precision"
local rate = require "perfbpf.event.rate"
local rules = require "perfbpf.bpf.attach_rules"

local attach_sampled = {}

local SAMPLE = abi.SAMPLE
local NO_ROOM = { [errno.EMFILE] = true, [errno.ENOMEM] = true, [errno.EPERM] = true }

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param program perfbpf.Program
---@param options perfbpf.AttachOptions
local function add_defaults(spec, attr, program, options)
  -- A rate of 0 that the script gave stays, and is refused.
  local has_own_rate = spec.given.sample_period or spec.given.sample_freq
  if options.period or options.frequency or not has_own_rate then
    rate.set(spec, attr, options)
  end
  -- A precise event fills in only the fields that are asked for, even for a program.
  local wanted = SAMPLE.addr
  if attr.sample_type == 0 then
    wanted = wanted | SAMPLE.ip | SAMPLE.tid
  end
  if program.takes_stacks and precision.is_asked(spec, attr) then
    wanted = wanted | SAMPLE.callchain
  end
  attr.sample_type = attr.sample_type | wanted
  precision.prevent_batches(spec, attr)
end

---@param job perfbpf.bpf.AttachJob
---@param has_records boolean
---@return perfbpf.Set?, string?, integer?
local function open_events(job, has_records)
  local options = {
    strict = job.options.strict, inherit = job.options.inherit,
    rings = has_records or attach_rings.can_be_throttled(job.specs),
    only_throttles = not has_records,
    pages = job.options.pages or attach_rings.default_pages(job.program_of[job.specs[1].variants[1]]),
    prepare = function(descriptor)
      return rules.set_program(job.program_of[descriptor.variant], descriptor.spec, descriptor.event)
    end,
  }
  local set, message, code = job.guard:hold(Set.open(job.specs, job.target, options))
  local can_do_without_rings = options.rings and not has_records
  if set or not (can_do_without_rings and NO_ROOM[code]) then
    return set, message, code
  end
  options.rings = false
  local ringless, reason, ringless_code = job.guard:hold(Set.open(job.specs, job.target, options))
  if ringless then
    notes.add(job.notes, "link:stats() cannot tell of throttling, which shows only in rings: " .. message)
  end
  return ringless, reason, ringless_code
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function attach_sampled.attach(job)
  for _, spec in ipairs(job.specs) do
    for _, variant in ipairs(spec.variants) do
      local program = job.program_of[variant]
      add_defaults(spec, variant.attr, program, job.options)
      local reason = rules.never_fires(variant.attr)
      if reason then
        return rules.refuse(program, spec, reason)
      end
    end
  end
  local first = job.specs[1]
  local has_records = attach_rings.has_records(job.program_of[first.variants[1]], first)
  local set, message, code = open_events(job, has_records)
  return set and { set = set, has_records = has_records }, message, code
end

return attach_sampled
