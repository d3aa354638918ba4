-- What an attr says about its event, and about the records that it writes.
local abi = require "perfbpf.event.abi"

local traits = {}

local SOFTWARE, TYPE = abi.SOFTWARE, abi.TYPE

--- The attr bits that ask for records other than samples.
traits.SIDE_BAND = {
  "mmap", "mmap2", "mmap_data", "comm", "task", "context_switch", "namespaces", "cgroup",
  "text_poke", "ksymbol", "bpf_event",
}

local ONLY_IN_KERNEL = {
  [SOFTWARE.context_switches] = true, [SOFTWARE.cpu_migrations] = true, [SOFTWARE.cgroup_switches] = true,
}

-- A ring that wakes its reader for fewer records, or for fewer bytes, does so for every few records.
local FEW_RECORDS, FEW_BYTES = 32, 1024

--- Whether it is cpu-clock or task-clock.
---@param attr perfbpf.Attr
---@return boolean
function traits.is_clock(attr)
  return attr.type == TYPE.software
    and (attr.config == SOFTWARE.cpu_clock or attr.config == SOFTWARE.task_clock)
end

--- Whether it is a software event that never happens in user space.
---@param attr perfbpf.Attr
---@return boolean
function traits.happens_only_in_kernel(attr)
  return attr.type == TYPE.software and ONLY_IN_KERNEL[attr.config] == true
end

---@param attr perfbpf.Attr
---@return boolean
function traits.is_dummy(attr)
  return attr.type == TYPE.software and attr.config == SOFTWARE.dummy
end

---@param attr perfbpf.Attr
---@return boolean
function traits.is_bpf_output(attr)
  return attr.type == TYPE.software and attr.config == SOFTWARE.bpf_output
end

---@param attr perfbpf.Attr
---@param field string of sample_type
---@return boolean
function traits.samples(attr, field)
  return attr.sample_type & abi.SAMPLE[field] ~= 0
end

---@param attr perfbpf.Attr
---@return boolean
function traits.has_side_band(attr)
  for _, bit in ipairs(traits.SIDE_BAND) do
    if attr[bit] then
      return true
    end
  end
  return false
end

---@param attr perfbpf.Attr
---@return boolean
function traits.writes_records(attr)
  return attr.sample_period ~= 0 or traits.is_bpf_output(attr) or traits.has_side_band(attr)
end

--- Whether the kernel's code counts each hit, and not a timer or the processor.
---@param attr perfbpf.Attr
---@return boolean
function traits.counts_hits(attr)
  if attr.type == TYPE.software then
    return attr.config >= SOFTWARE.page_faults and attr.config <= SOFTWARE.emulation_faults
  end
  return attr.type == TYPE.tracepoint or attr.type == TYPE.breakpoint
end

--- Whether it writes a sample for everything that it counts, and nothing else.
---@param attr perfbpf.Attr
---@return boolean
function traits.samples_every_hit(attr)
  return traits.counts_hits(attr) and attr.sample_period == 1 and not attr.freq
    and not traits.has_side_band(attr)
end

--- Whether the workload alone decides how fast records come.
---@param attr perfbpf.Attr
---@return boolean
function traits.is_unbounded(attr)
  local has_fixed_period = attr.sample_period ~= 0 and not attr.freq
  return traits.is_bpf_output(attr) or attr.context_switch or has_fixed_period and not traits.is_clock(attr)
end

--- Whether each of its records says which event wrote it.
---@param attr perfbpf.Attr
---@return boolean
function traits.is_identified(attr)
  return attr.sample_id_all and traits.samples(attr, "identifier")
end

--- Whether it wakes its reader for every few records.
---@param attr perfbpf.Attr
---@return boolean
function traits.is_chatty(attr)
  return attr.wakeup_events ~= 0 and attr.wakeup_events < (attr.watermark and FEW_BYTES or FEW_RECORDS)
end

return traits
