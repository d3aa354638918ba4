-- `aggregation:add` in a kernel function.
local Graph = require "perfbpf.compiler.graph"
local Packing = require "perfbpf.compiler.packing"
local boxed = require "perfbpf.compiler.boxed"
local calls = require "perfbpf.compiler.front.calls"
local memory = require "perfbpf.compiler.memory"
local source = require "perfbpf.compiler.source"
local stores = require "perfbpf.tools.aggregation.stores"
local types = require "perfbpf.types"
local values = require "perfbpf.compiler.values"

local WORD = 8
local LONGEST_STRING = 256
local CUT = "a key was cut short at %d bytes, so keys that start alike may count as one; give the "
  .. "string a size, as in s:sub(1, 1024)"
local TYPE_NAMES = { label = "string", format = "string", name = "string" }

--- The types that the script sees.
---@param nodes perfbpf.compiler.Node[]
---@return string[]
local function type_names(nodes)
  local names = {}
  for index, node in ipairs(nodes) do
    local kind = node.code and node.code.category or node.kind
    names[index] = TYPE_NAMES[kind] or kind
  end
  return names
end

--- Refuses the finished function if this use disagrees with an earlier one, in it or in another.
---@param lowering perfbpf.compiler.Lowering
---@param kept perfbpf.tools.Kept
---@param use perfbpf.tools.KeyTypes
local function review_later(lowering, kept, use)
  lowering:add_use(function()
    local first = kept.key_types or lowering.first_uses[kept] or use
    lowering.first_uses[kept] = first
    local problem = kept:find_fault(first, use)
    if problem then
      lowering:refuse("%s", problem)
    end
  end)
end

--- The keys' bytes, and the same followed by a word for a histogram's cell.
---@param size integer
---@return perfbpf.Type keys
---@return perfbpf.Type with_cell
local function key_types_of(size)
  local keys = types.bytes(size)
  return keys, {
    kind = "struct", size = size + WORD,
    fields = {
      { name = "keys", offset = 0, type = keys },
      { name = "cell", offset = size, type = types.parse("u64", "cell") },
    },
  }
end

--- The maps of one layout of keys as the compiler's values, for each side. They are made only if the
--- finished program uses them.
---@param kept perfbpf.tools.Kept
---@param layout perfbpf.tools.Layout
---@return { keys: perfbpf.Type, with_cell: perfbpf.Type, [integer]: perfbpf.compiler.Value[] }
local function describe_maps(kept, layout)
  local described = {}
  described.keys, described.with_cell = key_types_of(layout.size)
  for side = 1, kept.side_count do
    described[side] = {}
    for index, options in ipairs(stores[kept.settings.kind].maps(layout.size, kept.settings)) do
      local key_type = types.parse(options.key, "key")
      local map = {
        type = options.type, name = options.name, max_entries = options.max_entries,
        key_type = key_type.size == layout.size + WORD and described.with_cell or key_type,
        value_type = types.parse(options.value, "value"), note_refusal = kept.note_refusal,
      }
      function map.open()
        local part, message, code = kept:open_part(layout)
        map.origin = part and part.sides[side][index]
        return map.origin, message, code
      end
      described[side][index] = { kind = "map", map = map }
    end
  end
  return described
end

--- Which side is being filled, from 0.
---@param lowering perfbpf.compiler.Lowering
---@param box perfbpf.compiler.Boxed|table
---@return perfbpf.compiler.Operand
local function load_side(lowering, box)
  local kept = box.value.kept
  if kept.side_count == 1 then
    return 0
  end
  box.switch = box.switch
    or { type = "array", name = "pb_side", max_entries = 1, open = function() return kept:open_switch() end }
  local switch = lowering.graph:pointer { op = "map_value", map = box.switch }
  return memory.load(lowering.graph, { base = switch, offset = 0 }, WORD)
end

---@param lowering perfbpf.compiler.Lowering
---@param kept perfbpf.tools.Kept
---@param keys perfbpf.compiler.Value[]
---@return perfbpf.tools.Layout
---@return perfbpf.compiler.Place
local function pack_keys(lowering, kept, keys)
  local packing = Packing.new(lowering, {
    longest = LONGEST_STRING, when_cut = CUT, label = function(text) return kept:label(text) end,
  })
  local nodes = {}
  for index, key in ipairs(keys) do
    nodes[index] = packing:add_key(key, "key " .. index)
  end
  local layout = {
    nodes = nodes, size = packing.size, signature = Packing.signature(nodes),
    key_types = { names = type_names(nodes), where = source.where(lowering.graph.site) },
  }
  packing:reserve(WORD)
  return layout, (packing:write())
end

---@type perfbpf.compiler.Builtin
local function add(lowering, box, ...)
  local aggregation = boxed.operation(box, "is_aggregation") and box.value
  if not aggregation then
    lowering:refuse("call an aggregation's add with a colon, as in counts:add(key)")
  elseif aggregation.closed then
    lowering:refuse("the aggregation is closed; keep it open for as long as the program")
  end
  local kept, keys = aggregation.kept, { ... }
  local amount = 1 ---@type perfbpf.compiler.Operand
  local settings = kept.settings
  if settings.kind ~= "count" then
    amount = lowering:integer(values.or_nil(table.remove(keys)),
      ("the last value given to pb.%s"):format(settings.kind))
  end
  local layout, place = pack_keys(lowering, kept, keys)
  review_later(lowering, kept, layout.key_types)
  box.maps = box.maps or {}
  box.maps[layout.signature] = box.maps[layout.signature] or describe_maps(kept, layout)
  local described = box.maps[layout.signature]
  local key = layout.size > 0 and Packing.view(place, described.keys) or 0
  local with_cell = Packing.view(place, described.with_cell)
  local graph, side = lowering.graph, load_side(lowering, box)
  for index, maps in ipairs(described) do
    local other = index < #described and graph:assume(side, "==", index - 1) or Graph.dead_block()
    calls.inline(lowering, lowering:import(stores[settings.kind].add),
      { key, with_cell, amount, lowering:import(settings.steps), table.unpack(maps) })
    graph.block = other
  end
end

local ADD = { kind = "builtin", lower = add }

---@type perfbpf.compiler.Class
return {
  description = "an aggregation", lua_type = "table", is_aggregation = true,
  assign = function(lowering) lowering:refuse("an aggregation is no table; write counts:add(key)") end,
  index = function(lowering, _, name)
    if name ~= "add" then
      lowering:refuse("in the kernel, an aggregation has only the method add; read it in the script, or keep "
        .. "what the kernel must read in a pb.table")
    end
    return ADD
  end,
}
