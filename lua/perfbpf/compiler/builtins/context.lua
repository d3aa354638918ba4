-- The builtins that read ctx. The program's context says what is there.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local memory = require "perfbpf.compiler.memory"
local suggest = require "perfbpf.util.suggest"

local context = {}

local MOST_ARGUMENTS = 32

--- The 64 bits at an offset in ctx.
---@param lowering perfbpf.compiler.Lowering
---@param offset integer
---@return perfbpf.compiler.Operand
function context.word(lowering, offset)
  return memory.load(lowering.graph, { base = lowering.ctx, offset = offset }, 8)
end

--- How the registers lie in ctx.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Architecture
function context.architecture(lowering)
  local options = lowering.options
  if not lowering.context.has_registers then
    lowering:refuse("a %s has no registers; %s", options.kind, lowering.context.hint)
  end
  return ARCHITECTURES[options.arch]
    or lowering:refuse("registers are known only for x86_64 and aarch64, not %s", options.arch)
end

---@type perfbpf.compiler.Builtin
function context.register(lowering, name)
  local offsets = context.architecture(lowering).offsets
  if type(name) ~= "string" or not offsets[name] then
    lowering:refuse("k.register needs the name of a register of %s%s", lowering.options.arch,
      suggest.hint(name, suggest.keys(offsets)))
  end
  return context.word(lowering, offsets[name])
end

---@type perfbpf.compiler.Builtin
function context.ip(lowering)
  return context.register(lowering, "ip")
end

---@type perfbpf.compiler.Builtin
function context.sp(lowering)
  return context.register(lowering, "sp")
end

---@type perfbpf.compiler.Builtin
function context.arg(lowering, number)
  local most = lowering.context.most_arguments or MOST_ARGUMENTS
  return lowering.context.argument(lowering, lowering:constant(number, "k.arg's number", 1, most))
end

---@type perfbpf.compiler.Builtin
function context.retval(lowering)
  if not lowering.context.result then
    lowering:refuse("a %s has no result to give; use a uretprobe, a kretprobe or the tracepoint "
      .. "of a system call's exit", lowering.options.kind)
  end
  return lowering.context.result(lowering)
end

return context
