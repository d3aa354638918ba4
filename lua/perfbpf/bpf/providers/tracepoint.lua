-- A tracepoint, whose record the program reads by the names in its format.
local attach_traced = require "perfbpf.bpf.attach_traced"
local event = require "perfbpf.event"

---@type perfbpf.bpf.ContextMaker
local function context(contexts, spec)
  if not spec then
    return contexts.tracepoint(nil)
  end
  local payload, message, code = event.payload_of_id(spec.attr.config)
  return payload and contexts.tracepoint(payload), message, code
end

---@type perfbpf.bpf.Provider
return {
  kind = "tracepoint",
  sections = { ["^tp/([^/]+)/(.+)"] = "%1:%2", ["^tracepoint/([^/]+)/(.+)"] = "%1:%2" },
  program_type = "tracepoint",
  context = context,
  sees_every_task = true,
  attach = attach_traced.attach,
}
