-- A function's return, in a program or a library.
local arguments = require "perfbpf.bpf.arguments"
local attach_traced = require "perfbpf.bpf.attach_traced"

---@type perfbpf.bpf.Provider
return {
  kind = "uretprobe",
  entry_kind = "uprobe",
  sections = { ["^uretprobe/(.+)"] = "uretprobe:%1", ["^uretprobe%.s/(.+)"] = "uretprobe:%1" },
  program_type = "kprobe",
  context = function(contexts, spec, variant, peers)
    local site = variant and variant.site or {}
    local context = contexts.function_return(site.is_return, site.go)
    arguments.with_user_types(context, spec, variant)
    return arguments.with_names(context, arguments.in_file, spec, variant, peers)
  end,
  program_key = function(variant)
    local site = variant.site or {}
    return site.is_return and ("in place, %s"):format(site.go and site.go.passes) or ""
  end,
  sees_every_task = true,
  binds_to_process = true,
  attach = attach_traced.attach,
}
