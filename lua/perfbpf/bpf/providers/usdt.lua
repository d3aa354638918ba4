-- A program's own static probe. Each of its sites may keep the arguments in other places.
local arguments = require "perfbpf.bpf.arguments"
local attach_traced = require "perfbpf.bpf.attach_traced"

---@type perfbpf.bpf.Provider
return {
  kind = "usdt",
  sections = { ["^usdt/(.+)"] = "usdt:%1" },
  program_type = "kprobe",
  context = function(contexts, spec, variant)
    return arguments.with_user_types(contexts.usdt_site(variant and variant.site.arguments), spec, variant)
  end,
  program_key = function(variant) return variant.site.arguments or "" end,
  sees_every_task = true,
  binds_to_process = true,
  attach = attach_traced.attach,
}
