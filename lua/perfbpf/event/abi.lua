-- The numbers of perf's ABI. Those that an attr takes by name come from src/perf/attr_fields.c.
local core = require "perfbpf.native"

local abi = {}

abi.TYPE = core.attr_constants("type")
abi.SAMPLE = core.attr_constants("sample_type")
abi.FORMAT = core.attr_constants("read_format")
abi.BRANCH = core.attr_constants("branch_sample_type")
abi.ACCESS = core.attr_constants("bp_type")
abi.CLOCK = core.attr_constants("clockid")

--- The configs of the type "hardware".
abi.HARDWARE = {
  cpu_cycles = 0, instructions = 1, cache_references = 2, cache_misses = 3, branch_instructions = 4,
  branch_misses = 5, bus_cycles = 6, stalled_cycles_frontend = 7, stalled_cycles_backend = 8,
  ref_cpu_cycles = 9,
}

--- The configs of the type "software".
abi.SOFTWARE = {
  cpu_clock = 0, task_clock = 1, page_faults = 2, context_switches = 3, cpu_migrations = 4,
  page_faults_min = 5, page_faults_maj = 6, alignment_faults = 7, emulation_faults = 8, dummy = 9,
  bpf_output = 10, cgroup_switches = 11,
}

--- A config of the type "hw_cache" joins a cache's number, an operation and a result.
abi.CACHE_OPERATION = { read = 0 << 8, write = 1 << 8, prefetch = 2 << 8 }
abi.CACHE_RESULT = { access = 0 << 16, miss = 1 << 16 }

--- Above this bit, the config of a "hardware" or "hw_cache" event may hold the type of one core PMU.
abi.PMU_SHIFT = 32
abi.EVENT_MASK = (1 << abi.PMU_SHIFT) - 1

--- The config of a uprobe or a kprobe: a bit for a return probe, and a USDT semaphore's file offset.
abi.RETURN_PROBE, abi.SEMAPHORE_SHIFT = 1, 32

--- The last argument of perf_event_open.
abi.OPEN_FLAG = { fd_no_group = 1, fd_output = 2, pid_cgroup = 4, fd_cloexec = 8 }

--- In a call chain, the addresses from `max` to -1 are markers that say whose addresses follow.
abi.CONTEXT = { kernel = -128, user = -512, max = -4095 }

return abi
