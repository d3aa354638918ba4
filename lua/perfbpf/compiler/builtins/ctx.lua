-- The builtins that read ctx. The program's context says what is there.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local memory = require "perfbpf.compiler.memory"
local suggest = require "perfbpf.util.suggest"

local ctx = {}

---@class perfbpf.compiler.Context
---@field registers_read? table<integer, true> takes the offset of each saved register that the function reads

local MOST_ARGUMENTS = 32

--- The 64 bits at an offset in ctx.
---@param lowering perfbpf.compiler.Lowering
---@param offset integer
---@return perfbpf.compiler.Operand
function ctx.word(lowering, offset)
  return memory.load(lowering.graph, { base = lowering.ctx, offset = offset }, 8)
end

--- How the registers lie in ctx.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Architecture
function ctx.architecture(lowering)
  local options = lowering.options
  if not lowering.context.has_registers then
    lowering:refuse("a %s has no registers; %s", options.kind, lowering.context.hint)
  end
  return ARCHITECTURES[options.arch]
    or lowering:refuse("registers are known only for x86_64 and aarch64, not %s", options.arch)
end

--- A register as the kernel saved it.
---@param lowering perfbpf.compiler.Lowering
---@param name string
---@return perfbpf.compiler.Operand
function ctx.saved(lowering, name)
  local offset = ctx.architecture(lowering).offsets[name]
  if lowering.context.registers_read then
    lowering.context.registers_read[offset] = true
  end
  return ctx.word(lowering, offset)
end

---@type perfbpf.compiler.Builtin
function ctx.register(lowering, name)
  local offsets = ctx.architecture(lowering).offsets
  if type(name) ~= "string" or not offsets[name] then
    lowering:refuse("k.register needs the name of a register of %s%s", lowering.options.arch,
      suggest.hint(name, suggest.keys(offsets)))
  end
  for alias, adjusted in pairs(lowering.context.adjusted or {}) do
    if offsets[alias] == offsets[name] then
      return adjusted(lowering)
    end
  end
  return ctx.saved(lowering, name)
end

---@type perfbpf.compiler.Builtin
function ctx.ip(lowering)
  return ctx.register(lowering, "ip")
end

---@type perfbpf.compiler.Builtin
function ctx.sp(lowering)
  return ctx.register(lowering, "sp")
end

---@type perfbpf.compiler.Builtin
function ctx.arg(lowering, number)
  local most = lowering.context.most_arguments or MOST_ARGUMENTS
  if number == 0 then
    lowering:refuse("k.arg's number must be a constant from 1 to %d: the first argument is k.arg(1)", most)
  end
  return lowering.context.argument(lowering, lowering:constant(number, "k.arg's number", 1, most))
end

---@type perfbpf.compiler.Builtin
function ctx.retval(lowering)
  if not lowering.context.result then
    lowering:refuse("a %s has no result to give; use a uretprobe, a kretprobe or the tracepoint "
      .. "of a system call's exit", lowering.options.kind)
  end
  return lowering.context.result(lowering)
end

---@type perfbpf.compiler.Builtin
function ctx.probe(lowering)
  if not lowering.context.probe then
    lowering.needs_event = true
    lowering:refuse("k.probe depends on the event; use pb.probe(event, fn)")
  end
  return lowering.context.probe(lowering)
end

---@type perfbpf.compiler.Builtin
function ctx.duration(lowering)
  if not lowering.context.duration then
    lowering:refuse("a %s has no duration; use a uretprobe, a kretprobe, an fexit or the tracepoint "
      .. "of a system call's exit", lowering.options.kind)
  end
  return lowering.context.duration(lowering)
end

return ctx
