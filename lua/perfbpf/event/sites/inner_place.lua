-- Checks a place inside a function. A breakpoint in the middle of an instruction corrupts the program.
local errno = require "perfbpf.util.errno"
local outline = require "perfbpf.symbols.outline"

local inner_place = {}

local ALIGNMENT = { aarch64 = 4 }

---@param elf perfbpf.symbols.Elf
---@param address integer
---@param range perfbpf.symbols.Bounds?
---@return integer? start of the instruction that holds the address
---@return string? problem
local function instruction_at(elf, address, range)
  if ALIGNMENT[elf.machine] then
    return address - address % ALIGNMENT[elf.machine]
  elseif not range then
    return nil, "no symbol or unwind table tells where its function starts"
  elseif range.start == address then
    return address
  end
  local list, size = outline.decode(elf, range)
  if not list then
    return nil, size --[[@as string]]
  end
  local start = range.start + size
  if start < address then
    return nil, "an instruction before it cannot be decoded"
  end
  for index = #list, 1, -1 do
    start = start > address and list[index].address or start
  end
  return start
end

--- Refuses a place where no instruction starts, and for a return probe, one where no function does.
---@param elf perfbpf.symbols.Elf
---@param offset integer in its code
---@param request perfbpf.event.Request
---@return true?, string?, integer?
function inner_place.check(elf, offset, request)
  local address = elf:address_of(offset) --[[@as integer]]
  local name, named_start = elf:function_at(address)
  if named_start == address then
    return true
  end
  local range = outline.range_at(elf, address)
  local function_start = range and not elf:stub_section_at(address) and range.start or named_start
  if request.returns and function_start and function_start ~= address then
    return nil, ("a return probe goes at a function's start, and that is %s+%#x")
      :format(name or ("%#x"):format(elf:offset_of(function_start)), address - function_start), errno.EINVAL
  end
  local start, problem = instruction_at(elf, address, range)
  if not start then
    table.insert(request.fallbacks, ("offset %#x of %s is probed unchecked, as %s; unless an instruction "
      .. "starts there, the program will be corrupted"):format(offset, elf.path, problem))
  elseif start ~= address then
    return nil, ("no instruction starts at offset %#x; the nearest starts %d byte(s) before it")
      :format(offset, address - start), errno.EINVAL
  end
  return true
end

return inner_place
