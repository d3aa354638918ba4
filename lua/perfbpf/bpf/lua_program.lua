-- pb.program: a Lua function as a BPF program that is not attached yet.
local Program = require "perfbpf.bpf.program"
local attach = require "perfbpf.bpf.attach"
local check = require "perfbpf.util.check"
local compile = require "perfbpf.bpf.compile"
local errno = require "perfbpf.util.errno"
local probe = require "perfbpf.bpf.probe"
local providers = require "perfbpf.bpf.providers"

local program = {}

--- The kind of program that `pb.program` compiles. Use "perf_event" for any event that is sampled.
---@alias perfbpf.ProgramKind
---| "perf_event" | "tracepoint" | "rawtracepoint" | "raw_tracepoint"
---| "uprobe" | "uretprobe" | "usdt" | "kprobe" | "kretprobe"
---| "fentry" | "fexit"

--- The loaded code serves where it can. A tracepoint's fields, where a site keeps its arguments, and a
--- target's filter are known only now, and take another compilation.
---@param own perfbpf.bpf.Provider
---@param fn function
---@param compiled perfbpf.compiler.Compiled?
---@return function
local function attacher(own, fn, compiled)
  return function(self, spec, target, options)
    local provider, message, code = providers.of(spec)
    if not provider then
      return nil, message, code
    elseif provider.program_type ~= own.program_type then
      return nil, ("cannot attach %s program '%s' to %s, which takes a %s program")
        :format(own.kind, self.name, spec.name, provider.kind), errno.EINVAL
    end
    local needs_filter = provider.sees_every_task and (target.kind ~= "cpus" or target.cpus)
    local is_self_contained = compiled and not next(compiled.site_keys)
      and not (self.companions[1] or self.companions.preparations[1])
    local is_reusable = is_self_contained and provider == own and not needs_filter
    if is_reusable and providers.has_plain_sites(provider, spec) then
      return attach.program(self, { spec }, target, options)
    end
    return probe.attach_again(self, fn, spec, target, options)
  end
end

--- Compiles a Lua function to a BPF program, without attaching it. The program is like those that `pb.load`
--- gives. If the function reads a tracepoint's fields, a USDT probe's arguments or, at a return, values from
--- the call's entry, it is compiled only when the program is attached.
---@param kind perfbpf.ProgramKind
---@param fn fun(ctx: table): any the kernel-side function; see docs/kernel-lua.md
---@return perfbpf.Program? program
---@return string? message
---@return integer? errno
---@return string? log the verifier's
function program.program(kind, fn)
  local provider = providers.named(kind)
  check.type(fn, "program: the second argument", "function")
  local compiled, failure = compile.translate(kind, fn, {})
  local name, attach_spec = compile.name_of(fn), attacher(provider, fn, compiled)
  if failure and failure.needs_event then
    return (Program.new { type = provider.program_type, name = name, attach_spec = attach_spec })
  elseif not compiled then
    return compile.refuse(assert(failure))
  end
  local loaded, message, code, log = compile.load(kind, compiled, name)
  if not loaded then
    return nil, message, code, log
  end
  loaded.attach_spec = attach_spec
  return loaded
end

return program
