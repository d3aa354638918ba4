-- Takes the input as a file with DWARF, and half the time also as the file that dwz shares.
local core = require "perfbpf.native"
local dwarf = require "perfbpf.symbols.dwarf"

local addresses = {}
for address = 0x1000, 0x2000, 13 do
  addresses[#addresses + 1] = address
end

return function(bytes)
  local positions = core.dwarf_positions(bytes, #bytes % 2 == 1 and bytes or nil, addresses, true)
  assert(#positions == #addresses)
  for _, position in ipairs(positions) do
    while position.within do
      assert((position.file == nil) == (position.line == nil))
      position = position.within
      assert(type(dwarf.name_of(position)) == "string")
    end
  end
end
