-- Gives a return's context what needs the call's entry: k.duration, k.arg and the entry's named fields.
-- The rest of that loads only once a function uses one.
local contexts = require "perfbpf.compiler.contexts"
local providers = require "perfbpf.bpf.providers"

local returns = {}

--- The kinds of event whose calls are paired alike.
---@alias perfbpf.bpf.ReturnKind "uretprobe"|"kretprobe"|"fexit"|"system_call"|"any_system_call"

local OWN_FIELDS = {
  system_call = { ret = true, __syscall_nr = true }, any_system_call = { ret = true, id = true },
}

---@param provider perfbpf.bpf.Provider
---@return perfbpf.bpf.ReturnKind? nil unless it serves the returns of functions
local function kind_of_function(provider)
  return provider.entry_kind and provider.kind
end

---@param spec perfbpf.event.Spec
---@return perfbpf.bpf.ReturnKind?
function returns.kind_of(spec)
  if spec.tracepoint == "raw_syscalls:sys_exit" then
    return "any_system_call"
  elseif spec.tracepoint and spec.tracepoint:find("^syscalls:sys_exit_") then
    return "system_call"
  end
  return kind_of_function(assert(providers.of(spec)))
end

---@type perfbpf.compiler.SiteKey
local function kind_key(spec)
  return returns.kind_of(spec) or ""
end

---@param context perfbpf.compiler.Context
---@param options perfbpf.bpf.CompileOptions
local function add_replay(context, options)
  local function source(lowering)
    if not options.shared then
      contexts.refuse_replay(lowering)
    end
    return require("perfbpf.bpf.entry_links").source(options)
  end
  function context.replay(lowering, name, read)
    return require("perfbpf.compiler.entries").word(lowering, source(lowering), name, read)
  end
  function context.duration(lowering)
    return require("perfbpf.compiler.entries").duration(lowering, source(lowering))
  end
end

---@param context perfbpf.compiler.Context
---@param kind perfbpf.bpf.ReturnKind
---@param peers perfbpf.bpf.Peer[]
---@param is_alone boolean no other tracepoint may share the program
local function add_call_arguments(context, kind, peers, is_alone)
  local own_field, own_argument, arguments = context.field, context.argument, nil
  local function of_entry()
    arguments = arguments or require("perfbpf.bpf.entry_fields")[kind](peers, is_alone)
    return arguments
  end
  function context.argument(lowering, number)
    return of_entry().argument(lowering, number) or own_argument(lowering, number)
  end
  function context.field(lowering, name)
    local is_own = type(name) ~= "string" or OWN_FIELDS[kind][name] or name:find("^common_")
    return not is_own and of_entry().field(lowering, name) or own_field(lowering, name)
  end
end

--- Keeps the exits of system calls from sharing a program with other tracepoints, where they differ.
---@param context perfbpf.compiler.Context
local function keep_apart(context)
  for _, part in ipairs { "field", "argument", "duration" } do
    local lower = context[part]
    context[part] = lower and function(lowering, key)
      lowering:depends_on(kind_key)
      return lower(lowering, key)
    end
  end
end

--- Changes a provider's context in place, if it is a return's.
---@param context perfbpf.compiler.Context
---@param provider perfbpf.bpf.Provider
---@param options perfbpf.bpf.CompileOptions
function returns.extend(context, provider, options)
  local is_tracepoint = provider.kind == "tracepoint"
  local kind = kind_of_function(provider) or options.spec and returns.kind_of(options.spec)
  if kind or is_tracepoint and not options.spec then
    add_replay(context, options)
  end
  if is_tracepoint and options.peers then
    local alike = {}
    for _, site in ipairs(options.peers) do
      if returns.kind_of(site.spec) == kind then
        alike[#alike + 1] = site
      end
    end
    if kind then
      add_call_arguments(context, kind, alike, #alike == #options.peers)
    end
    if #alike < #options.peers then
      keep_apart(context)
    end
  end
end

return returns
