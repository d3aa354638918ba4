-- A function's entry, or any other instruction, in the kernel.
local arguments = require "perfbpf.bpf.arguments"
local attach_traced = require "perfbpf.bpf.attach_traced"

---@type perfbpf.bpf.Provider
return {
  kind = "kprobe",
  sections = { ["^kprobe/(.+)"] = "kprobe:%1" },
  program_type = "kprobe",
  context = function(contexts, spec, variant, peers)
    return arguments.with_names(contexts.function_entry("kernel"), arguments.in_kernel, spec, variant, peers)
  end,
  sees_every_task = true,
  attach = attach_traced.attach,
}
