-- Tells a whole BPF object file from anything else, in plainer words than libbpf has.
local elf_check = {}

local HEADER_SIZE, SECTION_SIZE = 64, 64
local RELOCATABLE, BPF = 1, 247
local SYMBOLS, NO_BITS = 2, 8
local MACHINES = { [3] = "x86", [40] = "arm", [62] = "x86-64", [183] = "arm64", [243] = "RISC-V" }
local COMPILE = "compile it with `clang -O2 -g -target bpf -c`"

---@param bytes string
---@param offset integer
---@param size integer
---@return boolean
local function fits(bytes, offset, size)
  return offset >= 0 and size >= 0 and offset <= #bytes and size <= #bytes - offset
end

---@param bytes string
---@return string? fault
function elf_check.fault(bytes)
  local truncated = ("it is truncated or damaged (%d bytes); copy or build it again"):format(#bytes)
  if bytes:sub(1, 4) ~= "\127ELF" then
    return "it is not an ELF file; give C text as source =, or " .. COMPILE
  elseif #bytes < HEADER_SIZE then
    return truncated
  end
  local class, order = bytes:byte(5, 6)
  local kind, machine = ("<I2I2"):unpack(bytes, 17)
  local table_offset, count = ("<i8"):unpack(bytes, 41), ("<I2"):unpack(bytes, 61)
  if order ~= 1 then
    return "it is a big-endian ELF file; " .. COMPILE
  elseif class ~= 2 or machine ~= BPF or kind ~= RELOCATABLE then
    return ("it is an ELF file for %s, not a BPF object; %s"):format(
      MACHINES[machine] or "machine " .. machine, COMPILE)
  elseif not fits(bytes, table_offset, count * SECTION_SIZE) then
    return truncated
  end
  local has_symbols = false
  for index = 0, count - 1 do
    local _, type, _, _, offset, size =
      ("<I4I4i8i8i8i8"):unpack(bytes, table_offset + index * SECTION_SIZE + 1)
    if type ~= NO_BITS and not fits(bytes, offset, size) then
      return truncated
    end
    has_symbols = has_symbols or type == SYMBOLS
  end
  return not has_symbols and "it has no symbol table; strip it only with `llvm-strip -g`" or nil
end

return elf_check
