-- From a graph to bytes: simplify, allocate, emit, and make the maps that the program needs.
local allocate = require "perfbpf.compiler.back.allocate"
local emit = require "perfbpf.compiler.back.emit"
local simplify = require "perfbpf.compiler.back.simplify"
local source = require "perfbpf.compiler.source"

local assemble = {}

-- Jumps reach 32,767 instructions, and the verifier makes some instructions into several.
local MOST_INSTRUCTIONS = 20000

---@param lowering perfbpf.compiler.Lowering
---@param gate perfbpf.compiler.Block
---@return perfbpf.compiler.Block[]
---@return table<table, table> wanted the options of the map that each holder is to get
local function place_variables(lowering, gate)
  local blocks = simplify.blocks(lowering.graph)
  if allocate.all(blocks, false) then
    return blocks, {}
  end
  local scratch = require "perfbpf.compiler.back.scratch"
  local holder = scratch.claim(lowering, blocks, gate)
  blocks = simplify.blocks(lowering.graph)
  local size = allocate.all(blocks, true)
  if not size then
    lowering:refuse("the function holds too many map entries at once for the kernel's stack; "
      .. "finish with some before you get the rest")
  elseif size > scratch.LARGEST then
    lowering:refuse("the function needs %d bytes at once, and the kernel allows %d; make its keys, "
      .. "values and strings smaller", size, scratch.LARGEST)
  end
  local value = ("byte[%d]"):format(size)
  return blocks, {
    [holder] = { type = "percpu_array", name = "scratch", value = value, max_entries = scratch.SLOTS },
  }
end

--- Raises what the kernel said, in the form that `compile` turns into a refusal.
---@generic T
---@param result T
---@param message? string
---@param code? integer
---@return T
local function granted(result, message, code)
  return result or error({ refusal = message, code = code }, 0)
end

---@param lowering perfbpf.compiler.Lowering
---@param holder { map: table? }
---@param options table
local function create(lowering, holder, options)
  options.key = "u32"
  holder.map = granted(lowering.options.new_map(options))
  lowering.created[#lowering.created + 1] = holder.map
  if holder == lowering.constants then
    granted(holder.map:set(0, table.concat(holder)))
  end
end

---@param code perfbpf.compiler.Machine[]
---@return { instruction: integer, file: string, line: integer, text: string }[]
local function line_table(code)
  local lines, text_of, last = {}, source.reader(), {}
  for index, machine in ipairs(code) do
    local site = machine.site
    if site.line ~= last.line or site.source ~= last.source then
      lines[#lines + 1], last = {
        instruction = index - 1, file = source.file(site.source), line = site.line,
        text = text_of(site),
      }, site
    end
  end
  return lines
end

---@param lowering perfbpf.compiler.Lowering
---@param gate perfbpf.compiler.Block
---@return { instructions: string, lines: table[], keep: table[], code: perfbpf.compiler.Machine[] }
function assemble.program(lowering, gate)
  local blocks, wanted = place_variables(lowering, gate)
  local code = emit.code(blocks)
  if #code > MOST_INSTRUCTIONS then
    lowering:refuse("the function takes %d instructions, and the kernel allows about %d; "
      .. "make its loops shorter", #code, MOST_INSTRUCTIONS)
  end
  wanted[lowering.counters] = { type = "array", name = "counters", value = "u64[3]", max_entries = 1 }
  wanted[lowering.constants] = {
    type = "array", name = "constants", value = ("byte[%d]"):format(lowering.constants.size),
    max_entries = 1,
  }
  local words, keep, kept = {}, {}, {}
  for index, machine in ipairs(code) do
    local holder, immediate = machine.map, machine.immediate
    if holder then
      if not holder.map then
        create(lowering, holder, wanted[holder])
      end
      immediate, keep[#keep + 1] = holder.map:fileno(), not kept[holder.map] and holder.map or nil
      kept[holder.map] = true
    end
    words[index] = ("<BBi2I4"):pack(machine.opcode, machine.source << 4 | machine.destination,
      machine.offset, immediate & 0xffffffff)
  end
  return { instructions = table.concat(words), lines = line_table(code), keep = keep, code = code }
end

return assemble
