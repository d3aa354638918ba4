-- A pb.table in a kernel function. Each use tells of the shape of its values, and the function is compiled
-- again until the shape suits them all: until then, a read gives nil and a write does nothing.
local Packing = require "perfbpf.compiler.packing"
local boxed = require "perfbpf.compiler.boxed"
local integers = require "perfbpf.compiler.integers"
local liveness = require "perfbpf.compiler.front.liveness"
local maps = require "perfbpf.compiler.maps"
local memory = require "perfbpf.compiler.memory"
local paths = require "perfbpf.compiler.front.paths"
local shapes = require "perfbpf.compiler.shapes"
local source = require "perfbpf.compiler.source"
local stored = require "perfbpf.compiler.stored"
local strings = require "perfbpf.compiler.strings"
local types = require "perfbpf.types"
local values = require "perfbpf.compiler.values"
local views = require "perfbpf.compiler.views"

--- What the compiler needs of the script's table, whose metatable has it as `backing`.
---@class perfbpf.compiler.Backing
---@field shape? perfbpf.compiler.Shape fixed, once it has a map
---@field max_keys integer
---@field closed? boolean
---@field open fun(self, key_kind: string, shape: table, drafted_from: table?): table?, string?, integer?
---@field note_refusal fun(code: integer): string

--- A pb.table, in one attempt at compiling.
---@class perfbpf.compiler.SharedTable
---@field backing perfbpf.compiler.Backing
---@field draft? perfbpf.compiler.Shape
---@field type? perfbpf.compiler.ShapedType of its entries, if it has a draft
---@field maps table<string, perfbpf.compiler.Map> by the kind of key

local WORD = 8
local KEY_TYPES = { int = types.parse("s64", "key"), string = types.bytes(shapes.STRING_KEY:packsize()) }
local LONG_KEY = ("a pb.table's key has at most %d bytes"):format(shapes.STRING_SIZE - 1)
--- How many items a list that is only read may be taken to have.
local LONGEST_GUESSED_LIST = 8
local kind_of = values.kind

--- Tells of a use, and gives whether the draft suits it already.
---@param lowering perfbpf.compiler.Lowering
---@param shared perfbpf.compiler.SharedTable
---@param path (string|integer)[]
---@param shape table a shape, which gets the current line if it names none
---@return boolean
local function show(lowering, shared, path, shape)
  shape.where = shape.where or source.where(lowering.graph.site)
  local backing, shown = shared.backing, shapes.within(path, shape)
  lowering:add_use(function()
    local known = lowering.drafts.shapes[backing] or backing.shape
    local merged, problem = shapes.merge(known, shown)
    lowering.drafts.shapes[backing] = merged or lowering:refuse("%s", problem)
    return merged ~= known
  end)
  return shared.draft ~= nil and shapes.merge(shared.draft, shown) == shared.draft
end

--- The class of a value of which nothing is known but that it is true. Any other use is a guess at its type.
---@param shared perfbpf.compiler.SharedTable
---@param path (string|integer)[]
---@return perfbpf.compiler.Class
local function unknown_class(shared, path)
  local function guess(lowering, shape)
    shape.is_guess = true
    show(lowering, shared, path, shape)
  end
  local function guess_table(lowering)
    guess(lowering, { kind = "table", names = {}, fields = {} })
    return values.ABSENT
  end
  return {
    description = "a value of a type that no function has stored yet", lua_type = "number",
    index = guess_table, assign = guess_table, add = guess_table,
    integer = function(lowering)
      guess(lowering, { kind = "integer" })
      return lowering.graph:integer { op = "move", 0 }
    end,
    assume_equal = function(lowering, _, other)
      local is_text = kind_of(other) == "string"
      guess(lowering, is_text and { kind = "string", size = shapes.STRING_SIZE } or { kind = "integer" })
      return lowering.graph:assume(lowering.graph:integer { op = "move", 0 }, "==", 0)
    end,
  }
end

--- The Lua value of an entry, or of a field that is not nil.
---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View|table
---@return perfbpf.compiler.Value
local function load(lowering, view)
  local graph, described = lowering.graph, view.type --[[@as perfbpf.compiler.ShapedType]]
  local shape = described.shape
  if shape.kind == "table" then
    return view
  elseif shape.kind == "string" or shape.kind == "integer" then
    return views.index(lowering, view, shape.size and "text" or "word1")
  elseif shape.kind == "boxed" then
    local value = boxed.new(shape.class)
    for word = 1, shape.words do
      value[word] = views.index(lowering, view, "word" .. word)
    end
    return value
  end
  local tag = views.index(lowering, view, "tag")
  if shape.kind == "boolean" then
    return values.boolean(integers.alu(graph, "band", integers.alu(graph, "sub", tag, shapes.FALSE), 1))
  end
  described.unknown = described.unknown or boxed.new(unknown_class(described.owner, described.path))
  -- It may be false. That path waits until the uses have been seen, as most would be refused on it.
  if lowering.drafts.are_final then
    lowering:also(graph:assume(tag, "~=", shapes.FALSE), false)
  else
    lowering.is_provisional = true
  end
  return described.unknown
end

--- Whether the function can still reach a table in what it has just stored.
---@param lowering perfbpf.compiler.Lowering
---@param item perfbpf.compiler.Stored
---@return boolean
local function is_still_held(lowering, item)
  local step, is_held = lowering.step, {}
  if not item.fields or kind_of(item.value) ~= "table" then
    return false
  end
  local live = liveness.at(step.frame.prototype, step.frame.prototype.code[step.pc].next)
  for _, value in ipairs(paths.slots(step.path, live, step.frame.roots).values) do
    is_held[value] = true
  end
  local function holds(each)
    for _, field in pairs(each.fields or {}) do
      if holds(field) then
        return true
      end
    end
    return kind_of(each.value) == "table" and is_held[each.value] == true
  end
  return holds(item)
end

--- In Lua the stored table and the entry are one, so from here on the entry stands for it.
---@param lowering perfbpf.compiler.Lowering
---@param item perfbpf.compiler.Stored
---@param view perfbpf.compiler.View
local function move(lowering, item, view)
  paths.set_field(lowering.step.path, item.value, paths.MOVED_TO, view)
  for _, name in ipairs(item.shape.names) do
    if kind_of(item.fields[name].value) == "table" then
      move(lowering, item.fields[name], views.index(lowering, view, shapes.member(name)))
    end
  end
end

--- What Lua's operations do to an entry that is a table, or to a table in one.
local ENTRY = {}

---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View|table
---@param name perfbpf.compiler.Value
---@return (string|integer)[] path
local function path_to(lowering, view, name)
  if type(name) ~= "string" and type(name) ~= "number" then
    lowering:refuse("the fields of a pb.table's value go by constant names; put the variable in the key")
  end
  local path = (view.type --[[@as perfbpf.compiler.ShapedType]]).path
  return table.move(path, 1, #path, 1, { [#path + 1] = name })
end

function ENTRY.index(lowering, view, name)
  local shape, path = view.type.shape, path_to(lowering, view, name)
  if not shape.fields[name] then
    -- A list cannot grow later, so nothing lies past its end. Another function may add any name.
    if type(name) == "string" or shape.is_guess and name >= 1 and name <= LONGEST_GUESSED_LIST then
      show(lowering, view.type.owner, path, { kind = "unknown" })
    end
    return values.ABSENT
  end
  local field = views.index(lowering, view, shapes.member(name))
  lowering:also(lowering.graph:assume(views.index(lowering, field, "tag"), "~=", shapes.NIL), values.ABSENT)
  return load(lowering, field)
end

function ENTRY.assign(lowering, view, name, value)
  local item, member = stored.examine(lowering, value), shapes.member(name)
  local shape = item and item.shape or { kind = "unknown" }
  if show(lowering, view.type.owner, path_to(lowering, view, name), shape) then
    local described = views.locate(lowering, view, member).type
    views.assign(lowering, view, member, stored.pack(lowering, described, item))
    if item and is_still_held(lowering, item) then
      move(lowering, item, views.index(lowering, view, member))
    end
  end
end

--- Adds atomically to an entry or a field, of which nil counts as 0.
---@param lowering perfbpf.compiler.Lowering
---@param view perfbpf.compiler.View
---@param amount perfbpf.compiler.Operand
local function add_to(lowering, view, amount)
  maps.add_to_member(lowering, view, "word1", amount)
  views.assign(lowering, view, "tag", shapes.TRUE)
end

function ENTRY.add(lowering, view, name, amount)
  if show(lowering, view.type.owner, path_to(lowering, view, name), { kind = "integer" }) then
    add_to(lowering, views.index(lowering, view, shapes.member(name)), amount)
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param box perfbpf.compiler.Boxed|table
---@return perfbpf.compiler.SharedTable
local function shared_of(lowering, box)
  if not box.shared then
    local backing = debug.getmetatable(box.value).backing
    if backing.closed then
      lowering:refuse("the pb.table is closed; keep it open for as long as the program")
    end
    local draft = lowering.drafts.shapes[backing] or backing.shape
    box.shared = { backing = backing, draft = draft, maps = {} }
    if draft then
      local fixed = draft == backing.shape and draft or shapes.fixed(draft)
      box.shared.type = shapes.type_of(fixed, {}, { owner = box.shared, operations = ENTRY })
    end
  end
  return box.shared
end

--- The map for a key's kind, and the key as that takes it.
---@param lowering perfbpf.compiler.Lowering
---@param shared perfbpf.compiler.SharedTable|table
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Map
---@return perfbpf.compiler.Value key
local function locate(lowering, shared, key)
  local kind, backing = kind_of(key) == "string" and "string" or "int", shared.backing
  if not shared.maps[kind] then
    local drafted_from = backing.shape
    local map = {
      type = "hash", name = "pb_table", max_entries = backing.max_keys, key_type = KEY_TYPES[kind],
      value_type = shared.type, note_refusal = backing.note_refusal,
    }
    function map.open()
      local opened, message, code = backing:open(kind, shared.type.shape, drafted_from)
      map.origin = opened
      return opened, message, code
    end
    shared.maps[kind] = map
  end
  if kind == "int" then
    return shared.maps[kind], lowering:expect(key, "a pb.table's key", "int", "an integer or a string")
  end
  local place = lowering.graph:buffer(KEY_TYPES.string.size)
  local length, was_cut = strings.store_counted(lowering, place, shapes.STRING_SIZE, key)
  lowering:check(was_cut, "==", 0, LONG_KEY)
  memory.store(lowering.graph, memory.at(place, shapes.STRING_SIZE), WORD, length)
  return shared.maps[kind], Packing.view(place, KEY_TYPES.string)
end

---@type perfbpf.compiler.Class
local SHARED_TABLE = { description = "a pb.table", lua_type = "table" }

function SHARED_TABLE.index(lowering, box, key)
  local shared = shared_of(lowering, box)
  lowering.absence_hint = lowering.absence_hint or ", or from a pb.table that lacks that key or field"
  if not show(lowering, shared, {}, { kind = "unknown" }) then
    return values.ABSENT
  end
  lowering:also(boxed.assume_present(lowering.graph, key), values.ABSENT)
  local entry, missing = maps.find(lowering, locate(lowering, shared, key))
  lowering:also(missing, values.ABSENT)
  return load(lowering, entry)
end

function SHARED_TABLE.assign(lowering, box, key, value)
  local graph, shared, item = lowering.graph, shared_of(lowering, box), stored.examine(lowering, value)
  if not show(lowering, shared, {}, item and item.shape or { kind = "unknown" }) then
    return
  end
  local map, place = locate(lowering, shared, key)
  local deleting = graph.block
  if item then
    deleting = boxed.assume_present(graph, item.value)
    maps.hash.set(lowering, map, place, stored.pack(lowering, shared.type, item))
    if is_still_held(lowering, item) then
      local entry, missing = maps.find(lowering, map, place)
      lowering:also(missing)
      move(lowering, item, entry)
    end
    if deleting.dead then
      return
    end
    lowering:also(graph.block)
  end
  graph.block = deleting
  maps.hash.delete(lowering, map, place)
end

function SHARED_TABLE.add(lowering, box, key, amount)
  local shared = shared_of(lowering, box)
  if show(lowering, shared, {}, { kind = "integer" }) then
    add_to(lowering, maps.hash.ensure(lowering, locate(lowering, shared, key)), amount)
  end
end

return SHARED_TABLE
