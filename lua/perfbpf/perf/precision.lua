-- Precise sampling, which each vendor's driver does in its own way: PEBS on Intel, IBS on AMD, and
-- not at all on Arm.
local abi = require "perfbpf.event.abi"

local precision = {}

local SOFTWARE_FILTER = 1 -- bit of config2, for IBS
local AMD_CYCLES, AMD_OPS = 0x76, 0xc1

-- What Intel's driver can fill in later, on its newest cores. On the kernel's own clock, time too.
local BATCHED_FIELDS = "ip|tid|addr|read|id|cpu|period|stream_id|branch_stack|regs_user|weight|data_src|"
  .. "identifier|transaction|regs_intr|phys_addr|code_page_size|weight_struct"

precision.NONE_ON_ARM = "Arm's counters have no precise sampling"

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return boolean
function precision.is_asked(spec, attr)
  return attr.precise_ip > 0 or spec.max_precise == true
end

--- AMD's driver hands precise cycles, and the raw codes for cycles and ops, over to IBS.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return boolean
function precision.goes_to_ibs(spec, attr)
  local ibs = spec.processor and spec.processor.ibs
  if not ibs then
    return false
  elseif attr.type == ibs.type then
    return true
  end
  local is_handed_over = attr.type == abi.TYPE.hardware and attr.config == abi.HARDWARE.cpu_cycles
    or attr.type == abi.TYPE.raw and (attr.config == AMD_CYCLES or attr.config == AMD_OPS)
  return is_handed_over and attr.precise_ip > 0
end

---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return boolean
local function needs_software_filter(spec, attr)
  local pmus = spec.processor and spec.processor.pmus or {}
  local fetches = pmus.ibs_fetch and pmus.ibs_fetch.type == attr.type
  return (attr.exclude_user or attr.exclude_kernel or attr.exclude_hv)
    and (fetches or precision.goes_to_ibs(spec, attr))
    and require("perfbpf.event.sysfs").listing(pmus.ibs_op, "format").swfilt ~= nil
end

--- The precise levels to try for an event, the best first.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return integer[] levels
---@return string? note
function precision.levels(spec, attr)
  if spec.kind == "hardware" and attr.sample_period == 0 then
    return { 0 } -- x86 refuses precision to an event that only counts
  elseif spec.kind == "hardware" and spec.processor and spec.processor.is_arm then
    return { 0 }, attr.precise_ip > 0 and ("%s, so the samples of '%s' may lie some instructions past "
      .. "their cause, and have no data address"):format(precision.NONE_ON_ARM, spec.name) or nil
  end
  return spec.max_precise and { 3, 2, 1, 0 } or { attr.precise_ip }
end

--- A copy of the attr at that level, with what the driver then demands.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@param level integer
---@return perfbpf.Attr
function precision.at_level(spec, attr, level)
  attr = attr:clone()
  attr.precise_ip = level
  if needs_software_filter(spec, attr) then
    attr.config2 = attr.config2 | SOFTWARE_FILTER
  end
  return attr
end

--- Whether the driver waits for a batch of samples, and runs a program only on the last of them.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
---@return boolean
local function may_be_batched(spec, attr)
  local processor = spec.processor
  return spec.kind == "hardware" and precision.is_asked(spec, attr) and not attr.freq
    and (attr.wakeup_events == 0 or attr.watermark)
    and not (processor and (processor.is_arm or processor.ibs))
end

--- Makes the driver run a program on every sample.
---@param spec perfbpf.event.Spec
---@param attr perfbpf.Attr
function precision.prevent_batches(spec, attr)
  if may_be_batched(spec, attr) then
    attr.watermark, attr.wakeup_events = false, 1
  end
end

--- What to say of a program on an attr that must stay as it is.
---@param spec perfbpf.event.Spec
---@return string?
function precision.note_on_batches(spec)
  local attr, batched = spec.attr, spec.attr:clone()
  batched.sample_type = BATCHED_FIELDS .. (attr.use_clockid and "" or "|time") --[[@as integer]]
  if may_be_batched(spec, attr) and attr.sample_type & ~batched.sample_type == 0 then
    return ("Intel's driver takes the precise samples of '%s' in batches, and runs a program only on the "
      .. "last of each; set wakeup_events = 1, without watermark, in the attr"):format(spec.name)
  end
  return nil
end

return precision
