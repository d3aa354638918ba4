-- A system call's arguments at its exit: the entry saves raw words, and they get their types here.
local contexts = require "perfbpf.compiler.contexts"
local fields = require "perfbpf.bpf.tracepoint_fields"
local memory = require "perfbpf.compiler.memory"
local suggest = require "perfbpf.util.suggest"
local syscall_arguments = require "perfbpf.bpf.syscall_arguments"

local entry_fields = {}

--- As a context's functions, but they give nil for what the entry lacks.
---@class perfbpf.bpf.EntryFields
---@field field fun(lowering: perfbpf.compiler.Lowering, name: string): any
---@field argument fun(lowering: perfbpf.compiler.Lowering, number: integer): any

local WORD, MOST_ARGUMENTS = 8, 6
local ARGS = {
  kind = "array", count = MOST_ARGUMENTS, size = MOST_ARGUMENTS * WORD, align = WORD,
  element = { kind = "int", size = WORD, align = WORD },
}

---@type perfbpf.bpf.WordReader
local function saved_word(lowering, number)
  return lowering.context.replay(lowering, "word " .. number, function(at_entry)
    return at_entry.context.raw_argument(at_entry, number)
  end)
end

--- The names of the fields of the calls' entries and exits.
---@param lowering perfbpf.compiler.Lowering
---@param peers perfbpf.bpf.Site[]
---@return string[]
local function all_names(lowering, peers)
  local entries, names = {}, { "ret" }
  for index, site in ipairs(peers) do
    local name = site.spec.tracepoint:gsub(":sys_exit", ":sys_enter")
    entries[index] = { spec = { tracepoint = name, given = {} } }
  end
  fields.read(lowering, entries)
  for _, site in ipairs(entries) do
    for _, field in ipairs(fields.payload(site.spec).fields) do
      names[#names + 1] = field.name
    end
  end
  return names
end

--- For the sites of `syscalls:sys_exit_*`.
---@param peers perfbpf.bpf.Site[]
---@param is_alone boolean no other tracepoint shares the program, which might have what these lack
---@return perfbpf.bpf.EntryFields
function entry_fields.system_call(peers, is_alone)
  local arguments = syscall_arguments.new(peers, saved_word)
  local function field(lowering, name)
    local value = arguments.field(lowering, name)
    if not value and is_alone then
      lowering:refuse("ctx has no field '%s'%s", name, suggest.hint(name, all_names(lowering, peers)))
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

---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.View
local function all_arguments(lowering)
  local place = lowering.graph:buffer(ARGS.size)
  for number = 1, MOST_ARGUMENTS do
    memory.store(lowering.graph, memory.at(place, (number - 1) * WORD), WORD, any_argument(lowering, number))
  end
  return { kind = "memory", type = ARGS, base = place.base, offset = 0, in_context = true }
end

--- For `raw_syscalls:sys_exit`, whose entry has `args`.
---@return perfbpf.bpf.EntryFields
function entry_fields.any_system_call()
  return {
    field = function(lowering, name) return name == "args" and all_arguments(lowering) or nil end,
    argument = any_argument,
  }
end

return entry_fields
