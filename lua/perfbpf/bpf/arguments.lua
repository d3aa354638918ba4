-- Gives a context `ctx.NAME`, `ctx.retval` and the probed file's types. The context is changed in place, and
-- returned. Nothing is read, and nothing more is loaded, until a function asks for a name.
local arguments = {}

--- Gives the signature at a site, or why there is none.
---@alias perfbpf.bpf.SignatureFinder
---| fun(spec: perfbpf.event.Spec, variant: perfbpf.event.Variant): perfbpf.compiler.Signature?, string?

---@return table
local function signatures()
  return (require "perfbpf.bpf.signatures")
end

---@type perfbpf.bpf.SignatureFinder
function arguments.in_file(_, variant)
  return signatures().in_file(variant)
end

---@type perfbpf.bpf.SignatureFinder
function arguments.in_kernel(_, variant)
  return signatures().in_kernel(variant)
end

--- For `ctx.NAME`; and for `ctx.retval` at a return, whose context has `result` and `replay`.
---@param context perfbpf.compiler.Context
---@param find perfbpf.bpf.SignatureFinder
---@param spec? perfbpf.event.Spec
---@param variant? perfbpf.event.Variant
---@param peers? perfbpf.bpf.Peer[]
---@return perfbpf.compiler.Context
function arguments.with_names(context, find, spec, variant, peers)
  local plain_field = context.field
  local site = { spec = spec, variant = variant, peers = peers, find = find, keys = {} }
  function context.field(lowering, name)
    if type(name) ~= "string" or name == "ip" and context.has_registers then
      return plain_field(lowering, name)
    end
    return signatures().lower(lowering, site, name)
  end
  return context
end

--- For `k.user_cast` at a site in a file.
---@param context perfbpf.compiler.Context
---@param spec? perfbpf.event.Spec
---@param variant? perfbpf.event.Variant
---@return perfbpf.compiler.Context
function arguments.with_user_types(context, spec, variant)
  function context.user_type(lowering, text)
    return signatures().user_type(lowering, spec, variant, text)
  end
  return context
end

return arguments
