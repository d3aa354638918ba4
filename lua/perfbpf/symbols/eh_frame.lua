-- The bounds of functions, from the unwind table, which stripped files keep.
local core = require "perfbpf.native"

local eh_frame = {}

local PT_LOAD, PT_GNU_EH_FRAME = 1, 0x6474e550
-- The index begins with its version and, as every linker writes it, 32 bits from there to the table.
local INDEX_HEAD, POINTER_AT = "^\x01\x1b", 4

---@class perfbpf.symbols.Bounds
---@field start integer
---@field size integer

--- Where the index says that the table is, for a file that has lost its section headers.
---@param elf perfbpf.symbols.Elf
---@return integer?
local function address_by_index(elf)
  for _, segment in ipairs(elf.segments) do
    local head = segment.type == PT_GNU_EH_FRAME and elf:read_at(segment.address, POINTER_AT + 4)
    if head and head:find(INDEX_HEAD) then
      return segment.address + POINTER_AT + ("<i4"):unpack(head, POINTER_AT + 1)
    end
  end
  return nil
end

---@param elf perfbpf.symbols.Elf
---@return string? bytes may go on past the table's last entry
---@return integer? address
local function find_table(elf)
  local section = elf:section(".eh_frame")
  if section then
    return elf:section_bytes(".eh_frame"), section.address
  end
  local address = address_by_index(elf)
  if not address then
    return nil
  end
  for _, segment in ipairs(elf.segments) do
    if segment.type == PT_LOAD and math.ult(address - segment.address, segment.size) then
      return elf:read_at(address, segment.address + segment.size - address), address
    end
  end
  return nil
end

---@type table<perfbpf.symbols.Elf, perfbpf.core.FunctionBounds>
local parsed = setmetatable({}, { __mode = "k" })

--- It stays usable after the file is closed.
---@param elf perfbpf.symbols.Elf
---@return perfbpf.core.FunctionBounds
function eh_frame.bounds_of(elf)
  if not parsed[elf] then
    local bytes, address = find_table(elf)
    parsed[elf] = core.parse_eh_frame(elf.order == "<" and bytes or "", address or 0, elf.bits // 8)
  end
  return parsed[elf]
end

--- The function, or the piece of one, that holds an address.
---@param elf perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.symbols.Bounds? range
---@return perfbpf.symbols.Bounds? following in the table, which is where GCC puts a function's cold part
function eh_frame.range_at(elf, address)
  local start, size, next_start, next_size = eh_frame.bounds_of(elf):last_from(address)
  if not (start and math.ult(address - start, size)) then
    return nil
  end
  return { start = start, size = size }, next_start and { start = next_start, size = next_size }
end

return eh_frame
