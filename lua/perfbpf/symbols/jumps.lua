-- Whether any x86-64 code in a file leads to an address. Assembly jumps from one function into another, and a
-- whole file takes too long to decode, so this searches for the displacements that would lead there.
local avx = require "perfbpf.symbols.avx"
local core = require "perfbpf.native"
local outline = require "perfbpf.symbols.outline"

local jumps = {}

local SHORT_JUMP, SHORT_SIZE, SHORT_REACH = "^[\x70-\x7f\xe0-\xe3\xeb]", 2, 128
local ONLY_PREFIXES = "^[\x2e\x3e\x66\x67\xf2]*$"
-- What comes before a 32-bit displacement: in a call or a jump, in a branch, and in a lea.
local LONG_OPCODES = { "[\xe8\xe9]$", "\x0f[\x80-\x8f]$", "\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d]$" }
local LONG_OPCODE_SIZE, LONG_SIZE, LONG_REACH = 2, 4, 1 << 31
local STRETCH = 1 << 16

--- The part of a segment that lies between two addresses, and the address of that.
---@param elf perfbpf.symbols.Elf
---@param segment table
---@param first integer
---@param past integer
---@return string, integer
local function code_between(elf, segment, first, past)
  first, past = math.max(first, segment.address), math.min(past, segment.address + segment.size)
  return first < past and elf:read_at(first, past - first) or "", first
end

--- False only if decoding its function shows a byte to be an operand, or the like.
---@param elf perfbpf.symbols.Elf
---@param address integer
---@return boolean
local function may_be_opcode(elf, address)
  local range = outline.range_at(elf, address)
  local code = range and elf:read_at(range.start, address - range.start + avx.LONGEST)
  if not (range and code) then
    return true
  end
  local at, wanted = 1, address - range.start + 1
  while true do
    local bytes = code:sub(at, at + avx.LONGEST - 1)
    local size = (avx.decode(bytes) or {}).size or (core.instruction_lengths(bytes) or ""):byte()
    if not size then
      return true
    elseif at + size > wanted then
      return code:sub(at, wanted - 1):find(ONLY_PREFIXES) ~= nil
    end
    at = at + size
  end
end

---@param elf perfbpf.symbols.Elf
---@param segment table
---@param target integer
---@return boolean
local function has_short_jump(elf, segment, target)
  local code, start = code_between(elf, segment, target - SHORT_REACH - SHORT_SIZE, target + SHORT_REACH)
  for at = 1, #code - 1 do
    local address = start + at - 1
    if code:find(SHORT_JUMP, at) and address + SHORT_SIZE + ("i1"):unpack(code, at + 1) == target
      and may_be_opcode(elf, address) then
      return true
    end
  end
  return false
end

--- Looks at the stretch of code whose displacements to the target all have the same upper half.
---@param elf perfbpf.symbols.Elf
---@param segment table
---@param target integer
---@param upper integer
---@return boolean
local function has_long_jump(elf, segment, target, upper)
  local past = target - upper * STRETCH
  local code, start = code_between(elf, segment, past - STRETCH - LONG_SIZE - LONG_OPCODE_SIZE, past)
  local half = ("<I2"):pack(upper & 0xffff)
  local _, last = code:find(half, LONG_SIZE, true)
  while last do
    local at = last - LONG_SIZE + 1
    if start + last + ("<i4"):unpack(code, at) == target then
      for _, opcode in ipairs(LONG_OPCODES) do
        if code:sub(math.max(1, at - LONG_OPCODE_SIZE), at - 1):find(opcode) then
          return true
        end
      end
    end
    _, last = code:find(half, last, true)
  end
  return false
end

--- True in doubt, as without libcapstone. The tables of switches are not searched.
---@param elf perfbpf.symbols.Elf
---@param target integer
---@return boolean
function jumps.may_lead_to(elf, target)
  for _, segment in ipairs(elf:code_segments()) do
    if has_short_jump(elf, segment, target) then
      return true
    end
    local highest = math.min(target - segment.address, LONG_REACH)
    local lowest = math.max(target - segment.address - segment.size, -LONG_REACH)
    for upper = lowest // STRETCH, highest // STRETCH do
      if has_long_jump(elf, segment, target, upper) then
        return true
      end
    end
  end
  return false
end

return jumps
