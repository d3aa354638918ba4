-- A system call's arguments as its sys_enter tracepoint names and types them, made from plain words. One
-- program serves calls that differ in them, by looking up what the call that fired has.
local call_strings = require "perfbpf.compiler.call_strings"
local fields = require "perfbpf.bpf.tracepoint_fields"
local fired = require "perfbpf.bpf.fired"
local integers = require "perfbpf.compiler.integers"
local values = require "perfbpf.compiler.values"

local syscall_arguments = {}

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

---@param peers perfbpf.bpf.Site[] of sys_enter or sys_exit tracepoints
---@return perfbpf.bpf.Site[]
local function entries_of(peers)
  local entries = {}
  for position, site in ipairs(peers) do
    local name = assert(site.spec.tracepoint):gsub(":sys_exit_", ":sys_enter_")
    entries[position] = { spec = { tracepoint = name, given = {} }, index = site.index }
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
---@param entries perfbpf.bpf.Site[]
---@param find fun(entry: perfbpf.event.Spec, key: any): perfbpf.bpf.Argument?
---@param key any
---@return perfbpf.bpf.Argument[] ways
---@return table<integer, integer> way_of each event's place among them; none if it lacks the argument
---@return boolean is_uniform all the calls have the first
local function find_ways(entries, find, key)
  local ways, way_of, by_shape, is_uniform = {}, {}, {}, true
  for _, site in ipairs(entries) do
    local argument = find(site.spec, key)
    if argument then
      local shape = fields.shape { offset = argument.number, type = argument.type }
      if not by_shape[shape] then
        ways[#ways + 1] = argument
        by_shape[shape] = #ways
      end
      way_of[site.index] = by_shape[shape]
    end
    is_uniform = is_uniform and way_of[site.index] == 1
  end
  return ways, way_of, is_uniform
end

--- `field` and `argument` are as a context's, but give nil if none of the calls has what is asked for.
---@class perfbpf.bpf.SyscallArguments
---@field field fun(lowering: perfbpf.compiler.Lowering, name: any): perfbpf.compiler.Value
---@field argument fun(lowering: perfbpf.compiler.Lowering, number: integer): perfbpf.compiler.Value
---@field has fun(lowering: perfbpf.compiler.Lowering, name: any): boolean whether any call has the field

---@param peers perfbpf.bpf.Site[]|perfbpf.bpf.Peers of sys_enter or sys_exit tracepoints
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
    return values.ABSENT
  end

  return {
    field = function(lowering, name) return lower(lowering, by_name, name) end,
    argument = function(lowering, number) return lower(lowering, by_number, number) end,
    has = function(lowering, name)
      fields.read(lowering, entries)
      return find_ways(entries, by_name, name)[1] ~= nil
    end,
  }
end

return syscall_arguments
