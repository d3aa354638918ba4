-- From a graph to bytes: simplify, allocate, emit, and list the maps that the program needs.
local Graph = require "perfbpf.compiler.graph"
local allocate = require "perfbpf.compiler.back.allocate"
local emit = require "perfbpf.compiler.back.emit"
local scratch = require "perfbpf.compiler.back.scratch"
local simplify = require "perfbpf.compiler.back.simplify"
local source = require "perfbpf.compiler.source"

local assemble = {}

local MOST_INSTRUCTIONS = Graph.MOST_INSTRUCTIONS
local INSTRUCTIONS_FOR_A_KEY = 8 -- roughly, in a search of one of the script's tables

---@param lowering perfbpf.compiler.Lowering
---@param gate perfbpf.compiler.Block
---@return perfbpf.compiler.Block[]
local function place_variables(lowering, gate)
  local blocks = simplify.blocks(lowering.graph)
  if allocate.all(blocks, false) then
    return blocks
  end
  local slots = scratch.claim(lowering, blocks, gate)
  blocks = simplify.blocks(lowering.graph)
  local size = allocate.all(blocks, true)
  if not size then
    lowering:refuse("the function holds too many map entries at once for the kernel's stack; "
      .. "finish with some before you get the rest")
  elseif size > scratch.LARGEST then
    lowering:refuse("the function needs %d bytes at once, and the kernel allows %d; make its keys, "
      .. "values and strings smaller, as s:sub(1, 255) does for a string of unknown length",
      size, scratch.LARGEST)
  end
  slots.value = ("byte[%d]"):format(size)
  return blocks
end

---@param code perfbpf.compiler.Machine[]
---@return perfbpf.compiler.Line[]
local function line_table(code)
  local lines, text_of, last = {}, source.reader(), {}
  for index, machine in ipairs(code) do
    local site = machine.site
    if site.line ~= last.line or site.source ~= last.source then
      lines[#lines + 1] = {
        instruction = index - 1, file = source.file(site.source), line = site.line, text = text_of(site),
      }
      last = site
    end
  end
  return lines
end

---@param code perfbpf.compiler.Machine[]
---@return perfbpf.compiler.Relocation[] relocations
---@return perfbpf.compiler.Map[] maps
local function relocations_of(code)
  local relocations, maps, is_listed = {}, {}, {}
  for index, machine in ipairs(code) do
    local map = machine.map
    if map then
      relocations[#relocations + 1] = { instruction = index - 1, map = map }
      if not is_listed[map] then
        maps[#maps + 1], is_listed[map] = map, true
      end
    end
  end
  return relocations, maps
end

---@param code perfbpf.compiler.Machine[]
---@return string
local function bytes_of(code)
  local words = {}
  for index, machine in ipairs(code) do
    words[index] = ("<BBi2I4"):pack(machine.opcode, machine.source << 4 | machine.destination,
      machine.offset, machine.immediate & 0xffffffff)
  end
  return table.concat(words)
end

--- The maps that a store, an atomic add or a helper writes to through a pointer to an entry.
---@param blocks perfbpf.compiler.Block[]
---@return table<perfbpf.compiler.Map, true>
local function maps_updated_in_place(blocks)
  local updated, pointers, is_listed = {}, {}, {}
  local function follow(operand)
    if type(operand) == "table" and operand.kind == "pointer" and not is_listed[operand] then
      pointers[#pointers + 1], is_listed[operand] = operand, true
    end
  end
  for _, block in ipairs(blocks) do
    for _, instruction in ipairs(block) do
      local op = instruction.op
      if op == "store" or op == "atomic_add" or op == "call" and instruction.helper:find("^probe_read") then
        follow(instruction[1])
      end
    end
  end
  for _, pointer in ipairs(pointers) do
    for _, definition in ipairs(pointer.definitions) do
      follow(definition[1])
      if definition.map then
        updated[definition.map] = true
      end
    end
  end
  return updated
end

---@class perfbpf.compiler.Assembled
---@field code perfbpf.compiler.Machine[]
---@field instructions string
---@field maps perfbpf.compiler.Map[]
---@field relocations perfbpf.compiler.Relocation[]
---@field lines perfbpf.compiler.Line[]
---@field updated_in_place table<perfbpf.compiler.Map, true>

---@param lowering perfbpf.compiler.Lowering
---@param gate perfbpf.compiler.Block
---@return perfbpf.compiler.Assembled
function assemble.program(lowering, gate)
  local blocks = place_variables(lowering, gate)
  local code = emit.code(blocks)
  if #code > MOST_INSTRUCTIONS then
    local remedy = "make its loops shorter, or give it less to do"
    if lowering.searched_keys * INSTRUCTIONS_FOR_A_KEY > #code // 2 then
      remedy = ("it searches %d keys of the script's tables, so put their items in a map")
        :format(lowering.searched_keys)
    end
    lowering:refuse("the function takes %d instructions, and the kernel allows about %d; %s", #code,
      MOST_INSTRUCTIONS, remedy)
  end
  local constants = lowering.constants
  constants.map.value, constants.map.contents = ("byte[%d]"):format(constants.size), table.concat(constants)
  local relocations, maps = relocations_of(code)
  return {
    code = code, instructions = bytes_of(code), maps = maps, relocations = relocations,
    lines = line_table(code), updated_in_place = maps_updated_in_place(blocks),
  }
end

return assemble
