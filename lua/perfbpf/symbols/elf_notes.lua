-- The notes of an ELF file: its build id and its USDT probes.
local text = require "perfbpf.util.text"

local elf_notes = {}

local PT_NOTE = 4
local NT_GNU_BUILD_ID, NT_STAPSDT = 3, 3
local NOTE_HEADER_SIZE = 12

---@class perfbpf.symbols.Usdt
---@field provider string
---@field name string
---@field arguments string such as "-4@%edi 8@%rsi"
---@field address integer
---@field offset integer? in the file
---@field semaphore integer? its address
---@field semaphore_offset integer?

--- The bodies of the notes of one owner and type. A note that overruns ends the list.
---@param bytes string
---@param order string their byte order, for string.unpack
---@param owner string
---@param wanted integer
---@return string[]
local function bodies(bytes, order, owner, wanted)
  local found, at = {}, 1
  while at + NOTE_HEADER_SIZE <= #bytes do
    local name_size, size, kind, name_at = (order .. "I4I4I4"):unpack(bytes, at)
    local body_at = name_at + (name_size + 3 & ~3)
    if body_at + size - 1 > #bytes then
      break
    elseif kind == wanted and bytes:sub(name_at, name_at + name_size - 1) == owner .. "\0" then
      found[#found + 1] = bytes:sub(body_at, body_at + size - 1)
    end
    at = body_at + (size + 3 & ~3)
  end
  return found
end

---@param bytes string some notes
---@param order string their byte order, for string.unpack
---@return string? hexadecimal
function elf_notes.build_id_in(bytes, order)
  local id = bodies(bytes, order, "GNU", NT_GNU_BUILD_ID)[1]
  return id and #id >= 2 and #id <= 64 and text.hex(id) or nil
end

---@param elf perfbpf.symbols.Elf
---@return string? hexadecimal
function elf_notes.build_id(elf)
  ---@type table[]
  local areas = { (elf:section(".note.gnu.build-id")) }
  for _, segment in ipairs(elf.segments) do
    if segment.type == PT_NOTE then
      areas[#areas + 1] = segment
    end
  end
  for _, area in ipairs(areas) do
    local id = elf_notes.build_id_in(elf:read(area.offset, area.size) or "", elf.order)
    if id then
      return id
    end
  end
  return nil
end

---@param elf perfbpf.symbols.Elf
---@return perfbpf.symbols.Usdt[]
function elf_notes.usdt(elf)
  local section, base = elf:section(".note.stapsdt"), elf:section(".stapsdt.base")
  if not section then
    return {}
  end
  local format = elf.order .. ("I" .. elf.bits // 8):rep(3) .. "zzz"
  local probes = {}
  local bytes = elf:read(section.offset, section.size) or ""
  for _, body in ipairs(bodies(bytes, elf.order, "stapsdt", NT_STAPSDT)) do
    local whole, address, linked_base, semaphore, provider, name, arguments =
      pcall(string.unpack, format, body)
    if whole then
      -- Prelinking moves the code, and leaves the note as it was.
      local shift = 0
      if base and linked_base ~= 0 then
        shift = base.address - linked_base
      end
      semaphore = semaphore ~= 0 and semaphore + shift or nil
      probes[#probes + 1] = {
        provider = provider, name = name, arguments = arguments,
        address = address + shift, offset = elf:offset_of(address + shift),
        semaphore = semaphore, semaphore_offset = semaphore and elf:offset_of(semaphore),
      }
    end
  end
  return probes
end

return elf_notes
