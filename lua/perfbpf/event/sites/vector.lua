-- Keeps uprobes off the AVX instructions that they would break. The kernel tells an x86 instruction by its
-- opcode byte alone, so it takes these for jumps, calls, returns or no-ops, and never runs them.
local errno = require "perfbpf.util.errno"

local vector = {}

local PREFIX_SIZES = { ["\xc5"] = 2, ["\xc4"] = 3, ["\x62"] = 4 } -- VEX, in two forms, and EVEX
local MISTAKEN = "^[\x70-\x7f\x90\x9a\x9d\xc2\xc3\xca\xcb\xe8-\xeb\xff]"
local LONGEST_START = 8

---@param elf perfbpf.symbols.Elf
---@param offset integer
---@return boolean
local function is_mistaken(elf, offset)
  local code = (elf:read(offset, LONGEST_START) or ""):gsub("^[\x64\x65\x67]+", "")
  local prefix_size = PREFIX_SIZES[code:sub(1, 1)]
  return prefix_size ~= nil and code:find(MISTAKEN, prefix_size + 1) ~= nil
end

--- Those of a probe's places that are safe. Any other is left out with a note, unless all are.
---@param elf perfbpf.symbols.Elf
---@param offsets integer[]
---@param request perfbpf.event.Request
---@return integer[]?, string?, integer?
function vector.safe_offsets(elf, offsets, request)
  local safe, problems = {}, {}
  for _, offset in ipairs(offsets) do
    if elf.machine == "x86_64" and is_mistaken(elf, offset) then
      local address = elf:address_of(offset) --[[@as integer]]
      local name, start = elf:function_at(address)
      local place = name and ("%s+%d"):format(name, address - start) or ("offset %#x"):format(offset)
      problems[#problems + 1] = ("the kernel would skip the AVX instruction at %s, and so corrupt the "
        .. "program; probe the next one, with FUNCTION+OFFSET"):format(place)
    else
      safe[#safe + 1] = offset
    end
  end
  if problems[1] and not safe[1] then
    return nil, problems[1], errno.EOPNOTSUPP
  end
  for _, problem in ipairs(problems) do
    table.insert(request.fallbacks, ("'%s' is probed only in part, as %s"):format(request.name, problem))
  end
  return safe
end

return vector
