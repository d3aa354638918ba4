-- The input's first byte says where its strings start, so that the header is valid.
local c = require "perfbpf.types.c"
local declared = require "perfbpf.types.declared_btf"

local EVERY_KIND = 0xffffffff

local function walk(file)
  local id, name = file.native:find_part("", EVERY_KIND, 0)
  while id do
    assert(file.native:find(name, EVERY_KIND, 0) <= id)
    file.native:find_enumerator(name)
    local described = file:type(id)
    c.spell(described)
    for _, member in ipairs(c.members(described)) do
      c.spell(member.type, member.name)
    end
    id, name = file.native:find_part("", EVERY_KIND, id)
  end
end

return function(input)
  local body = input:sub(2) .. "\0"
  local types_size = math.min((input:byte() or 0) * 4, #body)
  local path = os.tmpname()
  local header = ("I2BBI4I4I4I4I4"):pack(0xeb9f, 1, 0, 24, 0, types_size, types_size, #body - types_size)
  assert(io.open(path, "wb")):write(header, body):close()
  local base = assert(declared.open(path, function() end))
  local module = declared.open(path, function() end, base)
  os.remove(path)
  for _, file in ipairs { base, module } do
    walk(file)
  end
  for _, file in ipairs { base, module } do
    file.native:close()
  end
end
