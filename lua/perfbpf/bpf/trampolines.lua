-- The events "fentry:FUNCTION" and "fexit:FUNCTION". The kernel calls their programs from a trampoline that
-- it builds from the function's prototype in BTF, so each program is loaded for one function.
local arguments = require "perfbpf.bpf.arguments"
local attach_each = require "perfbpf.bpf.attach_each"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local glob = require "perfbpf.event.glob"
local instructions = require "perfbpf.bpf.instructions"
local kernel = require "perfbpf.types.kernel"
local linux = require "perfbpf.system.linux"
local matches = require "perfbpf.event.sites.matches"
local memory = require "perfbpf.compiler.memory"
local specs = require "perfbpf.event.spec"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local trampolines = {}

---@class perfbpf.event.Variant
---@field prototype? perfbpf.KernelPrototype of an fentry's or an fexit's function

local ATTACH_TYPES = { fentry = 24, fexit = 25 } -- BPF_TRACE_FENTRY and BPF_TRACE_FEXIT
local INSTEAD = { fentry = "kprobe", fexit = "kretprobe" }
local WORD, MOST_FUNCTIONS = 8, 500
local RETURN_ZERO = string.pack("<i8i8", 0xb7, 0x95)
local NO_HOOK = "the kernel has no hook at the start of that function"
local ATTACH_FAILURES = {
  [errno.EBUSY] = NO_HOOK, [errno.EINVAL] = NO_HOOK, [errno.E2BIG] = "it has as many programs as it can take",
  [errno.ENOTSUPP] = "this kernel cannot make a trampoline for it; on arm64 that takes Linux 6.4",
}

---@param kind string
---@param reason string
---@return string
local function with_remedy(kind, reason)
  return ("%s; use %s: instead"):format(reason, INSTEAD[kind])
end

---@param spec perfbpf.event.Spec
---@return perfbpf.KernelPrototype
local function prototype_of(spec)
  return spec.variants[1].prototype
end

---@param spec perfbpf.event.Spec
---@return perfbpf.bpf.LoadFields
function trampolines.load_fields(spec)
  local prototype = prototype_of(spec)
  return { expected_attach_type = ATTACH_TYPES[spec.kind], attach_btf_id = prototype.id, module = prototype.module }
end

--- Loads an empty program, so that the kernel's objections to the function are not taken for objections to
--- the script's code.
---@param spec perfbpf.event.Spec
---@return string? reason
---@return integer? errno
local function find_objection(spec)
  local trial = { type = "tracing", load_fields = trampolines.load_fields(spec), instructions = RETURN_ZERO }
  local program <close>, message, code, log = instructions.load(trial, spec.kind)
  if program then
    return nil
  end
  local complaint = log and log:gsub("processed %d+ insns.*", ""):match("([^\n]+)\n*$")
  if complaint then
    return "the kernel says: " .. complaint:gsub("%.$", ""), code
  end
  return message, code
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
    return nil, with_remedy(kind, message), code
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
    return nil, ("it matches %d functions, and as each takes a program a glob may have %d; narrow it, or use %s:")
      :format(#names, MOST_FUNCTIONS, INSTEAD[kind]), errno.E2BIG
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
      return nil, with_remedy(kind, message --[[@as string]]), code
    end
    table.insert(message and omissions or list, message and { name = name, reason = message } or spec)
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
    return nil, ("write it as %s:FUNCTION, %s:MODULE:FUNCTION or %s:GLOB"):format(kind, kind, kind), errno.EINVAL
  elseif linux.is_older_than("5.12") then
    return nil, with_remedy(kind, "before Linux 5.12 the kernel overflows its stack if such a program comes to "
      .. "call the function that it is on"), errno.EOPNOTSUPP
  end
  return (is_pattern and expand or find_one)(kind, place)
end

---@type perfbpf.event.Parser
function trampolines.parse(written)
  local found, message, code = find(written:match("^(.-):(.*)$"))
  return found, message and text.printable(("%s: %s"):format(written, message)), code
end

--- One of the words that the trampoline has saved. The verifier would know a pointer for one, and then
--- forbid arithmetic on it and drop tests for null, so that is copied by a helper.
---@param lowering perfbpf.compiler.Lowering
---@param number integer from 1
---@param described perfbpf.Type
---@return perfbpf.compiler.Operand
local function saved_word(lowering, number, described)
  local graph, place = lowering.graph, { base = lowering.ctx, offset = (number - 1) * WORD }
  if described.kind == "int" and not described.target then
    return memory.load(graph, place, WORD)
  end
  return graph:once("saved word " .. number, function()
    local copy = graph:buffer(WORD)
    graph:call("probe_read_kernel", graph:address(copy), WORD, graph:address(place))
    return memory.load(graph, copy, WORD)
  end)
end

---@type perfbpf.bpf.ContextMaker
function trampolines.context(contexts, spec, variant, peers)
  local prototype, words = prototype_of(assert(spec)), {}
  for _, parameter in ipairs(prototype.parameters) do
    for _ = 1, (parameter.type.size + WORD - 1) // WORD do
      words[#words + 1] = parameter.type
    end
  end
  local context = contexts.words(nil)
  function context.argument(lowering, number)
    if not words[number] then
      lowering:refuse("k.arg(%d): %s has %d arguments", number, prototype.name, #words)
    end
    return saved_word(lowering, number, words[number])
  end
  if spec.kind == "fexit" then
    function context.result(lowering)
      return saved_word(lowering, #words + 1, prototype.result or lowering:refuse("%s returns nothing", prototype.name))
    end
  end
  return arguments.in_words(context, prototype_of, spec, variant, peers)
end

---@type perfbpf.bpf.AttachOne
local function attach_one(program, spec)
  local link, _, code = core.bpf_attach_raw_tracepoint(program.fd)
  if link then
    return link
  end
  return nil, with_remedy(spec.kind, ATTACH_FAILURES[code] or core.strerror(code --[[@as integer]])), code
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function trampolines.attach(job)
  return attach_each.attach(job, attach_one)
end

return trampolines
