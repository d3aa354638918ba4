-- The bounds of functions, from the unwind table, which stripped files keep.
local eh_frame = {}

local PT_GNU_EH_FRAME = 0x6474e550
-- Version 1, a relative pointer to the table, a count, and pairs of offsets: all of 32 bits.
local HEADER, HEADER_SIZE, PAIR_SIZE = "\x01\x1b\x03\x3b", 12, 8
local ENTRY, ENTRY_START = "<I4I4i4I4", 8

---@class perfbpf.symbols.Bounds
---@field start integer
---@field size integer

--- The entry of the table at an address.
---@param elf perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.symbols.Bounds? range
---@return integer? following the address of the next entry
local function read_entry(elf, address)
  local bytes = elf:read_at(address, ENTRY:packsize())
  if not bytes then
    return nil
  end
  local length, common, start, size = ENTRY:unpack(bytes)
  if length == 0 or common == 0 then
    return nil
  end
  return { start = address + ENTRY_START + start, size = size }, address + 4 + length
end

---@param elf perfbpf.symbols.Elf
---@return integer? base the address that the pairs count from
---@return integer count
local function find_index(elf)
  for _, segment in ipairs(elf.segments) do
    local header = segment.type == PT_GNU_EH_FRAME and elf:read_at(segment.address, HEADER_SIZE)
    if header and header:sub(1, #HEADER) == HEADER then
      return segment.address, (("<I4"):unpack(header, HEADER_SIZE - 3))
    end
  end
  return nil, 0
end

--- The function, or the piece of one, that holds an address.
---@param elf perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.symbols.Bounds? range
---@return perfbpf.symbols.Bounds? following in the table, which is where GCC puts a function's cold part
function eh_frame.range_at(elf, address)
  local base, count = find_index(elf)
  local low, high, found_start, found_entry = 0, count - 1, nil, nil
  while low <= high do
    local middle = (low + high) // 2
    local pair = elf:read_at(base + HEADER_SIZE + middle * PAIR_SIZE, PAIR_SIZE)
    if not pair then
      return nil
    end
    local start, entry = ("<i4i4"):unpack(pair)
    if base + start <= address then
      low, found_start, found_entry = middle + 1, base + start, base + entry
    else
      high = middle - 1
    end
  end
  if not found_entry then
    return nil
  end
  local range, following = read_entry(elf, found_entry)
  -- An entry that is encoded in another way does not agree with the index.
  if not (range and range.start == found_start and address < range.start + range.size) then
    return nil
  end
  return range, (read_entry(elf, following --[[@as integer]]))
end

return eh_frame
