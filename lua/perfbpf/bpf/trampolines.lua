-- Programs on fentry and fexit. The kernel calls them from a trampoline that it builds from the function's
-- prototype, and gives them a word for each argument, and then one for the result.
local arguments = require "perfbpf.bpf.arguments"
local attach_each = require "perfbpf.bpf.attach_each"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local memory = require "perfbpf.compiler.memory"
local trampoline_sites = require "perfbpf.bpf.trampoline_sites"

local trampolines = { parse = trampoline_sites.parse, load_fields = trampoline_sites.load_fields }

local WORD = 8
local NO_HOOK = "the kernel has no hook at the start of that function"
local ATTACH_FAILURES = {
  [errno.EBUSY] = NO_HOOK, [errno.EINVAL] = NO_HOOK, [errno.E2BIG] = "it has as many programs as it can take",
  [errno.ENOTSUPP] = "this kernel cannot make a trampoline for it; on arm64 that takes Linux 6.4",
}

---@param spec perfbpf.event.Spec
---@return perfbpf.KernelPrototype
local function prototype_of(spec)
  return spec.variants[1].prototype
end

---@type perfbpf.bpf.SignatureFinder
local function find_signature(spec)
  return require("perfbpf.bpf.signatures").in_words(prototype_of(spec), true)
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
    return (memory.peek(graph, "probe_read_kernel", graph:address(place), WORD))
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
      local result = prototype.result or lowering:refuse("%s returns nothing", prototype.name)
      return saved_word(lowering, #words + 1, result)
    end
  end
  return arguments.with_names(context, find_signature, spec, variant, peers)
end

---@type perfbpf.bpf.AttachOne
local function attach_one(program, spec)
  local link, _, code = core.bpf_attach_raw_tracepoint(program.fd)
  if link then
    return link
  end
  local reason = ATTACH_FAILURES[code] or core.strerror(code --[[@as integer]])
  return nil, trampoline_sites.with_remedy(spec.kind, reason), code
end

---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
function trampolines.attach(job)
  return attach_each.attach(job, attach_one)
end

return trampolines
