---@meta
-- The C core's functions from src/perf/attr.c, pfm.c and tracefs.c.

---@class perfbpf.core
local core = {}

--- A `struct perf_event_attr`, whose fields read and write by their C names: see
--- perf_event_open(2). `type`, `sample_type`, `read_format`, `branch_sample_type`, `bp_type` and
--- `clockid` also take names, and read back as integers.
---@class perfbpf.Attr
---@field type integer "hardware", "software", "tracepoint", "hw_cache", "raw" or "breakpoint"
---@field size integer how many bytes of the struct the kernel reads
---@field config integer
---@field sample_period integer setting it clears `freq`
---@field sample_freq integer setting it sets `freq`
---@field sample_type integer such as `{ "tid", "addr" }`
---@field read_format integer such as `{ "id", "group" }`
---@field disabled boolean
---@field inherit boolean
---@field pinned boolean
---@field exclusive boolean
---@field exclude_user boolean
---@field exclude_kernel boolean
---@field exclude_hv boolean
---@field exclude_idle boolean
---@field mmap boolean
---@field comm boolean
---@field freq boolean
---@field inherit_stat boolean
---@field enable_on_exec boolean
---@field task boolean
---@field watermark boolean
---@field mmap_data boolean
---@field sample_id_all boolean
---@field exclude_host boolean
---@field exclude_guest boolean
---@field exclude_callchain_kernel boolean
---@field exclude_callchain_user boolean
---@field mmap2 boolean
---@field comm_exec boolean
---@field use_clockid boolean
---@field context_switch boolean
---@field write_backward boolean
---@field namespaces boolean
---@field ksymbol boolean
---@field bpf_event boolean
---@field aux_output boolean
---@field cgroup boolean
---@field text_poke boolean
---@field build_id boolean
---@field inherit_thread boolean
---@field remove_on_exec boolean
---@field sigtrap boolean
---@field defer_callchain boolean
---@field defer_output boolean
---@field aux_start_paused boolean
---@field aux_pause boolean
---@field aux_resume boolean
---@field precise_ip integer 0 to 3
---@field wakeup_events integer
---@field wakeup_watermark integer
---@field bp_type integer "r", "w", "rw" or "x"
---@field bp_addr integer
---@field bp_len integer
---@field kprobe_func string|integer a string is kept alive for as long as the attr or a clone of it
---@field uprobe_path string|integer a string is kept alive for as long as the attr or a clone of it
---@field kprobe_addr integer
---@field probe_offset integer
---@field config1 integer
---@field config2 integer
---@field config3 integer
---@field config4 integer
---@field branch_sample_type integer such as `{ "any_call", "user" }`
---@field sample_regs_user integer
---@field sample_regs_intr integer
---@field sample_stack_user integer
---@field sample_max_stack integer
---@field clockid integer "realtime", "monotonic", "monotonic_raw", "boottime" or "tai"
---@field aux_watermark integer
---@field aux_sample_size integer
---@field aux_action integer
---@field sig_data integer
local Attr = {}

--- An independent copy.
---@return perfbpf.Attr
function Attr:clone() end

--- The struct's bytes, as the kernel reads them.
---@return string
function Attr:bytes() end

--- The fields that are not zero, by name. Fields that share a C union appear under one name: `sample_period`,
--- `wakeup_events`, `config1` or `config2`.
---@return table<string, integer|boolean>
function Attr:fields() end

---@param bytes string? of any size; blank without
---@return perfbpf.Attr
function core.attr(bytes) end

--- The names that a field such as "sample_type" takes, with their values.
---@param field string
---@return table<string, integer>
function core.attr_constants(field) end

---@param value any
---@return boolean
function core.is_attr(value) end

--- The root of a tracefs that is mounted nowhere, and vanishes on close.
---@return perfbpf.core.Fd?, string?, integer?
function core.open_tracefs() end

--- Loads libpfm4. The pfm_* functions may be called only if this gives true.
---@return boolean
---@return string? reason
function core.has_libpfm() end

---@param name string
---@return perfbpf.Attr? attr
---@return string full_name with every unit mask and attribute spelt out; or the message
---@return integer cpu -1 unless the name has "cpu=N"; or the errno
function core.pfm_encode(name) end

---@class perfbpf.core.PfmEntry
---@field name string
---@field description string
---@field id? integer a PMU's
---@field [integer] perfbpf.core.PfmEntry an event's unit masks

--- The hardware PMUs that libpfm4 has detected.
---@return perfbpf.core.PfmEntry[]
function core.pfm_pmus() end

---@param id integer
---@return perfbpf.core.PfmEntry[]
function core.pfm_events(id) end
