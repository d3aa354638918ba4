-- A kernel function's entry, through a BPF trampoline.
local function trampolines() return require "perfbpf.bpf.trampolines" end

---@type perfbpf.bpf.Provider
return {
  kind = "fentry",
  parse = function(text) return trampolines().parse(text) end,
  program_type = "tracing",
  context = function(...) return trampolines().context(...) end,
  load_fields = function(spec) return trampolines().load_fields(spec) end,
  sees_every_task = true,
  attach = function(job) return trampolines().attach(job) end,
}
