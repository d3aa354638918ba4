-- What the loader is told to write at an address of a 64-bit little-endian file.
local relocations = {}

local SHT_RELA, RELOCATION_SIZE = 4, 24

---@class perfbpf.symbols.Relocation
---@field type integer
---@field symbol integer an index into `symbols`
---@field symbols perfbpf.symbols.Section?
---@field addend integer

---@type table<perfbpf.symbols.Section, string>
local contents = setmetatable({}, { __mode = "k" })

---@param elf perfbpf.symbols.Elf
---@param section perfbpf.symbols.Section
---@param address integer
---@return perfbpf.symbols.Relocation?
local function find_in(elf, section, address)
  contents[section] = contents[section] or elf:read(section.offset, section.size) or ""
  local bytes, wanted, at = contents[section], ("<i8"):pack(address), 0 ---@type string, string, integer?
  repeat
    at = bytes:find(wanted, at + 1, true)
    if not at or at + RELOCATION_SIZE - 1 > #bytes then
      return nil
    end
  until at % RELOCATION_SIZE == 1
  local type, symbol, addend = ("<I4I4i8"):unpack(bytes, at + 8)
  return { type = type, symbol = symbol, symbols = elf.sections[section.link], addend = addend }
end

--- The last section is searched first: it is that of the stubs, and the one before it can be very large.
---@param elf perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.symbols.Relocation?
function relocations.at(elf, address)
  for index = #elf.sections, 1, -1 do
    local found = elf.sections[index].type == SHT_RELA and find_in(elf, elf.sections[index], address)
    if found then
      return found
    end
  end
  return nil
end

return relocations
