-- Takes the input as a file with DWARF, and half the time also as the file that dwz shares.
local arguments = require "perfbpf.symbols.arguments"
local c = require "perfbpf.types.c"
local core = require "perfbpf.native"
local debug_info = require "perfbpf.symbols.debug_info"
local dwarf = require "perfbpf.symbols.dwarf"
local elf = require "perfbpf.symbols.elf"

local TYPE_NAMES = { "struct node", "shapes::Circle", "enum colour", "port_t", "struct nod" }
local DEEPEST_VISIT = 4

local addresses = {}
for address = 0x1000, 0x2000, 13 do
  addresses[#addresses + 1] = address
end

local function find_positions(bytes, shared)
  local positions = core.dwarf_positions(bytes, shared, addresses, true)
  assert(#positions == #addresses)
  for _, position in ipairs(positions) do
    while position.within do
      assert((position.file == nil) == (position.line == nil))
      position = position.within
      assert(type(dwarf.name_of(position)) == "string")
    end
  end
end

--- Converts what is lazy in a type.
local function visit(described, seen, depth)
  if seen[described] or depth > DEEPEST_VISIT then
    return
  end
  seen[described] = true
  assert(described.size >= 0 and type(c.spell(described)) == "string")
  for _, field in ipairs(c.defined(described).fields or {}) do
    assert(math.type(field.offset) == "integer")
    visit(field.type, seen, depth + 1)
  end
  if described.target then
    visit(described.target(), seen, depth + 1)
  end
end

local function check_signature(signature, seen)
  c.spell_prototype(signature.prototype)
  for index, parameter in ipairs(signature.prototype.parameters) do
    visit(parameter.type, seen, 1)
    local where = signature.places[index]
    for _, part in ipairs(where) do
      assert(part.register ~= "cfa" and part.register ~= "")
      assert(where.is_indirect or part.offset + part.size <= parameter.type.size)
    end
  end
end

local function find_arguments(bytes, shared)
  local native <close> = core.dwarf_entries(bytes, shared)
  local file <close> = elf.from_bytes(bytes, "input")
  if not (native and file) then
    return
  end
  local info, seen, is_tried = debug_info.new(native, "input", 8, file:static_tables()[1]), {}, {}
  for _, address in ipairs(addresses) do
    local _, start = native:function_at(address)
    if start and not is_tried[start] then
      is_tried[start] = true
      for _, place in ipairs { start, address } do
        local signature, message = arguments.at(info, file, place)
        assert(signature or message)
        if signature then
          check_signature(signature, seen)
        end
      end
    end
  end
  for _, name in ipairs(TYPE_NAMES) do
    visit(info:type(name, addresses[30]) or c.VOID, seen, 1)
  end
end

return function(bytes)
  local shared = #bytes % 2 == 1 and bytes or nil
  find_positions(bytes, shared)
  find_arguments(bytes, shared)
end
