-- A tracepoint, whose record the program reads by the names in its format.
local attach_traced = require "perfbpf.bpf.attach_traced"
local values = require "perfbpf.compiler.values"

---@class perfbpf.compiler.Context
---@field raw_argument? perfbpf.bpf.WordReader on a system call's entry, whether or not the call takes it

--- Tracepoints share a program as long as the fields that it uses lie alike. One that only some of them
--- have is nil for the others.
---@param contexts table
---@param peers perfbpf.bpf.Peers
---@return perfbpf.compiler.Context
local function context_for(contexts, peers)
  local spec, all = peers[1].spec, peers.all or peers

  ---@param find fun(fields: table, spec: perfbpf.event.Spec): perfbpf.Field?
  local function lower(lowering, find, part, key)
    local fields = require "perfbpf.bpf.tracepoint_fields"
    fields.read(lowering, all)
    lowering:depends_on(function(other) return fields.key((find(fields, other))) end)
    if not find(fields, spec) then
      for _, site in ipairs(all) do
        if find(fields, site.spec) then
          lowering.absence_hint = ", or from a field that this event lacks"
          return values.ABSENT
        end
      end
    end
    return contexts.tracepoint(fields.payload(spec))[part](lowering, key)
  end

  local function named(lowering, name)
    return lower(lowering, function(fields, other) return fields.named(other, name) end, "field", name)
  end

  local function argument(lowering, number)
    return lower(lowering, function(fields, other)
      return fields.argument(other, number) or fields.named(other, "args")
    end, "argument", number)
  end

  local context = contexts.tracepoints(named, argument)
  function context.raw_argument(lowering, number)
    local fields = require "perfbpf.bpf.tracepoint_fields"
    fields.read(lowering, peers)
    lowering:depends_on(function(other) return fields.key(fields.argument(other, number)) end)
    local field = fields.argument(spec, number)
    return field and require("perfbpf.compiler.builtins.ctx").word(lowering, field.offset) or 0
  end
  return context
end

---@type perfbpf.bpf.Provider
return {
  kind = "tracepoint",
  sections = { ["^tp/([^/]+)/(.+)"] = "%1:%2", ["^tracepoint/([^/]+)/(.+)"] = "%1:%2" },
  program_type = "tracepoint",
  context = function(contexts, _, _, peers)
    return peers and context_for(contexts, peers) or contexts.tracepoint(nil)
  end,
  sees_every_task = true,
  attach = attach_traced.attach,
}
