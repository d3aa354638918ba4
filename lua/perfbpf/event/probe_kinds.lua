-- The probes that the kernel offers as perf events, by the word that starts their names. How a BPF
-- program runs on each is in bpf/providers.

---@class perfbpf.event.ProbeKind
---@field pmu "uprobe"|"kprobe"
---@field sites "functions"|"usdt"|"kernel_functions" the finder in event/sites
---@field usage string
---@field in_kernel? boolean it probes the kernel's own code
---@field returns? boolean
---@field on_return? string the kind that it becomes with the return bit in its config

---@type table<string, perfbpf.event.ProbeKind>
return {
  uprobe = { pmu = "uprobe", sites = "functions", usage = "FILE:FUNCTION", on_return = "uretprobe" },
  uretprobe = { pmu = "uprobe", sites = "functions", usage = "FILE:FUNCTION", returns = true },
  usdt = { pmu = "uprobe", sites = "usdt", usage = "FILE:PROVIDER:NAME" },
  kprobe = {
    pmu = "kprobe", sites = "kernel_functions", usage = "FUNCTION", in_kernel = true, on_return = "kretprobe",
  },
  kretprobe = {
    pmu = "kprobe", sites = "kernel_functions", usage = "FUNCTION", in_kernel = true, returns = true,
  },
}
