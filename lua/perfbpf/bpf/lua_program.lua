-- pb.program: a Lua function as a BPF program that is not attached yet.
local Program = require "perfbpf.bpf.program"
local check = require "perfbpf.util.check"
local compile = require "perfbpf.bpf.compile"
local errno = require "perfbpf.util.errno"

local program = {}

--- What a Lua function is compiled for. Any event that is sampled takes "perf_event".
---@alias perfbpf.ProgramKind
---| "perf_event" | "tracepoint" | "raw_tracepoint"
---| "uprobe" | "uretprobe" | "usdt" | "kprobe" | "kretprobe"

local TYPES = require("perfbpf.compiler").KINDS

--- The loaded code serves where it can. A tracepoint's fields, a USDT site's arguments and a
--- target's filter are known only now, and take another compilation.
---@param kind string
---@param fn function
---@return function
local function attacher(kind, fn)
  return function(self, spec, target, options)
    local probe = require "perfbpf.bpf.probe"
    local wanted = probe.kind_of(spec)
    local is_everything = target.kind == "cpus" and not target.cpus
    if TYPES[wanted] ~= TYPES[kind] then
      return nil, ("cannot attach %s program '%s' to %s, which takes a %s program")
        :format(kind, self.name, spec.name, wanted), errno.EINVAL
    elseif self.descriptor and wanted == kind and (is_everything or kind == "perf_event") then
      return require("perfbpf.bpf.attach").link(spec, target, options, function() return self end)
    end
    local link, message, code, log = probe.attach(spec, fn, target, options)
    if link then
      self:own(link)
      self.listing = self.listing or link.program.listing
    end
    return link, message, code, log
  end
end

--- Compiles a Lua function to a BPF program, like those that `pb.load` gives. One that reads a
--- tracepoint's fields or a USDT probe's arguments is compiled when it is attached.
---@param kind perfbpf.ProgramKind
---@param fn fun(ctx: table): any
---@return perfbpf.Program? program
---@return string? message
---@return integer? errno
---@return string? log the verifier's
function program.program(kind, fn)
  local program_type = check.choice(kind, "program kind", TYPES)
  check.type(fn, "program: the second argument", "function")
  local attach = attacher(kind, fn)
  local loaded, message, code, detail = compile.load(kind, fn)
  if not loaded and detail ~= "payload" then
    return nil, message, code, detail
  elseif loaded then
    loaded.attach_spec = attach
    return loaded
  end
  return (Program.deferred { type = program_type, name = compile.name_of(fn), attach = attach })
end

return program
