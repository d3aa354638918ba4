-- pb.table: state that kernel functions and the script share, and use as a Lua table. Its maps, one for
-- integer keys and one for strings, are made when the first use has shown the type of its values.
local Map = require "perfbpf.bpf.map"
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local shapes = require "perfbpf.compiler.shapes"
local table_values = require "perfbpf.bpf.table_values"

local shared_table = {}

--- The options of `pb.table`.
---@class perfbpf.TableOptions
---@field max_keys? integer The most keys that the table can hold; 16,384 by default.

local DEFAULT_KEYS, MOST_KEYS = 16384, 1 << 24
local STRING_KEY = shapes.STRING_KEY
local KEY_TYPES = { int = "s64", string = ("byte[%d]"):format(STRING_KEY:packsize()) }
local FULL = "the pb.table made at %s is full, so assignments to further keys are lost; raise max_keys, "
  .. "which is %d, or assign nil to the keys that are done with"
local BUSY = "assignments to the pb.table made at %s were lost, as they interrupted another use of it"
local VALID_KEYS = ("an integer, or a string of up to %d bytes"):format(shapes.STRING_SIZE - 1)

---@class perfbpf.bpf.Backing: perfbpf.compiler.Backing
---@field maps table<string, perfbpf.Map> by the kind of key
---@field notes string[]
local Backing = {}
Backing.__index = Backing

--- Takes a shape for the values, and finds or makes the map for a kind of key.
---@param kind "int"|"string"
---@param shape perfbpf.compiler.Shape fixed
---@param drafted_from perfbpf.compiler.Shape? what the table had when that was drawn up
---@return perfbpf.Map?, string?, integer?
function Backing:open(kind, shape, drafted_from)
  if self.shape ~= drafted_from and self.shape ~= shape then
    return nil, "a pb.table's values changed their type during compilation; try again", errno.EAGAIN
  elseif not self.maps[kind] then
    local map, message, code = Map.open {
      type = "hash", name = "pb_table", key = KEY_TYPES[kind], max_entries = self.max_keys,
      value = ("byte[%d]"):format(shapes.size_of(shape)),
    }
    if not map then
      return nil, "cannot make the pb.table: " .. message, code
    end
    self.maps[kind] = map
  end
  self.shape = shape
  return self.maps[kind]
end

---@param self table a pb.table
---@return perfbpf.bpf.Backing
local function backing_of(self)
  local backing = debug.getmetatable(self).backing
  return not backing.closed and backing or check.raise("attempt to use a closed pb.table")
end

--- Which map has a key, and the key as that takes it; nothing for one that no map can have.
---@param key any
---@return "int"|"string"|nil kind
---@return any key
local function locate(key)
  if type(key) == "string" and #key < shapes.STRING_SIZE then
    return "string", STRING_KEY:pack(key, #key)
  elseif type(key) == "number" and math.tointeger(key) then
    return "int", math.tointeger(key)
  end
  return nil
end

--- An operator has no way to return a refusal.
---@param result any
---@param message string?
---@return any result
local function raise_if_refused(result, message)
  return message and check.raise("%s", message) or result
end

---@param self table
---@param key any
---@return any
local function index(self, key)
  local backing, kind, raw = backing_of(self), locate(key)
  local map = backing.maps[kind]
  local bytes = map and raise_if_refused(map:review_links():get(raw))
  if not bytes then
    return nil
  end
  return table_values.decode(backing.shape, bytes, backing.notes)
end

---@param self table
---@param key any
---@param value any
local function assign(self, key, value)
  local backing, kind, raw = backing_of(self), locate(key)
  if not kind then
    return check.wrong_type(key, "a pb.table's key", VALID_KEYS)
  elseif value == nil then
    raise_if_refused(backing.maps[kind] and backing.maps[kind]:delete(raw))
    return
  end
  local merged = raise_if_refused(shapes.merge(backing.shape, table_values.shape_of(value, check.where())))
  local shape = merged == backing.shape and merged or shapes.fixed(merged)
  local bytes = table_values.encode(shape, value)
  local map = raise_if_refused(backing:open(kind, shape, backing.shape))
  local _, message, code = map:set(raw, bytes)
  if code == errno.E2BIG then
    check.raise("the pb.table is full; raise max_keys, which is %d", backing.max_keys)
  end
  raise_if_refused(nil, message)
end

--- Walks a copy, so the loop may assign and delete as it likes.
---@param self table
---@return function, table
local function walk(self)
  local backing, copy = backing_of(self), {}
  for kind, map in pairs(backing.maps) do
    for key, bytes in pairs(map) do
      if kind == "string" then
        key = key:sub(1, select(2, STRING_KEY:unpack(key)) --[[@as integer]])
      end
      copy[key] = table_values.decode(backing.shape, bytes, backing.notes)
    end
  end
  return next, copy
end

---@param self table
---@return integer
local function length(self)
  return #select(2, walk(self))
end

---@param self table
---@return string
local function describe(self)
  if debug.getmetatable(self).backing.closed then
    return "pb.table (closed)"
  end
  local _, copy = walk(self)
  return ("pb.table %s%s"):format(pretty(copy), notes.render(backing_of(self).notes))
end

---@param self table
local function close(self)
  local backing = debug.getmetatable(self).backing
  backing.closed = true
  for _, map in pairs(backing.maps) do
    map:close()
  end
end

--- Makes a table that kernel-side functions and the script share. Kernel-side functions read and assign it,
--- as in `since[k.tid()] = k.time()`, and the script can also walk it with `pairs`. Keys are integers or
--- strings. All values have one type, which is inferred from how they are used. The table has no methods:
--- `<close>` or the garbage collector releases it.
---@param options? perfbpf.TableOptions
---@return table
function shared_table.new(options)
  local max_keys = check.options(options, "table", { max_keys = check.range(1, MOST_KEYS) }).max_keys
  local backing, where = { max_keys = max_keys or DEFAULT_KEYS, maps = {}, notes = {} }, check.where()
  function backing.note_refusal(code)
    local sentence = (code == errno.E2BIG and FULL or BUSY):format(where, backing.max_keys)
    notes.add(backing.notes, sentence)
    return sentence
  end
  return setmetatable({}, {
    __name = "perfbpf.table", __index = index, __newindex = assign, __pairs = walk, __len = length,
    __tostring = handle.enclose_function(describe), __close = close,
    __kernel = require "perfbpf.compiler.shared_tables", backing = setmetatable(backing, Backing),
  })
end

return shared_table
