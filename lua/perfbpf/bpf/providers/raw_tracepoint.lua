-- A tracepoint's own arguments, with no perf event between. It detaches at once, where closing a
-- tracepoint event takes a tenth of a second.
local arguments = require "perfbpf.bpf.arguments"

local MOST_ARGUMENTS = 12

local function raw_tracepoints() return require "perfbpf.bpf.raw_tracepoints" end

---@type perfbpf.bpf.SignatureFinder
local function find_signature(spec) return raw_tracepoints().signature_of(spec) end

---@type perfbpf.bpf.Provider
return {
  kind = "rawtracepoint",
  alias = "raw_tracepoint",
  parse = function(text) return raw_tracepoints().parse(text) end,
  program_type = "raw_tracepoint",
  context = function(contexts, spec, variant, peers)
    return arguments.with_names(contexts.words(MOST_ARGUMENTS), find_signature, spec, variant, peers)
  end,
  sees_every_task = true,
  attach = function(job) return raw_tracepoints().attach(job) end,
}
