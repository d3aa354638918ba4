-- A system call's arguments at its exit: the entry saves raw words, and they get their types here.
local contexts = require "perfbpf.compiler.contexts"
local suggest = require "perfbpf.util.suggest"
local syscall_arguments = require "perfbpf.bpf.syscall_arguments"

local entry_fields = {}

--- As a context's functions, but they give nil for what the entry lacks.
---@class perfbpf.bpf.EntryFields
---@field field fun(lowering: perfbpf.compiler.Lowering, name: string): any
---@field argument fun(lowering: perfbpf.compiler.Lowering, number: integer): any

local MOST_ARGUMENTS = 6

---@type perfbpf.bpf.WordReader
local function saved_word(lowering, number)
  return lowering.context.replay(lowering, "word " .. number, function(at_entry)
    return at_entry.context.raw_argument(at_entry, number)
  end)
end

--- For the sites of `syscalls:sys_exit_*`.
---@param peers perfbpf.bpf.Peer[]
---@param is_alone boolean no other tracepoint shares the program, which might have what these lack
---@return perfbpf.bpf.EntryFields
function entry_fields.system_call(peers, is_alone)
  local arguments = syscall_arguments.new(peers, saved_word)
  local function field(lowering, name)
    local value = arguments.field(lowering, name)
    if not value and is_alone then
      local names = arguments.names(lowering)
      table.insert(names, 1, "ret")
      lowering:refuse("ctx has no field '%s'%s", name, suggest.hint(name, names))
    end
    return value
  end
  return { field = field, argument = arguments.argument }
end

---@param lowering perfbpf.compiler.Lowering
---@param number integer
---@return perfbpf.compiler.Operand
local function any_argument(lowering, number)
  lowering:constant(number, "k.arg's number", 1, MOST_ARGUMENTS)
  return contexts.entry_argument(lowering, number)
end

--- For `raw_syscalls:sys_exit`, whose entry has `args`.
---@return perfbpf.bpf.EntryFields
function entry_fields.any_system_call()
  local function field(lowering, name)
    return name == "args" and syscall_arguments.all(lowering, any_argument) or nil
  end
  return { field = field, argument = any_argument }
end

return entry_fields
