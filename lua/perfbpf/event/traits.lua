-- What an attr says about the records that its event writes.
local traits = {}

--- The bits of sample_type that readers care about.
traits.SAMPLE = {
  ip = 1 << 0, tid = 1 << 1, time = 1 << 2, read = 1 << 4, cpu = 1 << 7, period = 1 << 8,
  raw = 1 << 10, data_src = 1 << 15, identifier = 1 << 16,
}

traits.FORMAT = { id = 1 << 2, group = 1 << 3, lost = 1 << 4 }

traits.SOFTWARE, traits.TRACEPOINT, traits.BREAKPOINT = 1, 2, 5
traits.DUMMY, traits.BPF_OUTPUT = 9, 10
local LAST_CLOCK = 1

local SIDE_BAND = {
  "mmap", "mmap2", "mmap_data", "comm", "task", "context_switch", "namespaces", "cgroup",
  "text_poke", "ksymbol", "bpf_event",
}

---@param attr perfbpf.Attr
---@param field string
---@return boolean
function traits.samples(attr, field)
  return attr.sample_type & traits.SAMPLE[field] ~= 0
end

---@param attr perfbpf.Attr
---@return boolean
function traits.has_side_band(attr)
  for _, bit in ipairs(SIDE_BAND) do
    if attr[bit] then
      return true
    end
  end
  return false
end

---@param attr perfbpf.Attr
---@return boolean
function traits.is_bpf_output(attr)
  return attr.type == traits.SOFTWARE and attr.config == traits.BPF_OUTPUT
end

---@param attr perfbpf.Attr
---@return boolean
function traits.writes_records(attr)
  return attr.sample_period ~= 0 or traits.is_bpf_output(attr) or traits.has_side_band(attr)
end

--- Whether it writes a sample for everything that it counts, and nothing else.
---@param attr perfbpf.Attr
---@return boolean
function traits.samples_every_hit(attr)
  local is_counted = attr.type == traits.TRACEPOINT or attr.type == traits.BREAKPOINT
    or attr.type == traits.SOFTWARE and attr.config > LAST_CLOCK and attr.config < traits.DUMMY
  return is_counted and attr.sample_period == 1 and not attr.freq and not traits.has_side_band(attr)
end

--- Whether the workload alone decides how fast records come.
---@param attr perfbpf.Attr
---@return boolean
function traits.is_unbounded(attr)
  local is_clock = attr.type == traits.SOFTWARE and attr.config <= LAST_CLOCK
  return traits.is_bpf_output(attr) or attr.context_switch
    or attr.sample_period ~= 0 and not attr.freq and not is_clock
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
  return attr.wakeup_events ~= 0 and attr.wakeup_events < (attr.watermark and 1024 or 32)
end

return traits
