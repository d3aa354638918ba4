-- `ctx`, and the builtins that read it: what each kind of program is told of its event.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"

---@type table<string, perfbpf.compiler.Builtin>
local context = {}

local MOST_ARGUMENTS, MOST_RAW_ARGUMENTS = 32, 12
local RETURNS = { uretprobe = true, kretprobe = true }
local SAMPLE_FIELDS = { sample_period = 0, addr = 8 }
local RING_ONLY = {
  phys_addr = true, weight = true, data_src = true, transaction = true, branch_stack = true,
  data_page_size = true, code_page_size = true,
}
local BUILTIN_INSTEAD = { pid = true, tid = true, cpu = true, time = true, comm = true }

---@param lowering perfbpf.compiler.Lowering
---@param offset integer
---@return perfbpf.compiler.Operand
local function word(lowering, offset)
  return memory.load(lowering.graph, { base = lowering.context, offset = offset }, 8)
end

---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Architecture
local function architecture(lowering)
  if lowering.kind:find("tracepoint") then
    lowering:refuse("a tracepoint has no registers; read its fields from ctx")
  end
  return ARCHITECTURES[lowering.options.arch]
    or lowering:refuse("registers are known only for x86_64 and aarch64, not %s", lowering.options.arch)
end

function context.register(lowering, name)
  local offsets = architecture(lowering).offsets
  if type(name) ~= "string" or not offsets[name] then
    local suggest = require "perfbpf.util.suggest"
    lowering:refuse("k.register needs the name of a register of %s%s", lowering.options.arch,
      suggest.hint(name, suggest.keys(offsets)))
  end
  return word(lowering, offsets[name])
end

function context.ip(lowering)
  return context.register(lowering, "ip")
end

function context.sp(lowering)
  return context.register(lowering, "sp")
end

---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.View
local function payload(lowering)
  lowering.needs_payload = not lowering.options.payload
  if lowering.needs_payload then
    lowering:refuse("the fields of ctx depend on the tracepoint; use pb.probe(event, fn)")
  end
  return {
    kind = "memory", type = lowering.options.payload, base = lowering.context, offset = 0,
    in_context = true,
  }
end

---@param lowering perfbpf.compiler.Lowering
---@param name perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function tracepoint_field(lowering, name)
  -- The kernel overwrites the common fields before it runs a program.
  if name == "common_pid" then
    return require("perfbpf.compiler.builtins.task").global_tid(lowering)
  elseif type(name) == "string" and name:find("^common_") then
    lowering:refuse("the kernel hides ctx.%s from programs; read it from a sample instead", name)
  end
  return require("perfbpf.compiler.views").index(lowering, payload(lowering), name)
end

function context.index(lowering, name)
  local kind = lowering.kind
  if kind == "tracepoint" then
    return tracepoint_field(lowering, name)
  elseif name == "ip" and kind ~= "raw_tracepoint" then
    return context.ip(lowering)
  elseif kind == "perf_event" and SAMPLE_FIELDS[name] then
    return word(lowering, architecture(lowering).size + SAMPLE_FIELDS[name])
  elseif kind == "perf_event" and RING_ONLY[name] then
    lowering:refuse("the kernel fills in %s only after the program has run; add it to sample_type, "
      .. "return true, and read it from link:reader()", name)
  end
  lowering:refuse("the ctx of a %s has no field '%s'; %s", kind, type(name) == "table" and "?" or name,
    BUILTIN_INSTEAD[name] and ("use k.%s()"):format(name)
    or kind == "perf_event" and "it has addr, sample_period and ip" or "use k.arg(n) or k.retval()")
end

---@param lowering perfbpf.compiler.Lowering
---@param address perfbpf.compiler.Operand
---@param size integer
---@param signed? boolean
---@return perfbpf.compiler.Value
local function fetch(lowering, address, size, signed)
  local helper = lowering.kind == "kprobe" and "probe_read_kernel" or "probe_read_user"
  return require("perfbpf.compiler.builtins.reading").fetch(lowering, helper,
    { kind = "int", size = size, signed = signed }, address)
end

---@param lowering perfbpf.compiler.Lowering
---@param number integer
---@return perfbpf.compiler.Value
local function usdt_argument(lowering, number)
  local graph, usdt = lowering.graph, require "perfbpf.compiler.builtins.usdt"
  lowering.needs_payload = not lowering.options.usdt_arguments
  local specs = usdt.split(lowering.options.usdt_arguments or "")
  if not specs[number] then
    lowering:refuse("k.arg(%d): this USDT probe has %d arguments", number, #specs)
  end
  local argument = usdt.parse(specs[number], lowering.options.arch == "x86_64")
    or lowering:refuse("k.arg(%d): the kernel cannot fetch the USDT argument '%s'; "
      .. "pass it to the probe as an integer in a local variable", number, specs[number])
  ---@cast argument table
  local value = argument.constant or argument.register and context.register(lowering, argument.register)
  if not argument.displacement then
    value = integers.alu(graph, "shr", value or 0, argument.shift or 0)
    return integers.extend(graph, value, argument.size * 8, argument.signed)
  end
  local index = argument.index and context.register(lowering, argument.index) or 0
  local address = integers.alu(graph, "add", value or 0, integers.alu(graph, "mul", index, argument.scale))
  address = integers.alu(graph, "add", address, argument.displacement)
  return fetch(lowering, address, argument.size, argument.signed)
end

--- A system call's tracepoint lists its arguments after its number, or in an array.
---@param lowering perfbpf.compiler.Lowering
---@param number integer
---@return perfbpf.compiler.Value
local function syscall_argument(lowering, number)
  local fields = assert(payload(lowering).type.fields)
  for index, field in ipairs(fields) do
    local wanted = fields[index + number]
    if field.name == "args" and number <= (field.type.count or 0) then
      local records = require "perfbpf.compiler.views"
      return records.index(lowering, tracepoint_field(lowering, "args"), number)
    elseif field.name == "__syscall_nr" and wanted and wanted.name ~= "ret" then
      return tracepoint_field(lowering, wanted.name)
    end
  end
  lowering:refuse("this tracepoint has no argument %d; read its fields by name, from ctx", number)
end

function context.arg(lowering, number)
  local kind = lowering.kind
  number = lowering:constant(number, "k.arg's number", 1,
    kind == "raw_tracepoint" and MOST_RAW_ARGUMENTS or MOST_ARGUMENTS)
  if kind == "raw_tracepoint" then
    return word(lowering, (number - 1) * 8)
  elseif kind == "usdt" or kind == "tracepoint" then
    return (kind == "usdt" and usdt_argument or syscall_argument)(lowering, number)
  elseif RETURNS[kind] then
    lowering:refuse("arguments are gone when a function returns; "
      .. "save them in a map, by k.tid(), from a probe on its entry")
  end
  local machine = architecture(lowering)
  if machine.arguments[number] then
    return context.register(lowering, machine.arguments[number])
  end
  local offset = machine.stack_arguments + (number - #machine.arguments - 1) * 8
  return fetch(lowering, integers.alu(lowering.graph, "add", context.sp(lowering), offset), 8)
end

function context.retval(lowering)
  if lowering.kind == "tracepoint" then
    return tracepoint_field(lowering, "ret")
  elseif not RETURNS[lowering.kind] then
    lowering:refuse("a %s has no result to give; use a uretprobe, a kretprobe or the tracepoint "
      .. "of a system call's exit", lowering.kind)
  end
  return context.register(lowering, architecture(lowering).result)
end

return context
