-- Gives a context `ctx.NAME`, `ctx.retval` and the probed file's types. Each function here changes a context
-- in place, and returns it. Nothing is read, and nothing more is loaded, until a function asks for a name.
local arguments = {}

--- Gives the signature at a site, or why there is none.
---@alias perfbpf.bpf.SignatureFinder
---| fun(spec: perfbpf.event.Spec, variant: perfbpf.event.Variant): perfbpf.compiler.Signature?, string?

---@return table
local function signatures()
  return (require "perfbpf.bpf.signatures")
end

---@param context perfbpf.compiler.Context
---@param site perfbpf.bpf.NamedSite
---@return perfbpf.compiler.Context
local function with_names(context, site)
  local plain_field = context.field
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

--- For a uprobe; or for its return, whose context has `result` and `replay`.
---@param context perfbpf.compiler.Context
---@param spec? perfbpf.event.Spec
---@param variant? perfbpf.event.Variant
---@param peers? perfbpf.bpf.Site[]
---@return perfbpf.compiler.Context
function arguments.in_file(context, spec, variant, peers)
  local function find(_, other)
    return signatures().in_file(other)
  end
  arguments.with_user_types(context, spec, variant)
  return with_names(context, { spec = spec, variant = variant, peers = peers, find = find, keys = {} })
end

--- For a kprobe; or for its return, whose context has `result` and `replay`.
---@param context perfbpf.compiler.Context
---@param spec? perfbpf.event.Spec
---@param variant? perfbpf.event.Variant
---@param peers? perfbpf.bpf.Site[]
---@return perfbpf.compiler.Context
function arguments.in_kernel(context, spec, variant, peers)
  local function find(_, other)
    return signatures().in_kernel(other)
  end
  return with_names(context, { spec = spec, variant = variant, peers = peers, find = find, keys = {} })
end

--- For a context whose arguments are a list of 64-bit words.
---@param context perfbpf.compiler.Context
---@param prototype_of fun(spec: perfbpf.event.Spec): perfbpf.Prototype?, string?
---@param spec? perfbpf.event.Spec
---@param variant? perfbpf.event.Variant
---@param peers? perfbpf.bpf.Site[]
---@return perfbpf.compiler.Context
function arguments.in_words(context, prototype_of, spec, variant, peers)
  local function find(other)
    local prototype, message = prototype_of(other)
    local is_trampoline = other.kind == "fentry" or other.kind == "fexit"
    return prototype and signatures().in_words(prototype, is_trampoline), message
  end
  return with_names(context, { spec = spec, variant = variant, peers = peers, find = find, keys = {} })
end

return arguments
