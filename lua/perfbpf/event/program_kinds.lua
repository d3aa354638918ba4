-- The probes that are no perf events, so that only a BPF program can run on them, by the word that starts
-- their names. The others are in probe_kinds.lua.

---@type table<string, { sites: "described_functions"|"raw_tracepoints" }>
return {
  fentry = { sites = "described_functions" },
  fexit = { sites = "described_functions" },
  rawtracepoint = { sites = "raw_tracepoints" },
}
