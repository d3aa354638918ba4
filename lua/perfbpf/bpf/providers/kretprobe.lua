-- A function's return, in the kernel.
local attach_traced = require "perfbpf.bpf.attach_traced"

---@type perfbpf.bpf.Provider
return {
  kind = "kretprobe",
  sections = { ["^kretprobe/(.+)"] = "kretprobe:%1" },
  program_type = "kprobe",
  context = function(contexts) return contexts.function_return() end,
  sees_every_task = true,
  attach = attach_traced.attach,
}
