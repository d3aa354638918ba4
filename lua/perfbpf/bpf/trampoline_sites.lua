-- From "fentry:FUNCTION" or "fexit:FUNCTION" to the functions that the kernel will take a program for.
local empty_program = require "perfbpf.bpf.empty_program"
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local instructions = require "perfbpf.bpf.instructions"
local kernel = require "perfbpf.types.kernel"
local linux = require "perfbpf.system.linux"
local matches = require "perfbpf.event.sites.matches"
local specs = require "perfbpf.event.spec"
local suggest = require "perfbpf.util.suggest"
local sysfs = require "perfbpf.event.sysfs"
local text = require "perfbpf.util.text"

local trampoline_sites = {}

---@class perfbpf.event.Variant
---@field prototype? perfbpf.KernelPrototype of an fentry's or an fexit's function

local ATTACH_TYPES = { fentry = 24, fexit = 25 } -- BPF_TRACE_FENTRY and BPF_TRACE_FEXIT
local INSTEAD = { fentry = "kprobe", fexit = "kretprobe" }
local MOST_FUNCTIONS = 500
local FORBIDDEN = "this kernel or its security policy forbids such programs, although others load"
local MAY_RECURSE = "before Linux 5.12 the kernel overflows its stack if such a program comes to call the "
  .. "function that it is on"

---@param kind string
---@param reason string
---@return string
function trampoline_sites.with_remedy(kind, reason)
  local remedy = ("%s; use %s: instead"):format(reason, INSTEAD[kind])
  if sysfs.type_of("kprobe") then
    return remedy
  end
  return remedy .. " on a kernel that has kprobes, and a tracepoint on this one"
end
local with_remedy = trampoline_sites.with_remedy

---@param spec perfbpf.event.Spec
---@return perfbpf.bpf.LoadFields
function trampoline_sites.load_fields(spec)
  local prototype = assert(spec.variants[1].prototype)
  return {
    expected_attach_type = ATTACH_TYPES[spec.kind], attach_btf_id = prototype.id, module = prototype.module,
  }
end

--- Loads an empty program, so that the kernel's objections to a function are not taken for objections to the
--- script's code.
---@param spec perfbpf.event.Spec
---@return string? reason
---@return integer? errno
local function find_objection(spec)
  local fields = trampoline_sites.load_fields(spec)
  local empty = { type = "tracing", load_fields = fields, instructions = empty_program.INSTRUCTIONS }
  local program <close>, message, code, log = instructions.load(empty, spec.kind)
  if program then
    return nil
  elseif code == errno.EPERM and not fields.module then
    local other <close> = empty_program.load("raw_tracepoint")
    return other and FORBIDDEN or message, code
  end
  local complaint = log and log:gsub("processed %d+ insns.*", ""):match("([^\n]+)\n*$")
  return complaint and "the kernel says: " .. complaint:gsub("%.$", "") or message, code
end

--- A kprobe is no remedy for a lack of privileges.
---@param kind string
---@param reason string
---@param code integer?
---@return nil, string, integer?
local function refuse(kind, reason, code)
  return nil, code == errno.EPERM and reason ~= FORBIDDEN and reason or with_remedy(kind, reason), code
end

---@param kind string
---@param prototype perfbpf.KernelPrototype
---@param name string
---@return perfbpf.event.Spec
local function new_spec(kind, prototype, name)
  local spec = specs.without_attr(kind, kind .. ":" .. name)
  spec.variants[1].prototype = prototype
  return spec
end

---@param kind string
---@param place string "FUNCTION" or "MODULE:FUNCTION"
---@return perfbpf.event.Spec?, string?, integer?
local function find_one(kind, place)
  local module, name = place:match("^(.*):(.*)$")
  local prototype, message, code = kernel.prototype(name or place, module)
  if not prototype then
    local hint = suggest.hint(name or place, kernel.names("function") or {})
    return nil, hint ~= "" and message .. hint or with_remedy(kind, message --[[@as string]]), code
  end
  local spec = new_spec(kind, prototype, place)
  message, code = find_objection(spec)
  if message then
    return refuse(kind, message, code)
  end
  return spec
end

---@param kind string
---@param pattern string
---@return string[]?, string?, integer?
local function matching_names(kind, pattern)
  local names, message, code = kernel.names("function")
  if names then
    names, message, code = matches.select(pattern, names, "function of the kernel")
  end
  if names and #names > MOST_FUNCTIONS then
    return nil, ("it matches %d functions, and a glob may have %d, as each takes a program; narrow it, or "
      .. "use %s:"):format(#names, MOST_FUNCTIONS, INSTEAD[kind]), errno.E2BIG
  end
  return names, message, code
end

---@param kind string
---@param pattern string
---@return perfbpf.event.Spec[]?, string?, integer?
local function expand(kind, pattern)
  local names, message, code = matching_names(kind, pattern)
  local prototypes
  if names then
    prototypes, message, code = kernel.prototypes(names)
  end
  if not (names and prototypes) then
    return nil, message, code
  end
  local list, omissions = {}, {}
  for _, name in ipairs(names) do
    local spec = prototypes[name] and new_spec(kind, prototypes[name], name)
    message, code = "its module has been unloaded", errno.ENOENT
    if spec then
      message, code = find_objection(spec)
    end
    if code == errno.EPERM then
      return refuse(kind, message --[[@as string]], code)
    end
    if message then
      omissions[#omissions + 1] = { name = name, reason = message }
    else
      list[#list + 1] = spec
    end
  end
  if not list[1] then
    return nil, with_remedy(kind, "it can probe none of " .. matches.describe(omissions)), code
  end
  list[1].fallbacks = { matches.note(kind .. ":" .. pattern, omissions) }
  return list
end

---@param kind string
---@param place string
---@return table?, string?, integer?
local function find(kind, place)
  local is_pattern = glob.is_pattern(place)
  if not place:find(is_pattern and "^[^:%s%c]+$" or "^[%w_-]+:?[%w_]*$") then
    return nil, ("write it as %s:FUNCTION, which may be a glob, or %s:MODULE:FUNCTION"):format(kind, kind),
      errno.EINVAL
  elseif linux.is_older_than("5.12") then
    return nil, with_remedy(kind, MAY_RECURSE), errno.EOPNOTSUPP
  end
  return (is_pattern and expand or find_one)(kind, place)
end

---@type perfbpf.event.Parser
function trampoline_sites.parse(written)
  local found, message, code = find(written:match("^(.-):(.*)$"))
  return found, message and text.printable(("%s: %s"):format(written, message)), code
end

return trampoline_sites
