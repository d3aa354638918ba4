-- The members of a struct, a union or a class, from DWARF.
local c = require "perfbpf.types.c"

local members = {}

-- With those of its bases. Damaged DWARF can make a class its own base.
local DEEPEST, MOST_MEMBERS = 32, 1 << 16

local LAZY = { type = function(types, id) return types:complete(id) end }

---@param types perfbpf.types.DwarfTypes
---@param member perfbpf.types.Entry
---@param start integer of its struct, within the whole
---@return perfbpf.Field
local function field_of(types, member, start)
  local field = { name = member.name or nil, offset = start + (member.offset or 0) }
  if member.bit_size then
    local bit = (member.offset or 0) * 8
    if member.bits_from_start then
      bit = member.bits_from_start
    elseif member.bits_from_top then -- of its unit of storage, which is little-endian
      bit = bit + (member.size or types:type(member.type).size) * 8 - member.bits_from_top - member.bit_size
    end
    field.offset, field.bit_offset, field.bit_size = start + bit // 8, bit % 8, member.bit_size
  end
  return c.lazy(field, LAZY, types, member.type)
end

--- A static member is only declared, and a virtual base lies wherever the object's own class puts it.
---@param child perfbpf.types.Entry
---@return boolean
local function has_fixed_place(child)
  local is_sound = not child.bit_size or child.bit_size > 0 and child.bit_size <= 128
  return is_sound and not child.is_declaration and child.offset ~= false and (child.virtuality or 0) == 0
end

--- Where the listing of one struct's members has got to.
---@class perfbpf.types.Listing
---@field types perfbpf.types.DwarfTypes
---@field fields perfbpf.Field[]
---@field owners table<perfbpf.Field, perfbpf.types.Entry> the base from which each inherited one comes
---@field hidden table<perfbpf.Field, true> by a member of a class that is derived from its own
---@field steps integer

---@param listing perfbpf.types.Listing
---@param entry perfbpf.types.Entry
---@param start integer
---@param depth integer
---@param base? perfbpf.types.Entry that these members are inherited from
local function list(listing, entry, start, depth, base)
  local types, fields = listing.types, listing.fields
  local first, own_names = #fields + 1, {}
  for _, child in ipairs(types.tree:children(entry)) do
    listing.steps = listing.steps + 1
    if listing.steps > MOST_MEMBERS or depth > DEEPEST then
      return
    elseif child.tag == "inheritance" and has_fixed_place(child) then
      local inherited = types:definition(types.tree:plain(child.type))
      list(listing, inherited, start + (child.offset or 0), depth + 1, inherited)
    elseif child.tag == "member" and has_fixed_place(child) then
      if child.name or not (base or child.bit_size) then
        local field = field_of(types, child, start)
        fields[#fields + 1], listing.owners[field] = field, base
        own_names[child.name or ""] = field
      elseif not child.bit_size then -- a base's anonymous member, whose names may be hidden one by one
        list(listing, types.tree:plain(child.type), start + (child.offset or 0), depth + 1, base)
      end
    end
  end
  for index = first, #fields do
    local own = own_names[fields[index].name]
    if own and own ~= fields[index] then
      listing.hidden[fields[index]] = true
    end
  end
end

--- Inherited members count as the class's own. One that C++ could not reach by its bare name is "Base::name".
---@param types perfbpf.types.DwarfTypes
---@param entry perfbpf.types.Entry
---@return perfbpf.Field[]
function members.of(types, entry)
  local listing = { types = types, fields = {}, owners = {}, hidden = {}, steps = 0 }
  list(listing, entry, 0, 1)
  local visible = {}
  for _, field in ipairs(listing.fields) do
    if field.name and not listing.hidden[field] then
      visible[field.name] = (visible[field.name] or 0) + 1
    end
  end
  for _, field in ipairs(listing.fields) do
    local owner = listing.owners[field]
    if owner and (listing.hidden[field] or visible[field.name] > 1) then
      field.name = ("%s::%s"):format(owner.name or "", field.name)
    end
  end
  return listing.fields
end

return members
