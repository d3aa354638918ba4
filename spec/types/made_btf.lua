-- Writes BTF byte by byte, for what the running kernel may lack: modules, type tags and damage.
local kernel = require "perfbpf.types.kernel"
local support = require "spec.support"

local made = {}

local KINDS = {
  int = 1, pointer = 2, array = 3, struct = 4, union = 5, enum = 6, forward = 7, typedef = 8, const = 10,
  func = 12, prototype = 13, float = 16, tag = 18,
}

local File = {}
File.__index = File

--- A module's file continues the ids and the strings of its base, which must be complete.
function made.file(base)
  return setmetatable({
    records = {}, texts = base and "" or "\0", last_id = base and base.last_id or 0,
    first_text = base and #base.texts or 0, base = base,
  }, File)
end

function File:text(name)
  local in_base = name and self.base and self.base.texts:find("\0" .. name .. "\0", 1, true)
  if not name or in_base then
    return in_base or 0
  end
  self.texts = self.texts .. name .. "\0"
  return self.first_text + #self.texts - #name - 1
end

--- Adds a record, and gives its id. `size` is the id of another type for the kinds that refer to one.
function File:add(kind, name, size, count, rest)
  local has_bit_fields = kind == "struct" or kind == "union"
  local info = (has_bit_fields and 1 << 31 or 0) | (KINDS[kind] or kind) << 24 | (count or 0)
  table.insert(self.records, ("I4I4I4"):pack(self:text(name), info, size or 0) .. (rest or ""))
  self.last_id = self.last_id + 1
  return self.last_id
end

function File:int(name, size, sign)
  return self:add("int", name, size, 0, ("I4"):pack((({ signed = 1, bool = 4 })[sign] or 0) << 24 | size * 8))
end

function File:pointer(target)
  return self:add("pointer", nil, target)
end

function File:array(element, count)
  return self:add("array", nil, 0, 0, ("I4I4I4"):pack(element, 1, count))
end

--- Each member is { name or false, type, byte offset, bit = n, bits = n }.
function File:struct(name, size, members, kind)
  local rest = {}
  for index, member in ipairs(members) do
    local place = (member.bits or 0) << 24 | member[3] * 8 + (member.bit or 0)
    rest[index] = ("I4I4I4"):pack(self:text(member[1] or nil), member[2], place)
  end
  return self:add(kind or "struct", name, size, #members, table.concat(rest))
end

--- Each item is { name, value or type }.
function File:list(kind, name, size, items)
  local rest = {}
  for index, item in ipairs(items) do
    rest[index] = ("I4i4"):pack(self:text(item[1] or nil), item[2])
  end
  return self:add(kind, name, size, #items, table.concat(rest))
end

function File:bytes()
  local records = table.concat(self.records)
  local header = ("I2BBI4I4I4I4I4"):pack(0xeb9f, 1, 0, 24, 0, #records, #records, #self.texts)
  return header .. records .. self.texts
end

--- Has the library take these files, by name, for the kernel's, until the result is closed.
function made.install(files)
  local directory, original = support.directory(), kernel.directory
  for name, file in pairs(files) do
    assert(io.open(directory.path .. "/" .. name, "wb")):write(file.bytes and file:bytes() or file):close()
  end
  kernel.directory = directory.path
  return setmetatable({}, {
    __close = function()
      local _ <close> = directory
      kernel.directory = original
    end,
  })
end

return made
