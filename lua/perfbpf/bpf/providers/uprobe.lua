-- A function's entry, or any other instruction, in a program or a library.
local attach_traced = require "perfbpf.bpf.attach_traced"

---@type perfbpf.bpf.Provider
return {
  kind = "uprobe",
  sections = { ["^uprobe/(.+)"] = "uprobe:%1", ["^uprobe%.s/(.+)"] = "uprobe:%1" },
  program_type = "kprobe",
  context = function(contexts) return contexts.function_entry("user") end,
  sees_every_task = true,
  binds_to_process = true,
  attach = attach_traced.attach,
}
