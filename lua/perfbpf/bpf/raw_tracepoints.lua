-- The events "rawtracepoint:NAME". Only a glob, a misspelling and an argument's name need the kernel's BTF.
local attach_each = require "perfbpf.bpf.attach_each"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local matches = require "perfbpf.event.sites.matches"
local refusal = require "perfbpf.bpf.refusal"
local services = require "perfbpf.bpf.services"
local specs = require "perfbpf.event.spec"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local raw_tracepoints = {}

local KIND = "rawtracepoint"

---@param spec perfbpf.event.Spec
---@return string
local function name_of(spec)
  return spec.probe_name:match(":(.*)")
end

---@param pattern string
---@return perfbpf.event.Spec[]?, string?, integer?
local function expand(pattern)
  local names, message, code = services.kernel_types().names("tracepoint")
  if names then
    names, message, code = matches.select(pattern, names, "raw tracepoint")
  end
  if not names then
    return nil, text.printable(("%s:%s: %s"):format(KIND, pattern, message)), code
  end
  local list = {}
  for index, name in ipairs(names) do
    list[index] = specs.without_attr(KIND, KIND .. ":" .. name)
  end
  return list
end

---@type perfbpf.event.Parser
function raw_tracepoints.parse(written)
  local name = written:match(":(.*)")
  if not name:find("^[^:%s%c]+$") then
    local message = ("%s: write it as %s:NAME, without the tracepoint's group"):format(written, KIND)
    return nil, text.printable(message), errno.EINVAL
  elseif glob.is_pattern(name) then
    return expand(name)
  end
  return specs.without_attr(KIND, written)
end

---@param spec perfbpf.event.Spec
---@return perfbpf.compiler.Signature?, string?
function raw_tracepoints.signature_of(spec)
  local prototype, message = services.kernel_types().tracepoint(name_of(spec))
  return prototype and require("perfbpf.bpf.signatures").in_words(prototype, false), message
end

--- What to try in place of a name that the kernel does not know.
---@param name string
---@return string
local function hint_for(name)
  if name:find("[:/]") then
    return "; give its name without the group"
  end
  return suggest.hint(name, services.kernel_types().names("tracepoint") or {})
end

---@type perfbpf.bpf.AttachOne
local function attach_one(program, spec)
  local link, _, code = core.bpf_attach_raw_tracepoint(program.fd, name_of(spec))
  if link then
    return link
  elseif code == errno.ENOENT then
    return nil, "this kernel has no such tracepoint" .. hint_for(name_of(spec)), code
  elseif code == errno.EINVAL and program.type ~= "raw_tracepoint" then
    return nil, ("it takes a raw_tracepoint program, and '%s' is a %s program")
      :format(program.name, program.type), code
  elseif code == errno.EINVAL then
    return nil, "the program reads an argument that this tracepoint does not have", code
  end
  return refusal.of("cannot attach to it", code)
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function raw_tracepoints.attach(job)
  return attach_each.attach(job, attach_one)
end

return raw_tracepoints
