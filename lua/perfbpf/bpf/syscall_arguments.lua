-- A system call's arguments as its sys_enter tracepoint names and types them, made from plain words. One
-- program serves calls that differ in them, by looking up what the call that fired has.
local call_strings = require "perfbpf.compiler.call_strings"
local fields = require "perfbpf.bpf.tracepoint_fields"
local fired = require "perfbpf.bpf.fired"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local values = require "perfbpf.compiler.values"

local syscall_arguments = {}

local WORD, MOST_ARGUMENTS = 8, 6
local ALL_ARGUMENTS = {
  kind = "array", count = MOST_ARGUMENTS, size = MOST_ARGUMENTS * WORD, align = WORD,
  element = { kind = "int", name = "u64", size = WORD, align = WORD, signed = false },
}

--- Lowers the nth argument, from 1 to 6, as its whole register.
---@alias perfbpf.bpf.WordReader
---| fun(lowering: perfbpf.compiler.Lowering, n: integer): perfbpf.compiler.Operand

--- A field, and the argument that it is or that it copies.
---@alias perfbpf.bpf.Argument { number: integer, type: perfbpf.Type }

---@param entry perfbpf.event.Spec
---@param name any
---@return perfbpf.bpf.Argument?
local function by_name(entry, name)
  local field, position = fields.named(entry, name)
  local _, before_first = fields.named(entry, "__syscall_nr")
  if not field or position <= before_first then
    return nil
  elseif field.type.copy then
    _, position = fields.named(entry, field.type.copy.argument.name)
  end
  return { number = position - before_first, type = field.type }
end

---@param entry perfbpf.event.Spec
---@param number integer
---@return perfbpf.bpf.Argument?
local function by_number(entry, number)
  local field = fields.argument(entry, number)
  return field and { number = number, type = field.type }
end

--- `ctx.args` of raw_syscalls:sys_enter.
---@param lowering perfbpf.compiler.Lowering
---@param read_word perfbpf.bpf.WordReader
---@return perfbpf.compiler.View
function syscall_arguments.all(lowering, read_word)
  local place = lowering.graph:buffer(ALL_ARGUMENTS.size)
  for number = 1, MOST_ARGUMENTS do
    memory.store(lowering.graph, memory.at(place, (number - 1) * WORD), WORD, read_word(lowering, number))
  end
  return { kind = "memory", type = ALL_ARGUMENTS, base = place.base, offset = 0, in_context = true }
end

--- The tracepoint at the entry of a call.
---@param spec perfbpf.event.Spec of its entry or its exit
---@return string
function syscall_arguments.entry_name(spec)
  return (assert(spec.tracepoint):gsub(":sys_exit", ":sys_enter"))
end

---@param peers perfbpf.bpf.Peer[] of sys_enter or sys_exit tracepoints
---@return perfbpf.bpf.Peer[]
local function entries_of(peers)
  local entries = {}
  for position, site in ipairs(peers) do
    local name = syscall_arguments.entry_name(site.spec)
    entries[position] = { spec = { tracepoint = name }, index = site.index }
  end
  return entries
end

---@param lowering perfbpf.compiler.Lowering
---@param argument perfbpf.bpf.Argument
---@param read_word perfbpf.bpf.WordReader
---@return perfbpf.compiler.Value
local function lower_one(lowering, argument, read_word)
  local word, described = read_word(lowering, argument.number), argument.type
  if described.copy then
    return call_strings.read(lowering, described.copy, word)
  elseif described.size == 8 then
    return word
  end
  return integers.extend(lowering.graph, word, described.size * 8, described.signed)
end

--- The distinct ways in which the calls keep something.
---@param entries perfbpf.bpf.Peer[]
---@param find fun(entry: perfbpf.event.Spec, key: any): perfbpf.bpf.Argument?
---@param key any
---@return perfbpf.bpf.Argument[] ways
---@return table<integer, integer> way_of each event's place among them; none if it lacks the argument
---@return boolean is_uniform all the calls have the first
local function find_ways(entries, find, key)
  local ways, way_of, by_layout, is_uniform = {}, {}, {}, true
  for _, site in ipairs(entries) do
    local argument = find(site.spec, key)
    if argument then
      local layout = fields.key { offset = argument.number, type = argument.type }
      if not by_layout[layout] then
        ways[#ways + 1] = argument
        by_layout[layout] = #ways
      end
      way_of[site.index] = by_layout[layout]
    end
    is_uniform = is_uniform and way_of[site.index] == 1
  end
  return ways, way_of, is_uniform
end

--- `field` and `argument` are as a context's, but give nil if none of the calls has what is asked for.
---@class perfbpf.bpf.SyscallArguments
---@field field fun(lowering: perfbpf.compiler.Lowering, name: any): perfbpf.compiler.Value
---@field argument fun(lowering: perfbpf.compiler.Lowering, number: integer): perfbpf.compiler.Value
---@field names fun(lowering: perfbpf.compiler.Lowering): string[] of the fields of all the entries

---@param peers perfbpf.bpf.Peer[]|perfbpf.bpf.Peers of sys_enter or sys_exit tracepoints
---@param read_word perfbpf.bpf.WordReader
---@return perfbpf.bpf.SyscallArguments
function syscall_arguments.new(peers, read_word)
  local entries = entries_of(peers.all or peers)

  local function lower(lowering, find, key)
    fields.read(lowering, entries)
    local ways, way_of, is_uniform = find_ways(entries, find, key)
    if is_uniform or not ways[1] then
      return ways[1] and lower_one(lowering, ways[1], read_word)
    end
    local graph, numbers = lowering.graph, {}
    for number in ipairs(ways) do
      numbers[number] = number
    end
    local way = fired.look_up(lowering, way_of, lowering.context.event_index(lowering))
    graph.block = require("perfbpf.compiler.constants").switch(graph, way, numbers, function(number)
      local value = lower_one(lowering, ways[number], read_word)
      lowering:also(graph.block, value)
    end)
    lowering.absence_hint = ", or from an argument that this event lacks"
    return values.ABSENT
  end

  return {
    field = function(lowering, name) return lower(lowering, by_name, name) end,
    argument = function(lowering, number) return lower(lowering, by_number, number) end,
    names = function(lowering)
      fields.read(lowering, entries)
      local names = {}
      for _, site in ipairs(entries) do
        for _, field in ipairs(fields.payload(site.spec).fields) do
          names[#names + 1] = field.name
        end
      end
      return names
    end,
  }
end

return syscall_arguments
