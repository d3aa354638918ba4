-- Tells a whole BPF object file from anything else, before libbpf sees it: libbpf's words are less
-- plain, and it trusts the indices in a damaged file.
local btf_check = require "perfbpf.types.btf_check"

local elf_check = {}

local HEADER_SIZE, SECTION_SIZE, SYMBOL_SIZE, RELOCATION_SIZE = 64, 64, 24, 16
local RELOCATABLE, BPF = 1, 247
local SYMBOLS, STRINGS, NO_BITS, RELOCATIONS = 2, 3, 8, 9
local FIRST_RESERVED_SECTION = 0xff00
local MACHINES = { [3] = "x86", [40] = "arm", [62] = "x86-64", [183] = "arm64", [243] = "RISC-V" }
local COMPILE = "compile it with `clang -O2 -g -target bpf -c`"

---@class perfbpf.bpf.Section
---@field name integer
---@field type integer
---@field size integer
---@field link integer
---@field info integer
---@field bytes string
---@field is_debug boolean?

--- Raises if the table or a section runs past the end.
---@param bytes string
---@return table<integer, perfbpf.bpf.Section> sections from 0
local function read_sections(bytes)
  local sections, start, count = {}, ("<i8"):unpack(bytes, 41), ("<I2"):unpack(bytes, 61)
  assert(start >= 0 and start <= #bytes - count * SECTION_SIZE)
  for index = 0, count - 1 do
    local name, type, _, _, offset, size, link, info =
      ("<I4I4i8i8i8i8I4I4"):unpack(bytes, start + index * SECTION_SIZE + 1)
    assert(offset >= 0 and size >= 0 and (type == NO_BITS or size <= #bytes - offset))
    sections[index] = {
      name = name, type = type, size = size, link = link, info = info,
      bytes = type == NO_BITS and "" or bytes:sub(offset + 1, offset + size),
    }
  end
  return sections
end

---@param sections table<integer, perfbpf.bpf.Section>
---@param symbols perfbpf.bpf.Section
local function assert_symbols(sections, symbols)
  local strings = sections[symbols.link]
  assert(strings.type == STRINGS and strings.bytes:byte(-1) == 0)
  for position = 1, #symbols.bytes, SYMBOL_SIZE do
    local name, index, value, size = ("<I4xxI2i8i8"):unpack(symbols.bytes, position)
    assert(name < strings.size)
    if index > 0 and index < FIRST_RESERVED_SECTION then
      assert(value >= 0 and size >= 0 and size <= sections[index].size - value)
    end
  end
end

---@param sections table<integer, perfbpf.bpf.Section>
---@param relocations perfbpf.bpf.Section
local function assert_relocations(sections, relocations)
  local symbols, patched = sections[relocations.link], sections[relocations.info]
  for position = 1, #relocations.bytes, RELOCATION_SIZE do
    local offset, _, symbol = ("<i8I4I4"):unpack(relocations.bytes, position)
    assert(symbol < symbols.size // SYMBOL_SIZE and offset >= 0)
    assert(offset < patched.size or patched.is_debug)
  end
end

--- Raises at the first index that leads nowhere.
---@param bytes string
---@return boolean has_symbols
local function inspect(bytes)
  local sections, by_name, has_symbols = read_sections(bytes), {}, false
  local names = sections[("<I2"):unpack(bytes, 63)].bytes
  for _, section in pairs(sections) do
    local name = ("z"):unpack(names, section.name + 1)
    assert(not by_name[name] or not name:find("^%.BTF"))
    by_name[name] = section.bytes
    -- Debug sections may be compressed, and libbpf does not read them.
    section.is_debug = name:find("^%.debug_") ~= nil
  end
  for _, section in pairs(sections) do
    if section.type == SYMBOLS then
      assert_symbols(sections, section)
      has_symbols = true
    elseif section.type == RELOCATIONS then
      assert_relocations(sections, section)
    end
  end
  assert(not by_name[".BTF"] or btf_check.is_sound(by_name[".BTF"], by_name[".BTF.ext"]))
  return has_symbols
end

---@param bytes string
---@return string? fault
function elf_check.fault(bytes)
  local damaged = ("it is truncated or damaged (%d bytes); copy or build it again"):format(#bytes)
  if bytes:sub(1, 4) ~= "\127ELF" then
    return "it is not an ELF file; give C text as source =, or " .. COMPILE
  elseif #bytes < HEADER_SIZE then
    return damaged
  end
  local class, order = bytes:byte(5, 6)
  local kind, machine = ("<I2I2"):unpack(bytes, 17)
  if order ~= 1 then
    return "it is a big-endian ELF file; " .. COMPILE
  elseif class ~= 2 or machine ~= BPF or kind ~= RELOCATABLE then
    return ("it is an ELF file for %s, not a BPF object; %s"):format(
      MACHINES[machine] or ("machine " .. machine), COMPILE)
  end
  local is_whole, has_symbols = pcall(inspect, bytes)
  if not is_whole then
    return damaged
  end
  return not has_symbols and "it has no symbol table; strip it only with `llvm-strip -g`" or nil
end

return elf_check
