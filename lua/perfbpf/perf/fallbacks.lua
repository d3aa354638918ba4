-- Opens one descriptor, giving up what it can do without when the kernel will not have it.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local precision = require "perfbpf.perf.precision"
local traits = require "perfbpf.event.traits"

local fallbacks = {}

local DENIED = { [errno.EACCES] = true, [errno.EPERM] = true }
local UNSUPPORTED = { [errno.EINVAL] = true, [errno.EOPNOTSUPP] = true, [errno.ENOENT] = true }

-- Bits that only add to what a reader is told, the newest first: a kernel that lacks one also lacks
-- those above it.
local OPTIONAL = {
  { field = "read_format", bit = abi.FORMAT.lost, name = "read_format lost", since = "6.0",
    effect = "records that are dropped after the last one delivered may go uncounted" },
  { field = "build_id", since = "5.12", effect = "mmap2 records give inodes, not build ids" },
  { field = "text_poke", since = "5.9", effect = "there are no text_poke records" },
  { field = "cgroup", since = "5.7", effect = "there are no cgroup records" },
  { field = "bpf_event", since = "5.1", effect = "there are no bpf_event records" },
  { field = "ksymbol", since = "5.1", effect = "there are no ksymbol records" },
}

---@param attr perfbpf.Attr
---@return string? note
local function drop_newest(attr)
  for _, optional in ipairs(OPTIONAL) do
    local before = attr[optional.field]
    if optional.bit then
      attr[optional.field] = before & ~optional.bit
    else
      attr[optional.field] = false
    end
    if attr[optional.field] ~= before then
      return ("this kernel refuses %s, as those older than Linux %s do, so %s"):format(
        optional.name or optional.field, optional.since, optional.effect)
    end
  end
end

---@param attr perfbpf.Attr
---@param spec perfbpf.event.Spec
---@return string? note
local function leave_kernel_out(attr, spec)
  local is_kernel_probe = PROBE_KINDS[spec.kind] and PROBE_KINDS[spec.kind].in_kernel
  if attr.exclude_kernel or attr.exclude_user or spec.given.exclude_kernel or is_kernel_probe then
    return nil
  end
  attr.exclude_kernel, attr.exclude_hv = true, true
  return ("%s user space only (:u), because %s"):format(attr.sample_period ~= 0 and "sampling" or "counting",
    require("perfbpf.perf.denial").of_kernel_mode())
end

--- Some kernels deny a call chain that may have a kernel part, even to an event that never fires
--- there. Nothing is lost by saying so, and so there is no note.
---@param attr perfbpf.Attr
---@param spec perfbpf.event.Spec
---@return boolean is_changed
local function leave_kernel_frames_out(attr, spec)
  local is_implied = attr.exclude_kernel and traits.samples(attr, "callchain")
  if not is_implied or attr.exclude_callchain_kernel or spec.given.exclude_callchain_kernel then
    return false
  end
  attr.exclude_callchain_kernel = true
  return true
end

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param levels integer[]
---@param ... any the other arguments of the system call
---@return perfbpf.core.Event? event
---@return integer? errno
---@return perfbpf.Attr tried the last
local function open_most_precise(spec, attr, levels, ...)
  for index, level in ipairs(levels) do
    local tried = precision.at_level(spec, attr, level)
    local event, _, code = core.perf_event_open(tried, ...)
    if event or not UNSUPPORTED[code] or index == #levels then
      return event, code, tried
    end
  end
  error("no precise level to try")
end

--- On success `member.attr` is what opened, ready for the member's other descriptors.
---@param member perfbpf.perf.Member
---@param notes string[] gains a sentence for each fallback
---@param ... any pid, cpu, group and flags
---@return perfbpf.core.Event? event
---@return integer? errno
---@return perfbpf.Attr? refused the attr that the errno is about
function fallbacks.open(member, notes, ...)
  local spec, attr, denial = member.spec, member.attr:clone(), nil
  local levels, imprecision = precision.levels(spec, attr)
  local taken = { imprecision }
  local event, code, tried = open_most_precise(spec, attr, levels, ...)
  while not event do
    local note, is_narrowed
    if DENIED[code] then
      note = leave_kernel_out(attr, spec)
      is_narrowed = leave_kernel_frames_out(attr, spec)
    elseif code == errno.EINVAL then
      note = drop_newest(attr)
    end
    if not (note or is_narrowed) then
      -- Such PMUs refuse every exclude_* bit, which says nothing about why we were denied.
      if denial and (spec.kind == "pmu" or precision.goes_to_ibs(spec, tried)) and UNSUPPORTED[code] then
        return nil, denial, member.attr
      end
      return nil, code, tried
    end
    taken[#taken + 1] = note
    if DENIED[code] then
      denial = denial or code
    end
    event, code, tried = open_most_precise(spec, attr, levels, ...)
  end
  member.attr = tried
  table.move(taken, 1, #taken, #notes + 1, notes)
  return event
end

return fallbacks
