-- Which attachments cannot work. The kernel accepts some, and gives a bare EINVAL for the rest.
local errno = require "perfbpf.util.errno"
local refusal = require "perfbpf.bpf.refusal"
local ring_size = require "perfbpf.records.ring_size"

local attach_rules = {}

local SOFTWARE, CPU_CLOCK, TASK_CLOCK = 1, 0, 1
local NEVER_OVERFLOWS = { [9] = "dummy", [10] = "bpf-output" }
local ONLY_IN_KERNEL = { [3] = true, [4] = true, [11] = true } -- switches and migrations

local PROGRAM_TYPES = {
  tracepoint = "tracepoint", uprobe = "kprobe", uretprobe = "kprobe", kprobe = "kprobe",
  kretprobe = "kprobe", usdt = "kprobe",
}

--- Whether it is a tracepoint or a probe, where a program runs on every hit, for every task.
---@param spec perfbpf.event.Spec
---@return boolean
function attach_rules.is_tracing(spec)
  return PROGRAM_TYPES[spec.kind] ~= nil
end

--- Whether it fires so often that it is sampled by frequency.
---@param spec perfbpf.event.Spec
---@return boolean
function attach_rules.is_continuous(spec)
  if spec.attr.type == SOFTWARE then
    return spec.attr.config == CPU_CLOCK or spec.attr.config == TASK_CLOCK
  end
  return spec.kind == "hardware" or spec.kind == "pmu"
end

--- The kernel pauses a clock or a counter that fires too often, and says so only in its ring.
---@param specs perfbpf.event.Spec[]
---@return boolean
function attach_rules.can_be_throttled(specs)
  for _, spec in ipairs(specs) do
    if attach_rules.is_continuous(spec) then
      return true
    end
  end
  return false
end

--- Whether the event's rings get more than news of throttling.
---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@return boolean
function attach_rules.has_records(program, spec)
  return not attach_rules.is_tracing(spec)
    and (program.passes_samples ~= false or require("perfbpf.event.traits").has_side_band(spec.attr))
end

--- Few programs let samples through, so the rings of the rest stay small unless asked for.
---@param program perfbpf.Program
---@return integer?
function attach_rules.default_pages(program)
  return not program.passes_samples and ring_size.pages_for(ring_size.SMALL_BYTES) or nil
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@param reason string
---@param code? integer
---@return nil, string, integer
function attach_rules.refuse(program, spec, reason, code)
  local message = ("cannot attach program '%s' to %s: %s"):format(program.name, spec.name, reason)
  return nil, message, code or errno.EINVAL
end

---@param program perfbpf.Program
---@param spec perfbpf.event.Spec
---@return string? reason
function attach_rules.wrong_type(program, spec)
  local needed = PROGRAM_TYPES[spec.kind] or "perf_event"
  if program.type == needed then
    return nil
  end
  local event = PROGRAM_TYPES[spec.kind] and spec.kind or "sampled " .. spec.kind
  return ('it is a %s program, but a %s event takes a %s program, as SEC("%s") makes'):format(
    program.type, event, needed, spec.kind == "usdt" and "usdt" or PROGRAM_TYPES[spec.kind]
      and spec.kind or needed)
end

--- For an event that is sampled.
---@param attr perfbpf.Attr
---@return string? reason
function attach_rules.never_fires(attr)
  local software = attr.type == SOFTWARE and attr.config
  local reason
  if NEVER_OVERFLOWS[software] then
    reason = ("%s counts nothing; choose an event that does"):format(NEVER_OVERFLOWS[software])
  elseif attr.sample_period == 0 then
    reason = "it only counts, and a program runs on each sample; set sample_period or sample_freq"
  elseif attr.exclude_user and attr.exclude_kernel and (attr.exclude_hv or software) then
    reason = "it excludes both user space and the kernel; clear exclude_user or exclude_kernel"
  elseif attr.exclude_kernel and ONLY_IN_KERNEL[software] then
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
---@return true?, string?, integer?
function attach_rules.set_program(program, spec, event)
  local attached, _, code = event:set_bpf(program:fileno())
  if not attached then
    return refusal.of(("cannot attach program '%s' to %s"):format(program.name, spec.name), code,
      SET_REMEDIES)
  end
  return true
end

return attach_rules
