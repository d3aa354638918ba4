-- A function's return, in the kernel.
local arguments = require "perfbpf.bpf.arguments"
local attach_traced = require "perfbpf.bpf.attach_traced"

---@type perfbpf.bpf.Provider
return {
  kind = "kretprobe",
  entry_kind = "kprobe",
  sections = { ["^kretprobe/(.+)"] = "kretprobe:%1" },
  program_type = "kprobe",
  context = function(contexts, spec, variant, peers)
    return arguments.with_names(contexts.function_return(), arguments.in_kernel, spec, variant, peers)
  end,
  sees_every_task = true,
  attach = attach_traced.attach,
}
