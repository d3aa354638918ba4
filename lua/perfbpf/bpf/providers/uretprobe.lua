-- A function's return, in a program or a library.
local attach_traced = require "perfbpf.bpf.attach_traced"

---@type perfbpf.bpf.Provider
return {
  kind = "uretprobe",
  sections = { ["^uretprobe/(.+)"] = "uretprobe:%1", ["^uretprobe%.s/(.+)"] = "uretprobe:%1" },
  program_type = "kprobe",
  context = function(contexts) return contexts.function_return() end,
  sees_every_task = true,
  binds_to_process = true,
  attach = attach_traced.attach,
}
