-- The maps of an object that has yet to be loaded, and the changes that a script makes to them.
local KINDS = require "perfbpf.bpf.map_kinds"
local Map = require "perfbpf.bpf.map"
local check = require "perfbpf.util.check"
local map_origin = require "perfbpf.bpf.map_origin"
local named_types = require "perfbpf.types.named"
local refusal = require "perfbpf.bpf.refusal"
local ring_size = require "perfbpf.records.ring_size"

local object_maps = {}

--- What `pb.load` is to change in one map, before it creates the map.
---@class perfbpf.MapSettings
---@field max_entries? integer For a ringbuf, its size in bytes, which is rounded up to a power of two.
---@field type? string Another type of map, as `pb.map` names them. The sizes that it requires come with it.
---@field key_size? integer In bytes.
---@field value_size? integer In bytes: 8 for each frame of a stack_trace.
---@field key? perfbpf.TypeSpec The keys' type, by its C name or as a field list. It sets `key_size` too.
---@field value? perfbpf.TypeSpec The values' type, which sets `value_size` too.
---@field flags? integer The kernel's `BPF_F_*` bits, in place of the declared ones.
---@field numa_node? integer The NUMA node whose memory holds the map.
---@field ifindex? integer The network device to which the map is offloaded.
---@field map_extra? integer The kernel's field of that name, such as a Bloom filter's number of hashes.
---@field inner? perfbpf.Map For a map of maps: a map like those that its slots will hold.
---@field pinned? string|false Uses the map that is pinned at this path, or else pins the new one there.
--- `false` overrides the pinning that the source asks for.

---@class perfbpf.bpf.DeclaredMap: perfbpf.core.ObjectMap
---@field position integer
---@field key_type perfbpf.Type?
---@field value_type perfbpf.Type?
---@field shared perfbpf.Map? the script's map that stands in its place
---@field is_off boolean?

local U32 = check.range(0, 0xffffffff)
local NUMA_NODE = 1 << 2 -- without this flag, the kernel ignores numa_node

local RULES = {
  max_entries = check.range(1, 0xffffffff), type = map_origin.check_type, key_size = U32, value_size = U32,
  key = "any", value = "any", flags = U32, numa_node = U32, ifindex = U32, map_extra = check.range(),
  inner = Map.check, pinned = "string|boolean",
}
object_maps.NUMBERS = {
  "key_size", "value_size", "max_entries", "flags", "numa_node", "ifindex", "map_extra",
}

--- Call it before loading, when libbpf drops any types that the kernel refuses.
---@param native perfbpf.core.Object
---@param btf perfbpf.types.Btf?
---@return perfbpf.bpf.DeclaredMap[]
function object_maps.declared(native, btf)
  local maps = {}
  for position = 1, math.maxinteger do
    local map = native:map(position) --[[@as perfbpf.bpf.DeclaredMap?]]
    if not map then
      break
    end
    maps[position], map.position = map, position
    if btf and map.key_type_id > 0 then
      map.key_type = btf:type(map.key_type_id)
    end
    if btf and map.value_type_id > 0 then
      map.value_type = btf:type(map.value_type_id)
    end
  end
  return maps
end

--- Adds the sizes that a new type of map requires, where the script gave none.
---@param map perfbpf.bpf.DeclaredMap
---@param settings table
local function change_type(map, settings)
  local kind = KINDS[settings.type]
  for _, part in ipairs { "key", "value" } do
    if kind[part] ~= nil and not settings[part .. "_size"] then
      settings[part .. "_size"] = kind[part] and 4 or 0
    end
  end
  if kind.is_ring or KINDS[map.type] and KINDS[map.type].is_ring then
    -- A ring's max_entries counts bytes or CPUs, and means nothing to another type.
    settings.max_entries = settings.max_entries or map_origin.default_entries(settings.type) or 0
  end
  settings.flags = (settings.flags or map.flags) | (kind.flags or 0)
  map.type = settings.type
end

--- Keeps a key's or a value's size and its type in step.
---@param map perfbpf.bpf.DeclaredMap
---@param settings table
---@param part "key"|"value"
---@param btf perfbpf.types.Btf?
local function change_part(map, settings, part, btf)
  local what, size = ("pb.load: maps.%s.%s"):format(map.name, part), settings[part .. "_size"]
  if settings[part] ~= nil then
    local given = named_types.resolve(settings[part], what, btf)
    if size and size ~= given.size then
      check.raise("%s takes %d bytes, but %s_size is %d", what, given.size, part, size)
    end
    map[part .. "_type"], settings[part .. "_size"] = given, given.size
  elseif size and size ~= map[part .. "_size"] then
    map[part .. "_type"] = nil
  end
end

--- The calls of `native:set_map_property` that the settings come to, in order.
---@param map perfbpf.bpf.DeclaredMap
---@param settings table
---@param btf perfbpf.types.Btf?
---@return { property: string, value: integer }[]
local function changes_of(map, settings, btf)
  local changes = {}
  if settings.type and settings.type ~= map.type then
    change_type(map, settings)
    changes[1] = { property = "type", value = KINDS[map.type].number }
  end
  change_part(map, settings, "key", btf)
  change_part(map, settings, "value", btf)
  if map.type == "ringbuf" and settings.max_entries then
    local what = ("pb.load: maps.%s: max_entries"):format(map.name)
    settings.max_entries = ring_size.of_ring_buffer(check.integer(settings.max_entries, what, 1, 1 << 31))
  end
  if settings.numa_node then
    settings.flags = (settings.flags or map.flags) | NUMA_NODE
  end
  for _, property in ipairs(object_maps.NUMBERS) do
    if settings[property] then
      map[property] = settings[property]
      changes[#changes + 1] = { property = property, value = settings[property] }
    end
  end
  if settings.inner then
    map_origin.check_takes_inner(map.type, "pb.load: maps." .. map.name)
    changes[#changes + 1] = { property = "inner_fd", value = settings.inner:fileno() }
  end
  return changes
end

--- libbpf takes any map in another's place, and the programs would then misread its entries.
---@param map perfbpf.bpf.DeclaredMap
---@param shared perfbpf.Map
local function check_alike(map, shared)
  local info = shared:info()
  for _, property in ipairs { "type", "key_size", "value_size" } do
    if map[property] ~= 0 and map[property] ~= info[property] then
      check.raise("pb.load: maps.%s is declared with %s = %s, but the map given has %s", map.name, property,
        map[property], info[property])
    end
  end
  if shared.kind.dense and info.max_entries < map.max_entries then
    check.raise("pb.load: maps.%s is declared with max_entries = %d, but the map given has %d", map.name,
      map.max_entries, info.max_entries)
  end
end

---@param native perfbpf.core.Object
---@param map perfbpf.bpf.DeclaredMap
---@param path string|boolean
local function set_pin(native, map, path)
  local what = ("pb.load: maps.%s: pinned"):format(map.name)
  assert(native:set_pin_path(map.position, path and check.text(path, what) or nil))
  map.is_pinned = path ~= false
end

---@param native perfbpf.core.Object
---@param map perfbpf.bpf.DeclaredMap
---@param given any
---@param btf perfbpf.types.Btf?
---@return true?, string?, integer?
local function configure_one(native, map, given, btf)
  local what, changes = "pb.load: maps." .. map.name, {}
  if given == false then
    map.is_off, changes[1] = true, { property = "autocreate", value = 0 }
  elseif getmetatable(given) == Map then
    check_alike(map, given)
    set_pin(native, map, false)
    map.shared, changes[1] = given, { property = "reuse_fd", value = given:fileno() }
  elseif type(given) ~= "table" then
    check.wrong_type(given, what, "a table of settings, a map or false")
  else
    local settings = check.options(given, "maps." .. map.name, RULES)
    if settings.pinned ~= nil then
      set_pin(native, map, settings.pinned)
    end
    changes = changes_of(map, settings, btf)
  end
  for _, change in ipairs(changes) do
    local changed, _, code = native:set_map_property(map.position, change.property, change.value)
    if not changed then
      return refusal.of(("cannot set the %s of map '%s'"):format(change.property, map.name), code)
    end
  end
  return true
end

--- Applies the option `maps`.
---@param native perfbpf.core.Object
---@param maps perfbpf.bpf.DeclaredMap[]
---@param given table
---@param btf perfbpf.types.Btf?
---@return true?, string?, integer?
function object_maps.configure(native, maps, given, btf)
  local by_name = {}
  for _, map in ipairs(maps) do
    if not map.is_section then
      by_name[map.name] = map
    end
  end
  for name, setting in pairs(given) do
    local configured, message, code = configure_one(native, check.choice(name, "map", by_name), setting, btf)
    if not configured then
      return nil, message, code
    end
  end
  return true
end

return object_maps
