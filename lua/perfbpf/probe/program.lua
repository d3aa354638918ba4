-- pb.program: a Lua function as a BPF program that is not attached yet.
local Program = require "perfbpf.bpf.program"
local check = require "perfbpf.util.check"
local compile = require "perfbpf.probe.compile"
local errno = require "perfbpf.util.errno"

local program = {}

--- The kernel's type for each kind of program.
local TYPES = {
  perf_event = "perf_event", tracepoint = "tracepoint", raw_tracepoint = "raw_tracepoint",
  uprobe = "kprobe", uretprobe = "kprobe", usdt = "kprobe", kprobe = "kprobe", kretprobe = "kprobe",
}

--- The loaded code serves where it can. A tracepoint's fields, a USDT site's arguments and a
--- target's filter are known only now, and take another compilation.
---@param kind string
---@param fn function
---@return fun(self: table, spec: table, target: table, options: table): table?, string?, integer?
local function attacher(kind, fn)
  return function(self, spec, target, options)
    local probe = require "perfbpf.probe"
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
---@param kind "perf_event"|"tracepoint"|"raw_tracepoint"|"uprobe"|"uretprobe"|"usdt"|"kprobe"|"kretprobe"
---@param fn fun(ctx: table): any
---@return perfbpf.Program? program
---@return string? message
---@return integer? errno
---@return string? log the verifier's
function program.program(kind, fn)
  local program_type = check.choice(kind, "program kind", TYPES)
  check.type(fn, "program: the second argument", "function")
  local loaded, message, code, detail
  if kind ~= "usdt" then
    loaded, message, code, detail = compile.load(kind, fn)
  end
  if loaded then
    loaded.attach_spec = attacher(kind, fn)
    return loaded
  elseif kind == "usdt" or detail == "payload" then
    return Program.deferred {
      type = program_type, name = compile.name_of(fn), attach = attacher(kind, fn),
    }
  end
  return nil, message, code, detail
end

return program
