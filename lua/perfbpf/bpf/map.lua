-- BPF maps, whose keys and values convert through their types.
local KINDS = require "perfbpf.bpf.map_kinds"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local map_entries = require "perfbpf.bpf.map_entries"
local map_indexing = require "perfbpf.bpf.map_indexing"
local map_origin = require "perfbpf.bpf.map_origin"
local map_preview = require "perfbpf.bpf.map_preview"
local map_references = require "perfbpf.bpf.map_references"
local named_types = require "perfbpf.types.named"
local notes = require "perfbpf.util.notes"
local owner = require "perfbpf.util.owner"
local pretty = require "perfbpf.util.pretty"
local refusal = require "perfbpf.bpf.refusal"
local types = require "perfbpf.types"

--- What the kernel says of a map.
---@class perfbpf.MapInfo
---@field type string
---@field name string
---@field id integer
---@field key_size integer
---@field value_size integer
---@field max_entries integer
---@field flags integer
---@field per_cpu boolean
---@field btf_id integer
---@field btf_key_type_id integer
---@field btf_value_type_id integer

--- A BPF map. `pairs(map)` walks its entries, in batches where the kernel allows.
---@class perfbpf.Map: perfbpf.Handle
---@field type string Such as "hash" or "ringbuf".
---@field name string
---@field max_entries integer For a ringbuf, its size in bytes.
---@field per_cpu boolean Whether values are tables indexed by CPU number.
---@field notes string[]
---@field package native perfbpf.core.Map
---@field package kind perfbpf.bpf.MapKind
---@field package flags integer
---@field package key_type perfbpf.Type
---@field package value_type perfbpf.Type
---@field package data_type perfbpf.Type?
---@field package key_layout perfbpf.core.Layout
---@field package value_layout perfbpf.core.Layout
---@field package value_bytes integer of all CPUs together
---@field package btf perfbpf.types.Btf?
---@field package cpus integer[] of a per-CPU value
---@field package slots table<integer, table> the events that the script put in, by CPU
---@field package owned table[]
---@field package links table<perfbpf.Link, boolean> those whose programs use it; true if they update in place
---@field package outers table<perfbpf.Map, true>? the maps of maps in which the script has put it
---@field package overflows string[] the notes that its programs have left on a full ring
---@field package foreign boolean?
---@field package untyped boolean?
---@field package only_lua_writes boolean?
---@field package may_hide_keys boolean? see `map_entries.explain_miss`
---@field package drops perfbpf.Map?
---@field package last_lost integer?
local Map = {}
local check_open = handle.define(Map, "map")

local UPDATE_FLAGS = { any = 0, noexist = 1, exist = 2 }
local WEAK_KEYS = { __mode = "k" }
local STACK_BUILD_ID = 1 << 5 -- the flag of a stack_trace that holds build ids and offsets

---@param parts perfbpf.bpf.MapParts
---@param info perfbpf.MapInfo
---@param part "key"|"value"
---@return perfbpf.Type
local function type_of(parts, info, part)
  local size, id = info[part .. "_size"], info["btf_" .. part .. "_type_id"]
  local given = parts[part .. "_type"]
  if not given and parts.kernel_btf and id > 0 then
    given = parts.kernel_btf:type(id)
  end
  if given and given.size ~= size then
    check.raise("the map's %s takes %d bytes, but the type given takes %d", part, size, given.size)
  end
  if given then
    return given
  end
  local fixed = KINDS[info.type] and KINDS[info.type][part] ---@type any
  local holds_addresses = info.type == "stack_trace" and info.flags & STACK_BUILD_ID == 0
  if holds_addresses and part == "value" then
    fixed = ("u64[%d]"):format(size // 8)
  end
  return fixed and types.parse(fixed, part) or types.bytes(size)
end

--- Wraps a kernel map, and takes its fd over.
---@package
---@param parts perfbpf.bpf.MapParts
---@return perfbpf.Map?, string?, integer?
function Map.wrap(parts)
  local guard <close> = handle.guard()
  local native, message, code = guard:hold(core.bpf_map(parts.fd))
  if not native then
    return nil, message, code
  end
  local info = native:info()
  if parts.foreign and not parts.btf and info.btf_id > 0 then
    parts.kernel_btf = require("perfbpf.types.btf").open(info.btf_id)
  end
  local self = {
    native = native, type = info.type, kind = KINDS[info.type] or {},
    name = parts.name or info.name, max_entries = info.max_entries, flags = info.flags,
    key_type = type_of(parts, info, "key"), value_type = type_of(parts, info, "value"),
    data_type = parts.data_type, btf = parts.btf or parts.kernel_btf,
    per_cpu = info.per_cpu, foreign = parts.foreign, untyped = parts.untyped,
    cpus = info.per_cpu and cpus.possible() or {},
    slots = {}, owned = {}, notes = {}, links = setmetatable({}, WEAK_KEYS), overflows = {},
    may_hide_keys = false,
  }
  self.key_layout, self.value_layout = core.layout(self.key_type), core.layout(self.value_type)
  self.value_bytes = info.per_cpu and (info.value_size + 7) // 8 * 8 * #self.cpus or info.value_size
  native:set_layouts(self.key_layout, self.value_layout, self.cpus)
  guard:release()
  return setmetatable(self, Map)
end

--- The rule for an option that is a map.
---@package
---@param value any
---@param what string
---@return perfbpf.Map
function Map.check(value, what)
  if getmetatable(value) ~= Map then
    check.wrong_type(value, what, "a map")
  end
  return check_open(value)
end

--- Creates a map, or opens one that exists.
---@param options perfbpf.MapOptions
---@return perfbpf.Map? map
---@return string? message
---@return integer? errno
function Map.open(options)
  local parts, message, code = map_origin.open(options)
  if not parts then
    return nil, message, code
  end
  local self
  self, message, code = Map.wrap(parts)
  if self then
    self.only_lua_writes = not parts.foreign
  end
  return self, message, code
end

--- Creates several maps, and gives them under the keys of their options.
---@package
---@param options table<any, perfbpf.MapOptions>
---@param guard perfbpf.Guard takes them
---@return table<any, perfbpf.Map>?, string?, integer?
function Map.open_all(options, guard)
  local maps = {}
  for key, each in pairs(options) do
    local map, message, code = guard:hold(Map.open(each))
    if not map then
      return nil, message, code
    end
    maps[key] = map
  end
  return maps
end

---@package
---@return string? name nil for the default
function Map:given_name()
  return self.name ~= "" and self.name ~= "perfbpf" and self.name or nil
end

---@package
---@return string
function Map:label()
  local name = self:given_name()
  return ("%s map%s"):format(self.type, name and " '" .. name .. "'" or "")
end

---@param map any
---@return perfbpf.Map
local function check_readable(map)
  if check_open(map).kind.opaque then
    check.raise("the %s has no entries to read: %s", map:label(), map.kind.opaque)
  end
  return map
end

---@param map any
---@param key any
---@return string
local function encode_key(map, key)
  if map.kind.listed and key ~= nil then
    check.raise("a %s has no keys: use push, pop and peek", map.type)
  elseif map.type == "stack_trace" and math.type(key) == "integer" and key < 0 then
    check.raise("%d is no stack id: bpf_get_stackid gives a negative errno when it takes no stack", key)
  end
  return map.kind.listed and "" or map.key_layout:encode(key, "key")
end

---@param map perfbpf.Map
---@param value any
---@return string
local function encode_value(map, value)
  if not map.per_cpu then
    return map.value_layout:encode(value, "value")
  elseif type(value) ~= "table" then
    check.wrong_type(value, "a per-CPU value", "a table indexed by CPU number, from 0")
  end
  local stride, slots, unused = map.value_bytes // #map.cpus, {}, {}
  for cpu in pairs(value) do
    unused[cpu] = true
  end
  for index, cpu in ipairs(map.cpus) do
    local bytes = unused[cpu] and map.value_layout:encode(value[cpu], "value[" .. cpu .. "]") or ""
    slots[index], unused[cpu] = bytes .. ("\0"):rep(stride - #bytes), nil
  end
  if next(unused) ~= nil then
    check.raise("a per-CPU value is indexed by CPU number, from 0, and there is no CPU %s",
      check.describe((next(unused))))
  end
  return table.concat(slots)
end

--- The kernel pads a stack with zeros.
---@package
---@param value any
---@return any
function Map:present(value)
  if self.type == "stack_trace" and type(value) == "table" then
    while value[#value] == 0 do
      value[#value] = nil
    end
  end
  return value
end

--- The value of a key, or `nil` if it is missing. A stack trace is a list of addresses. A slot that holds a
--- map or a program gives its id.
---@param key any
---@return any value
---@return string? message
---@return integer? errno
function Map:get(key)
  local value, _, code = check_readable(self).native:lookup(encode_key(self, key))
  if code then
    return refusal.of("cannot read the " .. self:label(), code)
  elseif value == nil and self.may_hide_keys then
    map_entries.explain_miss(self)
  end
  return self:present(value)
end

local UPDATE_REMEDIES = {
  [errno.E2BIG] = "it is full, or the index is past its end: raise max_entries",
  [errno.ENOSPC] = "it is full: raise max_entries",
  [errno.EEXIST] = 'the key exists, and the flag is "noexist"',
  [errno.ENOENT] = 'the key is missing, and the flag is "exist"',
  [errno.EPERM] = "it is frozen or read-only",
}

---@param map perfbpf.Map
---@param key any
---@param value any
---@param flag any
---@return true?, string?, integer?
local function store(map, key, value, flag)
  local flags = math.type(flag) == "integer" and check.integer(flag, "flag", 0, 7)
    or check.choice(flag == nil and "any" or flag, "flag", UPDATE_FLAGS)
  local raw_key, raw_value = encode_key(map, key), encode_value(map, value)
  local stored, _, code = map.native:update(raw_key, raw_value, flags)
  if not stored then
    local remedies = map_references.REMEDIES[map.kind.holds] or {}
    return refusal.of("cannot write to the " .. map:label(), code,
      remedies[code] and remedies or UPDATE_REMEDIES)
  end
  return true
end

---@param map perfbpf.Map
---@param key any
---@param value any
---@param flag any
---@return true?, string?, integer?
local function store_reference(map, key, value, flag)
  local guard <close> = handle.guard()
  local fd, message, code = map_references.descriptor(map, value, guard)
  if not fd then
    return nil, message, code
  end
  local stored
  stored, message, code = store(map, key, fd, flag)
  if stored and getmetatable(value) == Map then
    map_references.record(map, value)
  end
  return stored, message, code
end

--- Stores a value. In a perf_event_array the key is a CPU and the value an event, open or named. A map of
--- maps takes a map, a prog_array takes a program, and a cgroup_array takes a cgroup's path.
---@param key any
---@param value any Absent members, and absent CPUs of a per-CPU value, are zero.
---@param flag? "any"|"exist"|"noexist"
---@return true? stored
---@return string? message
---@return integer? errno
function Map:set(key, value, flag)
  if check_open(self).type == "perf_event_array" then
    return require("perfbpf.bpf.map_slots").set(self, key, value)
  elseif self.type == "ringbuf" or self.type == "stack_trace" then
    check.raise("only programs can write to a %s", self.type)
  elseif self.kind.holds then
    return store_reference(self, key, value, flag)
  end
  return store(self, key, value, flag)
end

--- Removes a key. Gives `true`, or `false` if it was missing.
---@param key any
---@return boolean? deleted
---@return string? message
---@return integer? errno
function Map:delete(key)
  local kind = check_open(self).kind
  if kind.dense or kind.listed or self.type == "ringbuf" then
    check.raise("the %s has no entries to delete: use set, clear or pop", self:label())
  end
  local deleted, _, code = self.native:delete(encode_key(self, key))
  if not deleted and code ~= errno.ENOENT then
    return refusal.of("cannot delete from the " .. self:label(), code, UPDATE_REMEDIES)
  elseif self.type == "perf_event_array" then
    self.slots[key] = nil
  elseif not deleted and self.may_hide_keys then
    map_entries.explain_miss(self)
  end
  return deleted or false
end

---@param map any
---@param method string
local function check_listed(map, method)
  if not check_open(map).kind.listed then
    check.raise("%s is for a queue or a stack, not the %s", method, map:label())
  end
end

--- Adds a value to a queue or a stack.
---@param value any
---@param flag? "any"|"exist" With "exist", a full map drops its oldest value.
---@return true? stored
---@return string? message
---@return integer? errno
function Map:push(value, flag)
  check_listed(self, "push")
  return self:set(nil, value, flag)
end

--- Takes the next value of a queue or a stack; `nil` if it is empty.
---@return any value
---@return string? message
---@return integer? errno
function Map:pop()
  check_listed(self, "pop")
  return self.native:take("")
end

--- The value that `pop` would take.
---@return any value
function Map:peek()
  check_listed(self, "peek")
  return self:get(nil)
end

--- Has the links whose programs use the map leave their notes, before the script takes it for whole.
---@package
---@return perfbpf.Map
function Map:review_links()
  local links = {} -- a copy, as pb.on_note may attach more
  for link in pairs(self.links) do
    links[#links + 1] = link
  end
  for _, link in ipairs(links) do
    link:note_losses()
  end
  return self
end

---@return function
function Map:__pairs()
  return map_entries.walk(check_readable(check_open(self):review_links()))
end

--- Takes every entry out, then iterates over them. An array's entries go back to zero, and a
--- queue's keys are 1, 2, 3 and so on. A note says so if a running program's update could be lost.
---@return fun(): any, any
function Map:drain()
  return map_entries.drain(check_readable(check_open(self):review_links()))
end

--- Removes every entry, in constant memory. An array's entries go back to zero.
---@return true
function Map:clear()
  map_entries.clear(check_readable(self))
  return true
end

--- Counts the entries, by walking them.
---@return integer
function Map:count()
  if check_open(self).kind.dense then
    return self.max_entries
  end
  local count = 0
  for _ in Map.__pairs(self) do
    count = count + 1
  end
  return count
end

--- A key's value added up over the CPUs, member by member.
---@param key any
---@return any total
---@return string? message
---@return integer? errno
function Map:sum(key)
  local value, message, code = Map.get(self, key)
  if code then
    return nil, message, code
  end
  return map_entries.total(self, value)
end

--- Iterates over the keys, with their values added up over the CPUs.
---@return fun(): any, any
function Map:sums()
  local next_entry, total = Map.__pairs(self), map_entries.total
  return not self.per_cpu and next_entry or function()
    local key, value = next_entry()
    return key, total(self, value)
  end
end

--- Gives the map a path in a bpf file system, where it outlives this process.
---@param path string
---@return true? pinned
---@return string? message
---@return integer? errno
function Map:pin(path)
  local pinned, _, code = core.bpf_pin(Map.fileno(self), check.text(path, "path"))
  if not pinned then
    return refusal.of(("cannot pin the %s at %s"):format(self:label(), path), code, refusal.PIN_REMEDIES)
  end
  self.only_lua_writes = false
  if self.untyped then
    notes.add(self.notes, ("the kernel keeps no types for the %s: give "
      .. "key and value again when opening %s"):format(self:label(), path))
  end
  return true
end

--- What the kernel says of the map.
---@return perfbpf.MapInfo
function Map:info()
  local info = check_open(self).native:info()
  info.name = self.name
  return (pretty(info))
end

--- The map's file descriptor.
---@return integer
function Map:fileno()
  return check_open(self).native:fileno()
end

--- Opens a counter in each CPU's slot of a perf_event_array, for programs to read. The counters
--- close with the map.
---@param event any
---@param target? any CPUs (all by default) or one thread.
---@param options? { strict: boolean? }
---@return perfbpf.Set? counters
---@return string? message
---@return integer? errno
function Map:open_perf_event(event, target, options)
  if check_open(self).type ~= "perf_event_array" then
    check.raise("open_perf_event is for a perf_event_array, not the %s", self:label())
  end
  return require("perfbpf.bpf.map_slots").open(self, event, target, options)
end

--- Reads what programs write to a ringbuf or a perf_event_array.
---@param options? perfbpf.ReaderOptions
---@return perfbpf.Reader? reader
---@return string? message
---@return integer? errno
function Map:reader(options)
  return require("perfbpf.bpf.map_reader").open(check_open(self), options)
end

---@package
---@param cpu integer
---@param event table
---@return true?, string?, integer?
function Map:put_event(cpu, event)
  return require("perfbpf.bpf.map_slots").put(check_open(self), cpu, event)
end

--- The type of the records: the one named, or else the map's own.
---@package
---@param data? perfbpf.TypeSpec
---@return perfbpf.Type?
function Map:payload_type(data)
  if data == nil then
    return check_open(self).data_type
  end
  return named_types.resolve(data, "data", check_open(self).btf)
end

--- Programs written in Lua count here what a full ring buffer made them drop.
---@package
---@return perfbpf.Map?, string?, integer?
function Map:drop_counter()
  if not check_open(self).drops then
    local drops, message, code = Map.open { type = "array", name = "drops", value = "u64", max_entries = 1 }
    if not drops then
      return nil, message, code
    end
    self.drops = drops
  end
  return self.drops
end

--- The kernel keeps no count of a ring buffer's drops, so it is unknown once C may have written.
---@package
---@return integer?
function Map:lost()
  if self.drops and not self.drops.native:is_closed() then
    self.last_lost = self.drops:get(0)
  end
  return self.only_lua_writes and (self.last_lost or 0) or nil
end

---@package
---@param held table|userdata
function Map:own(held)
  owner.add(check_open(self), held)
end

---@package
function Map:release()
  owner.close_all(self)
  self:lost()
  handle.close_all { self.native, self.drops }
  self.slots = {}
end

---@package
---@return string
function Map:describe()
  if self.kind.is_ring then
    return ("%s: %d %s%s"):format(self:label(), self.max_entries,
      self.type == "ringbuf" and "bytes" or "slots",
      self.data_type and " of " .. types.describe(self.data_type) or "")
  end
  return ("%s: %s%s, at most %d entries"):format(self:label(),
    self.kind.listed and "" or types.describe(self.key_type) .. " -> ",
    types.describe(self.value_type), self.max_entries) .. map_preview.render(self)
end

map_indexing.forbid(Map, {
  closed = true, data_type = true, btf = true, foreign = true, untyped = true, only_lua_writes = true,
  drops = true, last_lost = true, outers = true,
})
handle.enclose(Map, "pin", "open_perf_event", "reader")

return Map
