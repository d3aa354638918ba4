-- The copies of a system call's strings that recent kernels add to its tracepoint, such as __filename_val.
-- The kernel makes them only after programs have run, so a program reads the argument's string itself.
local memory = require "perfbpf.compiler.memory"
local strings = require "perfbpf.compiler.strings"

local call_strings = {}

---@param lowering perfbpf.compiler.Lowering
---@param copy perfbpf.Copy
---@param address? perfbpf.compiler.Operand the argument, unless ctx is the tracepoint's record
---@return perfbpf.compiler.Value
function call_strings.read(lowering, copy, address)
  local graph, name = lowering.graph, copy.argument.name
  if copy.is_sized then
    lowering:refuse("the kernel fills in ctx.__%s_val only after the program has run; read it from a "
      .. "sample, or use k.user_read(type, ctx.%s)", name, name)
  end
  address = address or memory.load(graph, { base = lowering.ctx, offset = copy.argument.offset }, 8)
  local value = strings.read(lowering, "probe_read_user_str", address)
  -- A null pointer gives "", as it does in a sample.
  local is_read = graph:assume(value.read.to, "<", 0)
  lowering:fail_at(graph:assume(address, "==", 0), ("ctx.__%s_val cannot be read: its address is bad, or its "
    .. "page is not resident and a program cannot wait for it; a sample has it"):format(name))
  graph:join { is_read, graph.block }
  return value
end

return call_strings
