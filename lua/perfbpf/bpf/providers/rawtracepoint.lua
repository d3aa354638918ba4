-- A raw tracepoint as an event: it has a target, may be a glob, and has its arguments by name.
local function raw_tracepoints() return require "perfbpf.bpf.raw_tracepoints" end

---@type perfbpf.bpf.Provider
return {
  kind = "rawtracepoint",
  parse = function(text) return raw_tracepoints().parse(text) end,
  program_type = "raw_tracepoint",
  context = function(...) return raw_tracepoints().context(...) end,
  sees_every_task = true,
  attach = function(job) return raw_tracepoints().attach(job) end,
}
