-- A function's entry, or any other instruction, in a program or a library.
local arguments = require "perfbpf.bpf.arguments"
local attach_traced = require "perfbpf.bpf.attach_traced"

---@param variant perfbpf.event.Variant?
---@return table? go nil unless the site is in Go code
---@return integer? skipped how far past the place that was named it is
local function entry_of(variant)
  local site = variant and variant.site or {}
  return site.go, site.start and site.offset - site.start or 0
end

---@type perfbpf.bpf.Provider
return {
  kind = "uprobe",
  sections = { ["^uprobe/(.+)"] = "uprobe:%1", ["^uprobe%.s/(.+)"] = "uprobe:%1" },
  program_type = "kprobe",
  context = function(contexts, spec, variant, peers)
    local context = contexts.function_entry("user", entry_of(variant))
    arguments.with_user_types(context, spec, variant)
    return arguments.with_names(context, arguments.in_file, spec, variant, peers)
  end,
  program_key = function(variant)
    local go, skipped = entry_of(variant)
    if not go and skipped == 0 then
      return ""
    end
    return ("%s+%d"):format(go and "go " .. tostring(go.passes), skipped)
  end,
  sees_every_task = true,
  binds_to_process = true,
  attach = attach_traced.attach,
}
