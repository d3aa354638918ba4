-- The layout of x86-64 instructions that have a VEX or an EVEX prefix. libcapstone 4 lacks some of them.
local avx = {}

--- An AVX instruction, as far as it is decoded.
---@class perfbpf.symbols.AvxInstruction
---@field map integer the table of its opcode: 1 for 0F, 2 for 0F 38, 3 for 0F 3A
---@field opcode string one byte
---@field size? integer nil if the map is another, or the code ends too soon

avx.LONGEST = 15

local PREFIX_SIZES = { ["\xc5"] = 2, ["\xc4"] = 3, ["\x62"] = 4 } -- VEX, in two forms, and EVEX
local MAP_MASKS = { ["\xc4"] = 0x1f, ["\x62"] = 0x07 }
local VZERO = "\x77"
local WITH_IMMEDIATE = { "^[\x70-\x73\xc2\xc4-\xc6]", "^$", "^." } -- by map

--- The size of a ModRM byte with the SIB byte and the displacement that it calls for.
---@param modrm integer
---@param sib integer the byte after it
---@return integer
local function operand_size(modrm, sib)
  local mode, base, size = modrm >> 6, modrm & 7, 1
  if mode == 3 then
    return size
  elseif base == 4 then
    base, size = sib & 7, 2
  end
  if mode == 1 then
    return size + 1
  elseif mode == 2 or base == 5 then
    return size + 4
  end
  return size
end

---@param code string which starts with the instruction
---@return perfbpf.symbols.AvxInstruction? nil if it is of another kind
function avx.decode(code)
  local prefix_at, prefix = code:match("^[\x64\x65\x67]*()(.?)")
  local opcode_at = PREFIX_SIZES[prefix] and prefix_at + PREFIX_SIZES[prefix]
  if not opcode_at or opcode_at > #code then
    return nil
  end
  local map = MAP_MASKS[prefix] and code:byte(prefix_at + 1) & MAP_MASKS[prefix] or 1
  local instruction = { map = map, opcode = code:sub(opcode_at, opcode_at) }
  local modrm, sib = code:byte(opcode_at + 1, opcode_at + 2)
  if map == 1 and instruction.opcode == VZERO then
    instruction.size = opcode_at
  elseif modrm and WITH_IMMEDIATE[map] then
    local immediate_size = instruction.opcode:find(WITH_IMMEDIATE[map]) and 1 or 0
    instruction.size = opcode_at + operand_size(modrm, sib or 0) + immediate_size
  end
  return instruction
end

return avx
