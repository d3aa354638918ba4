-- Serves any number of system calls' tracepoints from one raw tracepoint, which opens and closes at once.
-- The program does what the kernel does for them: it picks its calls by number, and skips 32-bit ones.
local core = require "perfbpf.native"
local fired = require "perfbpf.bpf.fired"
local integers = require "perfbpf.compiler.integers"
local linux = require "perfbpf.system.linux"
local refusal = require "perfbpf.bpf.refusal"
local registers = require "perfbpf.bpf.syscall_registers"
local syscalls = require "perfbpf.system.syscalls"

local syscall_shortcut = {}

local ARGUMENTS = 6

---@alias perfbpf.bpf.Side "enter"|"exit"

local NUMBER_ON = { enter = registers.second_word, exit = registers.saved_number }

---@param spec perfbpf.event.Spec
---@return integer?
local function number_of(spec)
  return syscalls.number(assert(spec.tracepoint):match("^syscalls:sys_%l+_(.*)$") or "")
end

--- Whatever the registers do not hold is left to the tracepoint's own context, which refuses it.
---@param contexts table
---@param peers perfbpf.bpf.Peer[]
---@param field fun(lowering: perfbpf.compiler.Lowering, name: any): any nil for what it does not know
---@param argument fun(lowering: perfbpf.compiler.Lowering, number: integer): any likewise
---@return perfbpf.compiler.Context
local function new_context(contexts, peers, field, argument)
  local function with_format(lowering)
    local fields = require "perfbpf.bpf.tracepoint_fields"
    fields.read(lowering, { peers[1] })
    return contexts.tracepoint(fields.payload(peers[1].spec))
  end
  return contexts.tracepoints(
    function(lowering, name) return field(lowering, name) or with_format(lowering).field(lowering, name) end,
    function(lowering, n) return argument(lowering, n) or with_format(lowering).argument(lowering, n) end)
end

--- Gives the function that lowers the `index` of the call's event, or 0 if it has none.
---@param side perfbpf.bpf.Side
---@param peers perfbpf.bpf.Peer[]
---@return fun(lowering: perfbpf.compiler.Lowering): perfbpf.compiler.Operand
local function index_finder(side, peers)
  local index_of, highest = {}, 0
  for _, site in ipairs(peers) do
    local number = assert(number_of(site.spec))
    index_of[number], highest = site.index, math.max(highest, number)
  end
  return function(lowering)
    local graph = lowering.graph
    return graph:once("system call's event", function()
      local number = NUMBER_ON[side](lowering)
      local beyond = graph:assume(number, "ult", highest + 1)
      local index = fired.look_up(lowering, index_of, integers.bounded(graph, number, 0, highest))
      return graph:join({ graph.block, beyond }, { index, 0 })
    end)
  end
end

--- The context of syscalls:sys_enter_* or syscalls:sys_exit_*.
---@param side perfbpf.bpf.Side
---@param contexts table
---@param peers perfbpf.bpf.Peer[]
---@return perfbpf.compiler.Context
local function context_of_calls(side, contexts, peers)
  local arguments
  local function typed(part, lowering, key)
    if side == "exit" then
      return nil
    end
    arguments = arguments or require("perfbpf.bpf.syscall_arguments").new(peers, registers.argument)
    return arguments[part](lowering, key)
  end
  local context = new_context(contexts, peers, function(lowering, name)
    if name == "__syscall_nr" then
      return NUMBER_ON[side](lowering)
    elseif name == "ret" and side == "exit" then
      return registers.second_word(lowering)
    end
    return typed("field", lowering, name)
  end, function(lowering, number) return typed("argument", lowering, number) end)
  context.raw_argument = side == "enter" and registers.argument or nil
  return context
end

---@param side perfbpf.bpf.Side
---@return perfbpf.bpf.Overrides
local function serve_calls(side)
  local function make_context(contexts, _, _, peers)
    local context, number = context_of_calls(side, contexts, peers), assert(number_of(peers[1].spec))
    context.tests = {
      before = function(lowering) return lowering.graph:assume(NUMBER_ON[side](lowering), "==", number) end,
      after = function(lowering) return lowering.graph:assume(registers.compat_flag(lowering), "==", 0) end,
    }
    if peers[2] then
      local find_index, lowest, highest = index_finder(side, peers), fired.range_of(peers)
      function context.tests.before(lowering)
        return lowering.graph:assume(find_index(lowering), "~=", 0)
      end
      function context.event_index(lowering)
        return integers.bounded(lowering.graph, find_index(lowering), lowest, highest)
      end
    end
    return context
  end
  return { picks_events = true, context = make_context }
end

--- `ctx.args` of raw_syscalls:sys_enter.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.View
local function all_arguments(lowering)
  return require("perfbpf.bpf.syscall_arguments").all(lowering, registers.any_argument)
end

--- raw_syscalls:sys_enter and raw_syscalls:sys_exit see every call, whatever its width.
---@param side perfbpf.bpf.Side
---@return perfbpf.bpf.Overrides
local function serve_all(side)
  local fields = {
    id = NUMBER_ON[side], args = side == "enter" and all_arguments or nil,
    ret = side == "exit" and registers.second_word or nil,
  }
  local function field(lowering, name)
    return fields[name] and fields[name](lowering)
  end
  local function argument(lowering, number)
    return fields.args and number <= ARGUMENTS and registers.any_argument(lowering, number) or nil
  end
  return {
    context = function(contexts, _, _, peers) return new_context(contexts, peers, field, argument) end,
  }
end

---@param side perfbpf.bpf.Side
---@param job perfbpf.bpf.AttachJob
---@return perfbpf.bpf.Attached?, string?, integer?
local function attach(side, job)
  local is_attached = {}
  for _, spec in ipairs(job.specs) do
    local program = job.program_of[spec.variants[1]]
    if not is_attached[program] then
      local attachment, _, code = job.guard:hold(core.bpf_attach_raw_tracepoint(program.fd, "sys_" .. side))
      if not attachment then
        return refusal.of(("cannot attach program '%s' to %s"):format(program.name, spec.name), code)
      end
      is_attached[program] = true
    end
  end
  return {}
end

local SERVE = { syscalls = serve_calls, raw_syscalls = serve_all }

--- The name of the shortcut that can serve a tracepoint, and the function that makes its provider.
---@param spec perfbpf.event.Spec
---@return string? name
---@return perfbpf.bpf.Overrider?
function syscall_shortcut.find(spec)
  local system, side = assert(spec.tracepoint):match("^([%l_]+):sys_(%l+)")
  local is_known = system == "raw_syscalls" or number_of(spec)
  if not (is_known and NUMBER_ON[side] and registers.are_known(linux.architecture())) then
    return nil
  end
  return system .. side, function()
    local overrides = SERVE[system](side)
    overrides.program_type = "raw_tracepoint"
    overrides.attach = function(job) return attach(side, job) end
    return overrides
  end
end

return syscall_shortcut
