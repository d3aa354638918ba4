-- Splits machine code into instructions, and tells where each one passes control.
local core = require "perfbpf.native"

local instructions = {}

--- A "branch" may also go on to the next instruction, and a "table" jump is an indirect one whose
--- address was just added up, as a switch does it. Nothing follows a "trap". "filler" is no code.
---@alias perfbpf.symbols.Flow "next"|"call"|"return"|"jump"|"branch"|"indirect"|"table"|"trap"|"filler"

---@class perfbpf.symbols.Instruction
---@field address integer
---@field flow perfbpf.symbols.Flow
---@field target integer? of a jump or a branch

---@type table<string, fun(code: string, start: integer): perfbpf.symbols.Instruction[]?, integer?>
local DECODERS = {}

-- By opcode, after any prefixes. The first that matches holds. A capture is a displacement.
local X86_FLOWS = {
  { "^[\xc2\xc3]", "return" },
  { "^[\xe9\xeb](.+)", "jump" },
  { "^[\x70-\x7f\xe0-\xe3](.)", "branch" },
  { "^\x0f[\x80-\x8f](.+)", "branch" },
  { "^\xc7\xf8(.+)", "branch" }, -- xbegin
  { "^\xe8", "call" },
  { "^\xff[\x10-\x1f\x50-\x5f\x90-\x9f\xd0-\xd7]", "call" },
  { "^\xff[\x20-\x2f\x60-\x6f\xa0-\xaf\xe0-\xe7]", "indirect" },
  { "^[\xca\xcb\xcf]", "indirect" }, -- far returns
  { "^\x0f\x0b", "trap" },
  { "^[\xcc\xf4]", "trap" },
  { "^\x90", "filler" },
  { "^\x0f\x1f", "filler" },
}
local X86_PREFIXES = "^[\x26\x2e\x36\x3e\x40-\x4f\x64-\x67\xf0\xf2\xf3]*(.*)"
local X86_ADDS_REGISTERS = "^[\x48\x49\x4c\x4d][\x01\x03][\xc0-\xff]$"

---@param bytes string one instruction
---@param address integer
---@return perfbpf.symbols.Instruction
local function x86_instruction(bytes, address)
  local opcode = bytes:match(X86_PREFIXES)
  for _, row in ipairs(X86_FLOWS) do
    local found, _, displacement = opcode:find(row[1])
    if found then
      local target = displacement and address + #bytes + ("<i" .. #displacement):unpack(displacement)
      return { address = address, flow = row[2], target = target }
    end
  end
  return { address = address, flow = "next" }
end

function DECODERS.x86_64(code, start)
  local lengths = core.instruction_lengths(code)
  if not lengths then
    return nil
  end
  local list, at, previous = {}, 0, ""
  for index = 1, #lengths do
    local bytes = code:sub(at + 1, at + lengths:byte(index))
    list[index] = x86_instruction(bytes, start + at)
    if list[index].flow == "indirect" and previous:find(X86_ADDS_REGISTERS) then
      list[index].flow = "table"
    end
    at, previous = at + #bytes, bytes
  end
  return list, at
end

-- A mask and its bits, and then the place and the width of a displacement in words.
local ARM_FLOWS = {
  { 0xfffffc1f, 0xd65f0000, "return" },
  { 0xfffffbff, 0xd65f0bff, "return" }, -- retaa, retab
  { 0xfc000000, 0x14000000, "jump", 0, 26 },
  { 0xff000000, 0x54000000, "branch", 5, 19 },
  { 0x7e000000, 0x34000000, "branch", 5, 19 }, -- cbz, cbnz
  { 0x7e000000, 0x36000000, "branch", 5, 14 }, -- tbz, tbnz
  { 0xfc000000, 0x94000000, "call" },
  { 0xfeff0000, 0xd63f0000, "call" },
  { 0xfe000000, 0xd6000000, "indirect" },
  { 0xffe0001f, 0xd4200000, "trap" },
  { 0xffff0000, 0x00000000, "trap" },
  { 0xffffffff, 0xd503201f, "filler" },
  { 0x3b000000, 0x18000000, "next", 5, 19 }, -- loads a constant from among the code
}
local ARM_ADD_MASK, ARM_ADDS_EXTENDED = 0xffe00000, 0x8b200000

---@param word integer
---@param address integer
---@return perfbpf.symbols.Instruction
local function arm_instruction(word, address)
  for _, row in ipairs(ARM_FLOWS) do
    local mask, bits, flow, place, width = table.unpack(row)
    if word & mask == bits then
      local sign = width and 1 << width - 1
      local words = width and (word >> place & 2 * sign - 1 ~ sign) - sign
      return { address = address, flow = flow, target = words and address + 4 * words }
    end
  end
  return { address = address, flow = "next" }
end

-- Every instruction is one word, so this needs no library.
function DECODERS.aarch64(code, start)
  local list, constants, previous = {}, {}, 0
  for at = 0, #code - 4, 4 do
    local word, address = ("<I4"):unpack(code, at + 1), start + at
    local instruction = constants[address] and { address = address, flow = "filler" }
      or arm_instruction(word, address)
    if instruction.flow == "next" and instruction.target then
      local is_wide = word >> 30 == 1
      constants[instruction.target], constants[instruction.target + 4] = true, is_wide
      instruction.target = nil
    elseif instruction.flow == "indirect" and previous & ARM_ADD_MASK == ARM_ADDS_EXTENDED then
      instruction.flow = "table"
    end
    list[#list + 1], previous = instruction, word
  end
  return list, 4 * #list
end

--- Decodes as far as it can.
---@param machine string
---@param code string
---@param start integer its address
---@return perfbpf.symbols.Instruction[]? list nil if there is no decoder
---@return integer|string size how many bytes they cover, or why there is no decoder
function instructions.decode(machine, code, start)
  if not DECODERS[machine] then
    return nil, ("code for %s cannot be decoded"):format(machine)
  end
  local list, size = DECODERS[machine](code, start)
  return list, size or "decoding it takes libcapstone (Debian: libcapstone4), which is not installed"
end

return instructions
