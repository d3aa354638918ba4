-- The methods of maps, by the map's type.
local boxed = require "perfbpf.compiler.boxed"
local encode = require "perfbpf.compiler.encode"
local errno = require "perfbpf.util.errno"
local memory = require "perfbpf.compiler.memory"
local objects = require "perfbpf.compiler.objects"
local suggest = require "perfbpf.util.suggest"
local values = require "perfbpf.compiler.values"
local views = require "perfbpf.compiler.views"

local maps = {}

---@alias perfbpf.compiler.Method fun(lowering: perfbpf.compiler.Lowering, map: perfbpf.compiler.Map,
---  ...: any): any

local ANY, NOEXIST, EXIST = 0, 1, 2
local FLAGS = { any = ANY, noexist = NOEXIST, exist = EXIST }
local CURRENT_CPU = 0xffffffff
local U32 = { kind = "int", size = 4 }
local EVICTS = { lru_hash = true, lru_percpu_hash = true }

--- A key in memory, and the entry that it names if that is a struct or an array.
---@class perfbpf.compiler.Key
---@field base perfbpf.compiler.Variable
---@field offset integer
---@field entry? perfbpf.compiler.Object

---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@return perfbpf.compiler.Variable
function maps.pointer(lowering, map)
  if map.is_closed then
    lowering:refuse("the %s map is closed; keep it open for as long as the program", map.type)
  end
  return lowering.graph:pointer { op = "map", map = map }
end

--- Where a plan's value is. Bytes that the compiler has just laid out itself need no copy.
---@param lowering perfbpf.compiler.Lowering
---@param plan perfbpf.compiler.Plan
---@return perfbpf.compiler.Place
local function place_of(lowering, plan)
  local whole = plan[1] and not plan[1].parent and plan[1].value
  if type(whole) == "table" and whole.is_packed then
    return { base = whole.base, offset = whole.offset }
  end
  return encode.buffer(lowering, plan)
end

---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param value perfbpf.compiler.Value
---@param what string
---@return perfbpf.compiler.Place
local function in_memory(lowering, described, value, what)
  return encode.buffer(lowering, encode.plan(lowering, described, value, what))
end

---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Key
local function key_of(lowering, map, value)
  local plan, known, parts, is_fixed = encode.key(lowering, map.key_type, value), {}, {}, true
  -- Constants that differ name different entries, except in a trie. A negative one may equal a positive one.
  for _, piece in ipairs(map.type == "lpm_trie" and {} or plan) do
    local part, name = piece.value, ("%d.%d %p"):format(piece.offset, piece.bit_offset or 0, piece.type)
    local is_text = type(part) == "string" and not part:find("\0")
    if is_text or type(part) == "number" and part >= 0 then
      known[name] = part
    end
    parts[name], is_fixed = part, is_fixed and values.kind(part) ~= "memory"
  end
  local key = place_of(lowering, plan) --[[@as perfbpf.compiler.Key]]
  key.entry = objects.whole(map.value_type, map, known)
  if key.entry and is_fixed and next(parts) then
    key.entry.entry_key = parts
  end
  return key
end

---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param pointer perfbpf.compiler.Variable
---@param object? perfbpf.compiler.Object
---@return perfbpf.compiler.View
local function entry_at(lowering, map, pointer, object)
  local view = { kind = "memory", type = map.value_type, base = pointer, offset = 0, in_map = true }
  return objects.hold(lowering.graph, view, object)
end

--- Goes on where the key is found, and gives the block where it is not.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param key perfbpf.compiler.Place
---@return perfbpf.compiler.Variable pointer
---@return perfbpf.compiler.Block missing
local function look_up(lowering, map, key)
  local graph = lowering.graph
  local pointer = graph:pointer {
    op = "call", helper = "map_lookup_elem", maps.pointer(lowering, map), graph:address(key),
  }
  return pointer, graph:assume(pointer, "~=", 0)
end

--- As `look_up`, for the entry that a write to a key would replace.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param key perfbpf.compiler.Place
---@return perfbpf.compiler.Variable pointer
---@return perfbpf.compiler.Block missing
local function look_up_exactly(lowering, map, key)
  local graph = lowering.graph
  local pointer, missing = look_up(lowering, map, key)
  if map.type ~= "lpm_trie" then
    return pointer, missing
  end
  -- A trie gives the longest prefix that matches. That is the key itself unless a shorter key finds it too.
  local length, shorter = memory.load(graph, key, U32.size), graph:buffer(map.key_type.size)
  memory.copy(graph, shorter, key, map.key_type.size)
  local shortest = graph:assume(length, "~=", 0)
  memory.store(graph, shorter, U32.size, graph:integer { op = "add", length, -1 })
  local other, none = look_up(lowering, map, shorter)
  local inexact = graph:assume(other, "~=", pointer)
  local exact = graph.block
  graph:join { missing, inexact }
  missing = graph.block
  graph:join { exact, shortest, none }
  return pointer, missing
end

--- Counts the runs in `failed` as dropped, and gives whether the run took the current block.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param failed perfbpf.compiler.Block
---@param status? perfbpf.compiler.Operand the helper's
---@param declined? perfbpf.compiler.Block a failure that the caller asked for
---@return perfbpf.compiler.Value
local function succeeded(lowering, map, failed, status, declined)
  local graph = lowering.graph
  local done = graph.block
  graph.block = failed
  lowering:count_drop(map, status)
  return values.boolean(graph:join({ done, failed, declined }, { 1, 0, 0 }))
end

---@param lowering perfbpf.compiler.Lowering
---@param flag perfbpf.compiler.Value
---@return integer
local function flag_of(lowering, flag)
  return (flag == nil or flag == values.NIL) and ANY or FLAGS[flag]
    or lowering:refuse('the flag must be the constant "any", "exist" or "noexist"')
end

--- Checks what `add` was given: a number, or a table of numbers for a struct or an array.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param amount perfbpf.compiler.Value
---@return perfbpf.compiler.Plan
local function amounts(lowering, map, amount)
  return encode.plan(lowering, map.value_type, amount == nil and 1 or amount, "the amount to add")
end

--- The part of an entry that a piece of a plan goes to.
---@param lowering perfbpf.compiler.Lowering
---@param entry perfbpf.compiler.View
---@param piece perfbpf.compiler.Piece
---@return perfbpf.compiler.View
local function part_for(lowering, entry, piece)
  return piece.parent and views.locate(lowering, part_for(lowering, entry, piece.parent), piece.key) or entry
end

---@param lowering perfbpf.compiler.Lowering
---@param entry perfbpf.compiler.View
---@param plan perfbpf.compiler.Plan
local function add_all(lowering, entry, plan)
  for _, piece in ipairs(plan) do
    objects.mark(lowering.graph, "change", part_for(lowering, entry, piece.parent or piece), piece.key)
    local place = { base = entry.base, offset = piece.offset, bit_size = piece.bit_size }
    views.add(lowering, place, piece.type, piece.value)
  end
end

---@type table<string, perfbpf.compiler.Method>
local hash = {}
maps.hash = hash

--- Goes on with a key's entry, and gives the block where it has none.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map a hash
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.View
---@return perfbpf.compiler.Block missing
function maps.find(lowering, map, key)
  key = key_of(lowering, map, key)
  local pointer, missing = look_up(lowering, map, key)
  return entry_at(lowering, map, pointer, key.entry), missing
end

function hash.get(lowering, map, key)
  local entry, missing = maps.find(lowering, map, key)
  lowering:also(missing, values.MISSING)
  return views.read(lowering, entry)
end

--- The start of a marker for `objects.replace`.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param key perfbpf.compiler.Key
---@return table
local function replacement(lowering, map, key)
  return { object = key.entry, find = function() return look_up_exactly(lowering, map, key) end }
end

---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param key perfbpf.compiler.Key
---@param plan perfbpf.compiler.Plan
---@param flag integer
---@return perfbpf.compiler.Variable status
local function update(lowering, map, key, plan, flag)
  local graph, value = lowering.graph, place_of(lowering, plan)
  local start = replacement(lowering, map, key)
  start.from, start.keeps, start.evicts = encode.stored_object(plan), flag == NOEXIST, EVICTS[map.type]
  if start.keeps and not start.evicts then
    start.object = nil
  end
  return objects.replace(graph, start, function()
    return graph:status("map_update_elem", maps.pointer(lowering, map), graph:address(key),
      graph:address(value), flag)
  end)
end

function hash.set(lowering, map, key, value, flag)
  local graph, plan = lowering.graph, encode.plan(lowering, map.value_type, value, "the value")
  flag = flag_of(lowering, flag)
  local status = update(lowering, map, key_of(lowering, map, key), plan, flag)
  local failed = graph:assume(status, "==", 0)
  if flag == ANY then
    return succeeded(lowering, map, failed, status)
  end
  local done, expected = graph.block, flag == NOEXIST and errno.EEXIST or errno.ENOENT
  graph.block = failed
  local declined = graph:assume(status, "~=", -expected)
  failed, graph.block = graph.block, done
  return succeeded(lowering, map, failed, status, declined)
end

function hash.delete(lowering, map, key)
  local graph, place = lowering.graph, key_of(lowering, map, key)
  local status = objects.replace(graph, replacement(lowering, map, place), function()
    return graph:status("map_delete_elem", maps.pointer(lowering, map), graph:address(place))
  end)
  local missing = graph:assume(status, "==", 0)
  return values.boolean(graph:join({ graph.block, missing }, { 1, 0 }))
end

--- Finds a key's value, which starts as zeros. Another CPU may insert it meanwhile, which is fine.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param key perfbpf.compiler.Key
---@return perfbpf.compiler.Variable pointer
---@return perfbpf.compiler.Block full
---@return perfbpf.compiler.Operand status of the insertion, in `full`
local function find_or_insert(lowering, map, key)
  local graph = lowering.graph
  local existing, missing = look_up(lowering, map, key)
  local found = graph.block
  graph.block, missing.rare = missing, true
  local status = update(lowering, map, key, { size = map.value_type.size, aggregates = {} }, NOEXIST)
  -- A test of the status would give the verifier more paths to walk, in each round of a loop.
  local inserted, full = look_up(lowering, map, key)
  local pointer = graph:join({ found, graph.block }, { existing, inserted })
  return pointer --[[@as perfbpf.compiler.Variable]], full, status
end

function hash.ensure(lowering, map, key)
  local graph = lowering.graph
  key = key_of(lowering, map, key)
  local pointer, full, status = find_or_insert(lowering, map, key)
  local found = graph.block
  graph.block = full
  lowering:count_drop(map, status)
  lowering:also(full, values.MISSING)
  graph.block = found
  return views.read(lowering, entry_at(lowering, map, pointer, key.entry))
end

function hash.add(lowering, map, key, amount)
  local plan = amounts(lowering, map, amount)
  key = key_of(lowering, map, key)
  local pointer, full, status = find_or_insert(lowering, map, key)
  add_all(lowering, entry_at(lowering, map, pointer, key.entry), plan)
  return succeeded(lowering, map, full, status)
end

---@type table<string, perfbpf.compiler.Method>
local array = {}

---@param map perfbpf.compiler.Map an array
---@return string reason
local function outside_of(map)
  local named = map.name and map.name ~= "" and (" '%s'"):format(map.name) or ""
  return ("the index is outside 0 to %d of the %s map%s"):format(map.max_entries - 1, map.type, named)
end

--- Goes on with an array's entry, and gives the block where the index is out of range.
---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param index perfbpf.compiler.Value
---@return perfbpf.compiler.View
---@return perfbpf.compiler.Block outside
local function array_entry(lowering, map, index)
  local graph = lowering.graph
  index = lowering:integer(index, "an array's index")
  local outside = graph:assume(index, "ult", map.max_entries)
  local object = objects.whole(map.value_type, map, { type(index) == "number" and index or nil })
  if object then
    object.entry_key = { index }
  end
  if map.type == "array" and map.max_entries == 1 and not map.is_closed then
    return entry_at(lowering, map, graph:pointer { op = "map_value", map = map }, object), outside
  end
  local pointer, impossible = look_up(lowering, map, in_memory(lowering, U32, index, "the index"))
  lowering:fail_at(impossible, outside_of(map))
  return entry_at(lowering, map, pointer, object), outside
end

function array.get(lowering, map, index)
  local entry, outside = array_entry(lowering, map, index)
  lowering:also(outside, values.MISSING)
  return views.read(lowering, entry)
end

array.ensure = array.get

function array.set(lowering, map, index, value, flag)
  local plan = encode.plan(lowering, map.value_type, value, "the value")
  local entry, outside = array_entry(lowering, map, index)
  lowering:fail_at(outside, outside_of(map))
  if flag_of(lowering, flag) == NOEXIST then
    return false
  end
  encode.overwrite(lowering, entry, plan)
  return true
end

function array.add(lowering, map, index, amount)
  local plan = amounts(lowering, map, amount)
  local entry, outside = array_entry(lowering, map, index)
  lowering:fail_at(outside, outside_of(map))
  add_all(lowering, entry, plan)
  return true
end

---@type table<string, perfbpf.compiler.Method>
local queue = {}

function queue.push(lowering, map, value, flag)
  local graph, place = lowering.graph, in_memory(lowering, map.value_type, value, "the value")
  local status = graph:status("map_push_elem", maps.pointer(lowering, map), graph:address(place),
    flag_of(lowering, flag))
  return succeeded(lowering, map, graph:assume(status, "==", 0), status)
end

for name, helper in pairs { pop = "map_pop_elem", peek = "map_peek_elem" } do
  queue[name] = function(lowering, map)
    local graph = lowering.graph
    local place = graph:buffer(map.value_type.size)
    local status = graph:status(helper, maps.pointer(lowering, map), graph:address(place))
    lowering:also(graph:assume(status, "==", 0), values.MISSING)
    return views.read_buffer(lowering, map.value_type, place.base)
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param map perfbpf.compiler.Map
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Plan
local function payload(lowering, map, value)
  if not map.data_type then
    lowering:refuse("the %s has no record type; make it with data = { { \"pid\", \"u32\" }, ... }",
      map.type)
  end
  return encode.plan(lowering, map.data_type, value, "the record")
end

--- The kernel does not count what a full ring buffer refuses, so every program that writes to it does.
---@param lowering perfbpf.compiler.Lowering
---@param ring perfbpf.compiler.Map
---@return perfbpf.compiler.Map
local function drop_counter(lowering, ring)
  local known = lowering.drop_counters
  known[ring] = known[ring] or { type = "array", name = "drops", max_entries = 1, drops_of = ring }
  return known[ring]
end

---@type perfbpf.compiler.Method
local function output_to_ring(lowering, map, value)
  local graph, plan = lowering.graph, payload(lowering, map, value)
  local record = graph:pointer {
    op = "call", helper = "ringbuf_reserve", effect = true, maps.pointer(lowering, map), plan.size, 0,
  }
  local full = graph:assume(record, "~=", 0)
  encode.write(lowering, { base = record, offset = 0 }, plan, true)
  graph:call("ringbuf_submit", record, 0)
  local done = graph.block
  graph.block = full
  local counter = graph:pointer { op = "map_value", map = drop_counter(lowering, map) }
  graph:emit { op = "atomic_add", size = 8, offset = 0, counter, 1 }
  graph.block = done
  return succeeded(lowering, map, full)
end

---@type perfbpf.compiler.Method
local function output_to_event(lowering, map, value)
  local graph, plan = lowering.graph, payload(lowering, map, value)
  local place = encode.buffer(lowering, plan)
  local status = graph:status("perf_event_output", lowering.ctx, maps.pointer(lowering, map),
    CURRENT_CPU, graph:address(place), plan.size)
  return succeeded(lowering, map, graph:assume(status, "==", 0), status)
end

local METHODS = {
  hash = hash, percpu_hash = hash, lru_hash = hash, lru_percpu_hash = hash,
  lpm_trie = { get = hash.get, set = hash.set, delete = hash.delete },
  array = array, percpu_array = array, queue = queue, stack = queue,
  ringbuf = { output = output_to_ring }, perf_event_array = { output = output_to_event },
}
local PROPERTIES = { type = true, name = true, max_entries = true }

--- A map's method or property.
---@param lowering perfbpf.compiler.Lowering
---@param object perfbpf.compiler.Value of the kind "map"
---@param name perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function maps.index(lowering, object, name)
  local map = object.map
  local methods = METHODS[map.type] or {}
  local method = methods[name]
  if PROPERTIES[name] then
    return lowering:import(map[name])
  elseif not method then
    local names = table.concat(suggest.keys(methods), ", ")
    lowering:refuse("in the kernel, a map of type %s has %s%s", map.type,
      names == "" and "no methods" or "only the methods " .. names,
      type(name) == "string" and ("; there is no '%s'"):format(name) or "; write map:get(key)")
  end
  local function lower(_, self, ...)
    if type(self) ~= "table" or self.map ~= map then
      lowering:refuse("call a map's methods with a colon, as in map:%s(...)", name)
    end
    return method(lowering, map, ...)
  end
  -- Paths merge only where they hold the very same function.
  object.methods = object.methods or {}
  object.methods[name] = object.methods[name] or { kind = "builtin", lower = lower }
  return object.methods[name]
end

--- k.add
---@type perfbpf.compiler.Builtin
function maps.add(lowering, view, key, amount)
  local what = "k.add's first argument"
  local own = boxed.operation(lowering:definite(values.or_nil(view), what), "add")
  if not own and not lowering:expect(view, what, "memory", "a map's struct or array").in_map then
    lowering:refuse("k.add changes only what a map holds")
  end
  amount = lowering:integer(amount == nil and 1 or amount, "the amount to add")
  key = lowering:definite(values.or_nil(key), "the index")
  if own then
    return own(lowering, view, key, amount)
  end
  return maps.add_to_member(lowering, view, key, amount)
end

---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@param key perfbpf.compiler.Value
---@param amount perfbpf.compiler.Operand
function maps.add_to_member(lowering, view, key, amount)
  local target = views.target(lowering, view, key)
  objects.mark(lowering.graph, "change", view, key)
  views.add(lowering, target, target.type, amount)
end

return maps
