-- Any event that is sampled. The program runs on each sample, and may pass it on to the ring.

---@type perfbpf.bpf.Provider
return {
  kind = "perf_event",
  events = { "hardware", "software", "breakpoint", "pmu" },
  program_type = "perf_event",
  context = function(contexts) return contexts.sample() end,
  sees_every_task = false,
  attach = function(job) return require("perfbpf.bpf.attach_sampled").attach(job) end,
}
