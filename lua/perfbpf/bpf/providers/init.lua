-- The kinds of probe. Each has a provider, which holds all that differs between them.
-- docs/extending.md shows how to add one.
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"

local providers = {}

--- One kind of probe.
---@class perfbpf.bpf.Provider
---@field kind string as `pb.program` takes it
---@field alias? string another spelling that it takes
---@field entry_kind? string for a function's return: the kind of event that is its entry
---@field events? string[] the kinds of event that it serves; only its own kind unless given
---@field parse? perfbpf.event.Parser reads "KIND:...", for a kind that is no perf event
---@field sections? table<string, string> from a pattern of SEC() names to the event that they name
---@field program_type string as libbpf names the kernel's types
---@field context perfbpf.bpf.ContextMaker
---@field load_fields? fun(spec: perfbpf.event.Spec): perfbpf.bpf.LoadFields?, string?, integer?
---@field program_key? fun(variant: perfbpf.event.Variant): string sites with equal keys share a program
---@field attach_type? integer the kernel's, if its programs serve only that type of link
---@field has_cookies? boolean `attach` gives each site its event's `cookie_of`
---@field picks_events? boolean a program runs for the very `peers` that it was compiled with
---@field sees_every_task boolean the kernel runs the program on every hit, whatever the target
---@field binds_to_process? boolean even so, it can be attached to one process alone
---@field attach fun(job: perfbpf.bpf.AttachJob): perfbpf.bpf.Attached?, string?, integer?

--- Gives what ctx holds at one site. `peers` are all the sites that the program may come to serve, that one
--- first. `pb.program` compiles before the event is known, and gives none of the three. `contexts` is
--- compiler/contexts.lua, which is handed in so that attaching a C program does not load the compiler.
---@alias perfbpf.bpf.ContextMaker
---| fun(contexts: table, spec?: table, variant?: table, peers?: table): table?, string?, integer?

--- What the kernel must be told of a program's event when it loads the program.
---@class perfbpf.bpf.LoadFields
---@field expected_attach_type? integer
---@field attach_btf_id? integer
---@field module? string whose BTF has that id, unless it is the kernel's own

---@type table<string, perfbpf.bpf.Provider>, table<string, perfbpf.bpf.Provider>
local by_kind, by_event = {}, {}

--- The option `parsers` of `event.parse`.
---@type table<string, perfbpf.event.Parser>
providers.PARSERS = {}

---@param provider perfbpf.bpf.Provider
function providers.add(provider)
  by_kind[provider.kind], providers.PARSERS[provider.kind] = provider, provider.parse
  if provider.alias then
    by_kind[provider.alias] = provider
  end
  for _, kind in ipairs(provider.events or { provider.kind }) do
    by_event[kind] = provider
  end
end

providers.add(require "perfbpf.bpf.providers.perf_event")
providers.add(require "perfbpf.bpf.providers.tracepoint")
providers.add(require "perfbpf.bpf.providers.raw_tracepoint")
providers.add(require "perfbpf.bpf.providers.uprobe")
providers.add(require "perfbpf.bpf.providers.uretprobe")
providers.add(require "perfbpf.bpf.providers.usdt")
providers.add(require "perfbpf.bpf.providers.kprobe")
providers.add(require "perfbpf.bpf.providers.kretprobe")
providers.add(require "perfbpf.bpf.providers.fentry")
providers.add(require "perfbpf.bpf.providers.fexit")

--- Raises for an unknown kind.
---@param kind any
---@return perfbpf.bpf.Provider
function providers.named(kind)
  return check.choice(kind, "program kind", by_kind)
end

--- The provider whose programs run on an event. Raises for a kind of event that none serves.
---@param spec perfbpf.event.Spec
---@return perfbpf.bpf.Provider?, string?, integer?
function providers.of(spec)
  if spec.kind == "tool" then
    return nil, ("'%s' is not a kernel event, so nothing can run on it"):format(spec.name), errno.EINVAL
  end
  return check.choice(spec.kind, "kind of event", by_event)
end

--- Whether a program that was compiled with no event in mind reads all of this one's sites rightly.
---@param provider perfbpf.bpf.Provider
---@param spec perfbpf.event.Spec
---@return boolean
function providers.has_plain_sites(provider, spec)
  for _, variant in ipairs(spec.variants) do
    if provider.program_key and provider.program_key(variant) ~= "" then
      return false
    end
  end
  return true
end

--- The event that a SEC() name stands for; nil if it is left to libbpf.
---@param section string
---@return string?
function providers.event_of_section(section)
  for _, provider in pairs(by_kind) do
    for pattern, event in pairs(provider.sections or {}) do
      if section:find(pattern) then
        return (section:gsub(pattern, event))
      end
    end
  end
  return nil
end

--- The raw tracepoint that a SEC() name stands for.
---@param section string
---@return string?
function providers.raw_tracepoint_of_section(section)
  return section:match("^raw_tp/(.+)") or section:match("^raw_tracepoint/(.+)")
end

return providers
