-- Keeps uprobes off the AVX instructions that they would break. The kernel tells an x86 instruction by its
-- opcode byte alone, so it takes these for jumps, calls, returns or no-ops, and never runs them.
local avx = require "perfbpf.symbols.avx"
local errno = require "perfbpf.util.errno"

local vector = {}

local MISTAKEN = "[\x70-\x7f\x90\x9a\x9d\xc2\xc3\xca\xcb\xe8-\xeb\xff]"
local REFUSED = "[\x6c-\x6f]" -- it takes these, such as vmovd, for port I/O, which it will not probe
-- By map, those of either sort that write only vector and mask registers. The rest may write memory, flags or
-- a general register: 0F 78 and 79 convert into one, 7E and 7F store, and 0F 38 E8 to EB are CMPccXADD.
local HARMLESS = {
  "[\x6c-\x77\x7a-\x7d\x90\xc2\xe8-\xeb]", "[\x70-\x7f\x90\x9a\x9d]", "[\x70-\x73\xc2]",
}

local PROBLEM = "the kernel would skip the AVX instruction at %s, and so corrupt the program"

---@param elf perfbpf.symbols.Elf
---@param offset integer
---@return perfbpf.symbols.AvxInstruction? the one there, if the kernel would skip it or refuse it
local function obstacle_at(elf, offset)
  local instruction = elf.machine == "x86_64" and avx.decode(elf:read(offset, avx.LONGEST) or "")
  if instruction and (instruction.opcode:find(MISTAKEN) or instruction.opcode:find(REFUSED)) then
    return instruction
  end
  return nil
end

---@param elf perfbpf.symbols.Elf
---@param offset integer
---@return boolean
local function is_mistaken(elf, offset)
  local instruction = obstacle_at(elf, offset)
  return instruction ~= nil and instruction.opcode:find(MISTAKEN) ~= nil
end

--- The first instruction of a function that can take a breakpoint, if a probe there would see what one at
--- the start would: the same registers and memory, and one hit for each call.
---@param elf perfbpf.symbols.Elf
---@param start integer an offset that holds an obstacle
---@return integer? offset
local function stand_in_for(elf, start)
  local address = elf:address_of(start) --[[@as integer]]
  local range = require("perfbpf.symbols.outline").range_at(elf, address)
  if not (range and range.start == address) then
    return nil
  end
  local skipped, instruction = 0, obstacle_at(elf, start)
  while instruction do
    if not (instruction.size and instruction.opcode:find(HARMLESS[instruction.map])) then
      return nil
    end
    skipped = skipped + instruction.size
    local is_own = skipped < range.size and select(2, elf:function_at(address + skipped)) ~= address + skipped
    if not is_own or require("perfbpf.symbols.jumps").may_lead_to(elf, address + skipped) then
      return nil
    end
    instruction = obstacle_at(elf, start + skipped)
  end
  return start + skipped
end

---@param elf perfbpf.symbols.Elf
---@param offset integer
---@return string
local function problem_at(elf, offset)
  local address = elf:address_of(offset) --[[@as integer]]
  local name, start = elf:function_at(address)
  local place = name and ("%s+%d"):format(name, address - start) or ("offset %#x"):format(offset)
  return PROBLEM:format(place) .. "; probe the next one, with FUNCTION+OFFSET"
end

--- The sites for a probe's places, each moved if need be. One that cannot be is left out with a note,
--- unless all are.
---@param elf perfbpf.symbols.Elf
---@param offsets integer[]
---@param request perfbpf.event.Request
---@return perfbpf.event.Site[]?, string?, integer?
function vector.safe_sites(elf, offsets, request)
  local sites, problems = {}, {}
  for _, start in ipairs(offsets) do
    local stand_in = obstacle_at(elf, start) and stand_in_for(elf, start)
    if stand_in or not is_mistaken(elf, start) then
      sites[#sites + 1] = { offset = stand_in or start, start = start }
    else
      problems[#problems + 1] = request.glob and PROBLEM:format("its start") or problem_at(elf, start)
    end
  end
  if problems[1] and not sites[1] then
    return nil, problems[1], errno.EOPNOTSUPP
  end
  for _, problem in ipairs(problems) do
    table.insert(request.fallbacks, ("'%s' is probed only in part, as %s"):format(request.name, problem))
  end
  return sites
end

--- The place that an attr's own offset stands for. The breakpoint goes just where that says.
---@param elf perfbpf.symbols.Elf
---@param offset integer in code
---@return integer?, string?, integer?
function vector.place_meant(elf, offset)
  if is_mistaken(elf, offset) then
    return nil, problem_at(elf, offset), errno.EOPNOTSUPP
  end
  local range = require("perfbpf.symbols.outline").range_at(elf, elf:address_of(offset) --[[@as integer]])
  local start = range and elf:offset_of(range.start)
  if start and obstacle_at(elf, start) and stand_in_for(elf, start) == offset then
    return start
  end
  return offset
end

return vector
