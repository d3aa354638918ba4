-- The script's tables, indexed by a value that is known only in the kernel. A list of integers or
-- strings goes into a map of constants; anything else becomes a search with one path for each item.
local Graph = require "perfbpf.compiler.graph"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local strings = require "perfbpf.compiler.strings"
local values = require "perfbpf.compiler.values"

local constants = {}

local FEWEST_PACKED, LARGEST_PACKED, SPARSEST = 4, 1 << 21, 16
-- More keys than this cannot fit in a program, at two instructions or more for each, and four for a string.
local MOST_SEARCHED = { number = 10000, string = 5000 }

--- Emits a binary search of `keys[span.first]` to `keys[span.last]`, for a key from `span.min` to `span.max`.
---@param graph perfbpf.compiler.Graph
---@param key perfbpf.compiler.Operand
---@param keys integer[]
---@param visit fun(key: integer)
---@param missed perfbpf.compiler.Block[] collects the blocks where no key matches
---@param span { first: integer, last: integer, min: integer, max: integer }
local function search(graph, key, keys, visit, missed, span)
  local first, last = span.first, span.last
  if first == last then
    if span.min ~= span.max then
      missed[#missed + 1] = graph:assume(key, "==", keys[first])
    end
    if not graph.block.dead then
      visit(keys[first])
    end
    return
  end
  local middle = (first + last + 1) // 2
  local above = graph:assume(key, "<", keys[middle])
  search(graph, key, keys, visit, missed,
    { first = first, last = middle - 1, min = span.min, max = keys[middle] - 1 })
  graph.block = above
  search(graph, key, keys, visit, missed,
    { first = middle, last = last, min = keys[middle], max = span.max })
end

--- Those of the keys that a variable may equal.
---@param key perfbpf.compiler.Operand
---@param keys integer[]
---@return integer[]
local function within_range(key, keys)
  local min, max = Graph.range(key)
  local possible = {}
  for _, candidate in ipairs(keys) do
    if candidate >= min and candidate <= max then
      possible[#possible + 1] = candidate
    end
  end
  return possible
end

--- Calls `visit` for each of the sorted keys, in the block where `key` equals it.
---@param graph perfbpf.compiler.Graph
---@param key perfbpf.compiler.Operand
---@param keys integer[]
---@param visit fun(key: integer)
---@return perfbpf.compiler.Block otherwise
function constants.switch(graph, key, keys, visit)
  local min, max = Graph.range(key)
  local possible, missed = within_range(key, keys), {}
  if #possible > 0 then
    search(graph, key, possible, visit, missed, { first = 1, last = #possible, min = min, max = max })
    graph:join(missed)
  end
  return graph.block
end

--- Like `type`, but a number is an "integer" or a "float".
---@param value any
---@return string
local function type_of(value)
  return math.type(value) or type(value)
end

---@param list table
---@param lua_type string
---@return any[] keys sorted
local function keys_of(list, lua_type)
  local keys = {}
  for key in next, list do
    if type_of(key) == lua_type then
      keys[#keys + 1] = key
    end
  end
  table.sort(keys)
  return keys
end

---@class perfbpf.compiler.Packed
---@field first integer the lowest key
---@field count integer
---@field offset integer in the map of constants
---@field size integer of an item
---@field stride integer more than `size` if there are holes: a byte then says which items exist
---@field type string of the items
---@field min integer
---@field max integer

--- What decides the room that an item needs: an integer's value, a boolean's bit or a string's length.
---@param item any
---@return integer? magnitude nil if it cannot be packed
local function magnitude(item)
  if math.type(item) == "integer" then
    return item
  elseif type(item) == "boolean" then
    return item and 1 or 0
  elseif type(item) == "string" and not item:find("\0") then
    return #item
  end
  return nil
end

--- The bytes that hold any integer from `min` to `max`. Loads do not extend the sign, so negatives take 8.
---@param min integer
---@param max integer
---@return integer
local function integer_size(min, max)
  if min < 0 or max > 0xffffffff then
    return 8
  elseif max > 0xffff then
    return 4
  elseif max > 0xff then
    return 2
  end
  return 1
end

--- The layout of a list in the map of constants, or nil if it is too mixed, sparse or large to go there.
---@param list table
---@param keys integer[]
---@return perfbpf.compiler.Packed?
local function measure(list, keys)
  local count = keys[#keys] - keys[1] + 1
  local item_type = type_of(list[keys[1]])
  local min, max = math.maxinteger, math.mininteger
  for _, key in ipairs(keys) do
    local number = magnitude(list[key])
    if not number or type_of(list[key]) ~= item_type then
      return nil
    end
    min, max = math.min(min, number), math.max(max, number)
  end
  local size = item_type == "string" and max + 1 or integer_size(min, max)
  local stride = size
  if count ~= #keys then
    -- Room for the byte that says whether an item exists. Integers must also stay aligned.
    stride = item_type == "string" and size + 1 or size * 2
  end
  if count < 1 or count > #keys * SPARSEST or count * stride > LARGEST_PACKED then
    return nil
  end
  return {
    first = keys[1], count = count, size = size, stride = stride, type = item_type, min = min,
    max = max,
  }
end

--- One item as the map holds it, `stride` bytes long.
---@param packed perfbpf.compiler.Packed
---@param item integer|boolean|string|nil
---@return string
local function item_bytes(packed, item)
  if item == nil then
    return ("\0"):rep(packed.stride)
  elseif type(item) == "boolean" then
    item = item and 1 or 0
  end
  local format = "<I"
  if packed.type == "string" then
    format = "c"
  elseif packed.size == 8 then
    format = "<i"
  end
  local present = ("\1"):rep(packed.stride - packed.size)
  return (format .. packed.size):pack(item) .. present
end

--- Adds a list to the map of constants, unless it does not suit it.
---@param lowering perfbpf.compiler.Lowering
---@param list table
---@param keys integer[]
---@return perfbpf.compiler.Packed?
local function pack(lowering, list, keys)
  local pool = lowering.constants
  local packed = #keys >= FEWEST_PACKED and measure(list, keys)
  if not packed then
    return nil
  end
  for key = packed.first, packed.first + packed.count - 1 do
    pool[#pool + 1] = item_bytes(packed, list[key])
  end
  local size = packed.count * packed.stride
  local padding = -size % 8
  pool[#pool + 1] = ("\0"):rep(padding)
  packed.offset = pool.size
  pool.size = pool.size + size + padding
  pool.tables[list] = packed
  return packed
end

---@param lowering perfbpf.compiler.Lowering
---@param packed perfbpf.compiler.Packed
---@param key perfbpf.compiler.Operand
---@return perfbpf.compiler.Value
local function read_packed(lowering, packed, key)
  local graph = lowering.graph
  local position = integers.alu(graph, "sub", key, packed.first)
  lowering:also(graph:assume(position, "ult", packed.count), values.ABSENT)
  local contents = graph:pointer { op = "map_value", map = lowering.constants.map }
  local pool = { base = contents, offset = packed.offset }
  local place = memory.element(graph, pool, position, packed.count, packed.stride)
  if packed.stride > packed.size then
    local present = memory.load(graph, memory.at(place, packed.size), 1)
    lowering:also(graph:assume(present, "~=", 0), values.ABSENT)
  end
  if packed.type == "string" then
    return strings.read(lowering, "probe_read_kernel_str", graph:address(place), packed.size)
  end
  local item = integers.bounded(graph, memory.load(graph, place, packed.size), packed.min, packed.max)
  return packed.type == "boolean" and values.boolean(item) or item
end

--- Counts keys that the program is to search for one by one, and refuses too many before the work starts.
---@param lowering perfbpf.compiler.Lowering
---@param keys any[]
---@return any[] keys
local function searched(lowering, keys)
  lowering.searched_keys = lowering.searched_keys + #keys
  local most = MOST_SEARCHED[type(keys[1])]
  if most and #keys > most then
    lowering:refuse("this table of %d keys is too sparse, mixed or large to be an array in the kernel, and a "
      .. "function can search only %d keys; put its items in a map", #keys, most)
  end
  return keys
end

--- Indexes one of the script's tables by a variable.
---@param lowering perfbpf.compiler.Lowering
---@param list any
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
function constants.index(lowering, list, key)
  local graph, kind = lowering.graph, values.kind(key)
  local meta = debug.getmetatable(list)
  if type(list) ~= "table" or (meta and rawget(meta, "__index")) then
    lowering:refuse("__index cannot run in the kernel; copy the items into a plain table")
  end
  local function visit(found)
    lowering:also(graph.block, lowering:import(list[found]))
  end
  if kind == "int" then
    local packed = lowering.constants.tables[list]
    local keys = packed and {} or keys_of(list, "integer")
    packed = packed or pack(lowering, list, keys)
    if packed then
      return read_packed(lowering, packed, key)
    end
    graph.block = constants.switch(graph, key, searched(lowering, within_range(key, keys)), visit)
  elseif kind == "string" then
    for _, name in ipairs(searched(lowering, keys_of(list, "string"))) do
      local otherwise = strings.assume_equal(lowering, key, name)
      visit(name)
      graph.block = otherwise
    end
  elseif kind == "bool" then
    local otherwise = graph:assume(key.bit, "~=", 0)
    visit(true)
    graph.block = otherwise
    return lowering:import(list[false])
  else
    lowering:refuse("%s cannot index a table of the script's; use a map", values.describe(key))
  end
  return values.ABSENT
end

return constants
