-- Contexts: what the kernel tells a program of its event, and what it expects back. Each kind of
-- probe takes one of these, or makes its own in the same shape.
local ctx = require "perfbpf.compiler.builtins.ctx"
local integers = require "perfbpf.compiler.integers"
local task = require "perfbpf.compiler.builtins.task"
local usdt = require "perfbpf.compiler.usdt"
local views = require "perfbpf.compiler.views"

local contexts = {}

---@class perfbpf.compiler.Context
---@field default_result integer what a run returns, unless it passes a sample on
---@field can_pass_samples? boolean a true result of the function sends the sample on to the event's ring
---@field has_registers? boolean ctx starts with the architecture's `struct pt_regs`
---@field adjusted? table<"ip"|"sp", perfbpf.compiler.Adjustment> for a breakpoint that stands in for another
---@field field fun(lowering: perfbpf.compiler.Lowering, name: any): any lowers `ctx[name]`
---@field argument fun(lowering: perfbpf.compiler.Lowering, number: integer): any lowers `k.arg(number)`
---@field most_arguments? integer
---@field result? fun(lowering: perfbpf.compiler.Lowering): any lowers `k.retval()`, if there is one
---@field probe? fun(lowering: perfbpf.compiler.Lowering): any lowers `k.probe()`
---@field duration? fun(lowering: perfbpf.compiler.Lowering): any lowers `k.duration()`
---@field replay? fun(lowering: table, name: string, read: function): any a word of the entry's (entries.lua)
---@field user_type? fun(lowering: perfbpf.compiler.Lowering, name: string): perfbpf.Type for `k.user_cast`
---@field hint string what to use in place of a field or a register that it lacks

--- Gives the value that a program is to see in a register.
---@alias perfbpf.compiler.Adjustment fun(lowering: perfbpf.compiler.Lowering): any

-- A program that returned 0 on a tracepoint or a probe would hide that hit from every other tool.
local LET_OTHERS_SEE = 1
local WORD = 8
local USE_BUILTINS = "use k.arg(n) or k.retval()"
local HAS_BUILTIN = { pid = true, tid = true, cpu = true, time = true, comm = true }
local READ_HELPERS = { kernel = "probe_read_kernel", user = "probe_read_user" }

---@param lowering perfbpf.compiler.Lowering
---@param name perfbpf.compiler.Value
local function refuse_field(lowering, name)
  lowering:refuse("the ctx of a %s has no field '%s'; %s", lowering.options.kind,
    type(name) == "table" and "?" or name,
    HAS_BUILTIN[name] and ("use k.%s()"):format(name) or lowering.context.hint)
end

---@param lowering perfbpf.compiler.Lowering
---@param name perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function only_ip(lowering, name)
  if name ~= "ip" then
    refuse_field(lowering, name)
  end
  return ctx.ip(lowering)
end

--- The word at a distance from the stack pointer.
---@param lowering perfbpf.compiler.Lowering
---@param space "kernel"|"user" whose stack that is
---@param offset integer
---@return perfbpf.compiler.Value
local function stack_word(lowering, space, offset)
  local address = integers.alu(lowering.graph, "add", ctx.saved(lowering, "sp"), offset)
  return views.fetch(lowering, READ_HELPERS[space], { kind = "int", size = WORD }, address)
end

--- Arguments where the calling convention has them: in registers, and the rest on the stack.
---@param space "kernel"|"user" whose stack that is
---@param go? { passes: string? } for a function of Go's
---@return fun(lowering: perfbpf.compiler.Lowering, number: integer): any
local function passed_arguments(space, go)
  return function(lowering, number)
    local machine = ctx.architecture(lowering)
    if go and not go.passes then
      lowering:refuse("the file does not tell where this Go function takes its arguments; use k.register")
    end
    local convention = go and machine.go[go.passes] or machine
    if convention.arguments[number] then
      return ctx.register(lowering, convention.arguments[number])
    end
    local earlier = number - #convention.arguments - 1
    return stack_word(lowering, space, convention.stack_arguments + earlier * WORD)
  end
end

--- The registers as a function is entered.
---@param space "kernel"|"user" where the function is
---@param go? { passes: string? } for a function of Go's
---@param skipped? integer how far into the function the breakpoint was moved
---@return perfbpf.compiler.Context
function contexts.function_entry(space, go, skipped)
  local function start(lowering)
    return integers.alu(lowering.graph, "sub", ctx.saved(lowering, "ip"), skipped or 0)
  end
  return {
    default_result = LET_OTHERS_SEE, has_registers = true, hint = USE_BUILTINS,
    field = only_ip, argument = passed_arguments(space, go), adjusted = { ip = start },
  }
end

-- What the return instruction is about to do.
---@type table<string, perfbpf.compiler.Adjustment>
local AFTER_RETURN = {
  ip = function(lowering)
    local link = ctx.architecture(lowering).link
    return link and ctx.saved(lowering, link) or stack_word(lowering, "user", 0)
  end,
  sp = function(lowering)
    local popped = ctx.architecture(lowering).link and 0 or WORD
    return integers.alu(lowering.graph, "add", ctx.saved(lowering, "sp"), popped)
  end,
}

--- `k.arg` at a return: what it gave at the call's entry.
---@param lowering perfbpf.compiler.Lowering
---@param number integer
---@return perfbpf.compiler.Operand
function contexts.entry_argument(lowering, number)
  return lowering.context.replay(lowering, "argument " .. number, function(at_entry)
    return at_entry.context.argument(at_entry, number)
  end)
end

--- bpf/returns.lua puts the real thing in its place, once there is a link.
---@param lowering perfbpf.compiler.Lowering
function contexts.refuse_replay(lowering)
  lowering.needs_event = true
  lowering:refuse("what a return has of its call is saved by a probe on its entry; use pb.probe(event, fn)")
end

--- The registers once a function has returned.
---@param is_in_place? boolean the breakpoint is on its return instruction
---@param go? { passes: string? } for a function of Go's
---@return perfbpf.compiler.Context
function contexts.function_return(is_in_place, go)
  return {
    default_result = LET_OTHERS_SEE, has_registers = true, hint = USE_BUILTINS, field = only_ip,
    adjusted = is_in_place and AFTER_RETURN or nil,
    argument = contexts.entry_argument, replay = contexts.refuse_replay,
    result = function(lowering)
      if go and go.passes ~= "registers" then
        lowering:refuse("this Go function may leave its results on the stack; read them from k.sp()")
      end
      return ctx.register(lowering, ctx.architecture(lowering).result)
    end,
  }
end

--- One 64-bit word for each argument, and nothing else.
---@param count? integer nil if the caller checks that itself
---@return perfbpf.compiler.Context
function contexts.words(count)
  return {
    default_result = 0, hint = "use k.arg(n)", field = refuse_field, most_arguments = count,
    argument = function(lowering, number) return ctx.word(lowering, (number - 1) * WORD) end,
  }
end

-- Where `struct bpf_perf_event_data` has them, after its registers.
local SAMPLE_FIELDS = { sample_period = 0, addr = WORD }
local ONLY_IN_RING = {
  phys_addr = true, weight = true, data_src = true, transaction = true, branch_stack = true,
  data_page_size = true, code_page_size = true,
}

---@param lowering perfbpf.compiler.Lowering
---@param name perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function sample_field(lowering, name)
  if SAMPLE_FIELDS[name] then
    return ctx.word(lowering, ctx.architecture(lowering).size + SAMPLE_FIELDS[name])
  elseif ONLY_IN_RING[name] then
    lowering:refuse("the kernel fills in %s only after the program has run; add it to sample_type, "
      .. "return true, and read it from link:reader()", name)
  end
  return only_ip(lowering, name)
end

--- A sample of a perf event.
---@return perfbpf.compiler.Context
function contexts.sample()
  return {
    default_result = 0, can_pass_samples = true, has_registers = true,
    hint = "it has addr, sample_period and ip", field = sample_field, argument = passed_arguments("user"),
  }
end

---@param lowering perfbpf.compiler.Lowering
---@param argument perfbpf.compiler.UsdtArgument
---@return perfbpf.compiler.Value
local function read_usdt_argument(lowering, argument)
  local graph, alu = lowering.graph, integers.alu
  local base = argument.constant or 0
  if argument.register then
    base = ctx.register(lowering, argument.register)
  end
  if not argument.displacement then
    local shifted = alu(graph, "shr", base, argument.shift or 0)
    return integers.extend(graph, shifted, argument.size * 8, argument.signed)
  end
  local index = argument.index and ctx.register(lowering, argument.index) or 0
  local address = alu(graph, "add", base, alu(graph, "mul", index, argument.scale))
  return views.fetch(lowering, READ_HELPERS.user,
    { kind = "int", size = argument.size, signed = argument.signed },
    alu(graph, "add", address, argument.displacement))
end

--- The registers at a USDT site.
---@param arguments string? as the site's note has them; nil while the site is not known
---@return perfbpf.compiler.Context
function contexts.usdt_site(arguments)
  local written = usdt.split(arguments or "")
  local function argument(lowering, number)
    lowering.needs_event = not arguments
    if not written[number] then
      lowering:refuse("k.arg(%d): this USDT probe has %d arguments", number, #written)
    end
    local parsed = usdt.parse(written[number], lowering.options.arch == "x86_64")
      or lowering:refuse("k.arg(%d): the kernel cannot fetch the USDT argument '%s'; "
        .. "pass it to the probe as an integer in a local variable", number, written[number])
    return read_usdt_argument(lowering, parsed)
  end
  return {
    default_result = LET_OTHERS_SEE, has_registers = true, hint = USE_BUILTINS,
    field = only_ip, argument = argument,
  }
end

--- A tracepoint's record.
---@param payload perfbpf.Type? nil while the tracepoint is not known
---@return perfbpf.compiler.Context
function contexts.tracepoint(payload)
  local function whole_record(lowering)
    lowering.needs_event = not payload
    if not payload then
      lowering:refuse("the fields of ctx depend on the tracepoint; use pb.probe(event, fn)")
    end
    return { kind = "memory", type = payload, base = lowering.ctx, offset = 0, in_context = true }
  end

  local function field(lowering, name)
    -- The kernel overwrites the common fields before it runs a program.
    if name == "common_pid" then
      return task.global_tid(lowering)
    elseif type(name) == "string" and name:find("^common_") then
      lowering:refuse("the kernel hides ctx.%s from programs; read it from a sample instead", name)
    end
    return views.index(lowering, whole_record(lowering), name)
  end

  -- A system call's tracepoint lists its arguments after its number, or in an array.
  local function argument(lowering, number)
    local fields = assert(whole_record(lowering).type.fields)
    for index, each in ipairs(fields) do
      local wanted = fields[index + number]
      if each.name == "args" and number <= (each.type.count or 0) then
        return views.index(lowering, field(lowering, "args"), number)
      elseif each.name == "__syscall_nr" and wanted and wanted.name ~= "ret" and not wanted.type.copy then
        return field(lowering, wanted.name)
      end
    end
    lowering:refuse("this tracepoint has no argument %d; read its fields by name, from ctx", number)
  end

  return {
    default_result = LET_OTHERS_SEE, hint = "read its fields from ctx", field = field, argument = argument,
    result = function(lowering) return field(lowering, "ret") end,
  }
end

--- For a program that may serve several tracepoints. It needs no record for the fields that all have.
---@param field fun(lowering: perfbpf.compiler.Lowering, name: any): any lowers any other
---@param argument fun(lowering: perfbpf.compiler.Lowering, number: integer): any
---@return perfbpf.compiler.Context
function contexts.tracepoints(field, argument)
  local context = contexts.tracepoint(nil)
  local common_field = context.field
  context.argument = argument
  function context.field(lowering, name)
    if type(name) == "string" and name:find("^common_") then
      return common_field(lowering, name)
    end
    return field(lowering, name)
  end
  function context.result(lowering)
    return context.field(lowering, "ret")
  end
  return context
end

return contexts
