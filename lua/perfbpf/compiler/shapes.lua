-- The types of a pb.table's values, as its uses show them. A shape never changes: a use that tells more
-- gives a new one. Every value starts with a tag, so a field can be nil, and an entry of unknown type can be
-- tested.
local types = require "perfbpf.types"

local shapes = {}

---@class perfbpf.compiler.Shape
---@field kind "unknown"|"integer"|"boolean"|"string"|"boxed"|"table"
---@field where string the line that showed its kind
---@field is_guess? boolean it was only read, as that kind
---@field size? integer of a string, with its NUL
---@field class? perfbpf.compiler.Class of a boxed value
---@field words? integer of that
---@field names? (string|integer)[] of a table's fields, in order
---@field fields? table<string|integer, perfbpf.compiler.Shape>
---@field room? integer the bytes after its tag, once a map has it

--- The struct that holds a value in a map.
---@class perfbpf.compiler.ShapedType: perfbpf.Type
---@field shape perfbpf.compiler.Shape
---@field path (string|integer)[] the fields that lead to it
---@field owner perfbpf.compiler.SharedTable
---@field operations table as a boxed value's class has them
---@field unknown? perfbpf.compiler.Boxed stands for its value while its kind is unknown

shapes.NIL, shapes.FALSE, shapes.TRUE = 0, 1, 2
--- The size of a key that is a string, of a value that is one, and of a field whose length has no limit.
shapes.STRING_SIZE = 256
--- Such a key, for `string.pack`: its text, and its length.
shapes.STRING_KEY = ("c%dj"):format(shapes.STRING_SIZE)
shapes.DEEPEST = 8
shapes.TOO_DEEP =
  ("a pb.table's value nests at most %d deep, and cannot contain itself"):format(shapes.DEEPEST)

local WORD = 8
local U64 = types.parse("u64", "tag")
--- What later functions may add once the map has been made.
local SPARE_FOR_FIELDS, ROOM_FOR_UNKNOWN, ROOM_FOR_UNKNOWN_FIELD = 96, 384, 24
local DESCRIPTIONS = { integer = "an integer", boolean = "a boolean", string = "a string", table = "a table" }
local STORE_FIRST = "attach the function that stores the whole value first"

--- A copy with some changes.
---@param original table
---@param changes table which becomes the copy
---@return any
local function changed(original, changes)
  for name, value in pairs(original) do
    if changes[name] == nil then
      changes[name] = value
    end
  end
  return changes
end

--- The bytes that follow its tag.
---@param shape perfbpf.compiler.Shape
---@return integer
local function need_of(shape)
  local need = (shape.words or shape.kind == "integer" and 1 or 0) * WORD
    + ((shape.size or 0) + WORD - 1) // WORD * WORD
  for _, field in pairs(shape.fields or {}) do
    need = need + WORD + (field.room or need_of(field))
  end
  return need
end

--- Whether all that is known of a value comes from reading it.
---@param shape perfbpf.compiler.Shape
---@return boolean
local function is_vague(shape)
  return shape.kind == "unknown" or shape.is_guess == true
end

--- The shape as a map has it: nothing in it can move any more.
---@param shape perfbpf.compiler.Shape
---@param is_field? boolean
---@return perfbpf.compiler.Shape
function shapes.fixed(shape, is_field)
  local fixed = changed(shape, { fields = shape.fields and {} })
  for name, field in pairs(shape.fields or {}) do
    fixed.fields[name] = shapes.fixed(field, true)
  end
  if shape.room then
    return fixed
  elseif is_field then
    fixed.room = shape.kind == "unknown" and ROOM_FOR_UNKNOWN_FIELD or need_of(fixed)
  elseif shape.kind == "unknown" or shape.kind == "table" then
    fixed.room = need_of(fixed) + (is_vague(shape) and ROOM_FOR_UNKNOWN or SPARE_FOR_FIELDS)
  else
    fixed.size = shape.size and math.max(shape.size, shapes.STRING_SIZE)
    fixed.room = need_of(fixed)
  end
  return fixed
end

---@param shape perfbpf.compiler.Shape
---@return string
local function describe(shape)
  return shape.class and shape.class.description or DESCRIPTIONS[shape.kind]
end

--- Each compilation has its own classes of pointers.
---@param class table?
---@return any
local function identity_of(class)
  return class and (class.code or class.space .. class.description)
end

---@param known perfbpf.compiler.Shape with which a use disagrees
---@return string
local function remedy_for(known)
  if known.is_guess then
    return STORE_FIRST
  elseif known.class then
    return "only a kernel function can store that, and nothing else can take its place"
  end
  return "give it one type, or make two tables"
end

local merge

---@param known perfbpf.compiler.Shape
---@param shown perfbpf.compiler.Shape
---@param what string
---@return perfbpf.compiler.Shape?, string?
local function merge_fields(known, shown, what)
  local merged = changed(known, { names = { table.unpack(known.names) }, fields = changed(known.fields, {}) })
  local is_same = true
  for _, name in ipairs(shown.names) do
    local label = ("the field '%s' of %s"):format(name, what)
    local field, problem = merge(known.fields[name], shown.fields[name], label)
    if not field then
      return nil, problem
    elseif not known.fields[name] and known.room and math.type(name) then
      return nil, ("%s is a shorter list at %s; give it all its items there"):format(what, known.where)
    elseif not known.fields[name] then
      table.insert(merged.names, name)
    end
    merged.fields[name], is_same = field, is_same and field == known.fields[name]
  end
  return is_same and known or merged
end

--- One shape that suits two uses; `known` itself if that does.
---@param known perfbpf.compiler.Shape?
---@param shown perfbpf.compiler.Shape
---@param what string
---@return perfbpf.compiler.Shape? merged
---@return string? problem
function merge(known, shown, what)
  if not known or shown.kind == "unknown" then
    return known or shown
  end
  local merged, problem = known, nil ---@type perfbpf.compiler.Shape?, string?
  local is_alike = known.kind == shown.kind and identity_of(known.class) == identity_of(shown.class)
  if known.kind == "unknown" or not is_alike and known.is_guess and not (known.room or shown.is_guess) then
    merged = changed(shown, { room = known.room, size = shown.size and known.room })
  elseif not is_alike and shown.is_guess and not known.is_guess then
    return known -- the next attempt, which knows better, refuses that use in its own words
  elseif not is_alike then
    return nil, ("%s is %s here, but %s%s at %s; %s"):format(what, describe(shown),
      known.is_guess and "was taken for " or "", describe(known), known.where, remedy_for(known))
  elseif known.kind == "table" then
    merged, problem = merge_fields(known, shown, what)
  elseif known.kind == "string" and not known.room and shown.size > known.size then
    merged = changed(known, { size = shown.size })
  end
  if merged and merged.is_guess and not (shown.is_guess or merged.room) then
    merged = changed(merged, { is_guess = false })
  end
  if merged and merged.room and need_of(merged) > merged.room then
    return nil, ("there is no room for more in %s, which was laid out for its use at %s; %s")
      :format(what, known.where, STORE_FIRST)
  end
  return merged, problem
end

---@param known perfbpf.compiler.Shape?
---@param shown perfbpf.compiler.Shape
---@return perfbpf.compiler.Shape? merged
---@return string? problem
function shapes.merge(known, shown)
  return merge(known, shown, "the table's value")
end

--- The shape of a whole value, of which only a nested field is shown.
---@param path (string|integer)[]
---@param shape perfbpf.compiler.Shape
---@return perfbpf.compiler.Shape
function shapes.within(path, shape)
  for depth = #path, 1, -1 do
    local name = path[depth]
    shape = {
      kind = "table", where = shape.where, is_guess = true, names = { name }, fields = { [name] = shape },
    }
  end
  return shape
end

--- The bytes that a value takes, with its tag.
---@param shape perfbpf.compiler.Shape fixed
---@return integer
function shapes.size_of(shape)
  return WORD + shape.room
end

--- Where each field of a table is, from the table's tag.
---@param shape perfbpf.compiler.Shape fixed
---@return table<string|integer, integer>
function shapes.offsets(shape)
  local offsets, offset = {}, WORD
  for _, name in ipairs(shape.names) do
    offsets[name], offset = offset, offset + shapes.size_of(shape.fields[name])
  end
  return offsets
end

--- The member of its struct that holds a table's field. No field can be taken for the tag.
---@param name string|integer
---@return string
function shapes.member(name)
  return ("[%q]"):format(name)
end

--- A struct of `tag`, and then `text`, `word1` and so on, or the fields.
---@param shape perfbpf.compiler.Shape fixed
---@param path (string|integer)[] the fields that lead to it
---@param extras table fields for it and the types in it, besides their `shape` and `path`
---@return perfbpf.compiler.ShapedType
function shapes.type_of(shape, path, extras)
  local members = { { name = "tag", offset = 0, type = U64 } }
  for word = 1, shape.words or shape.kind == "integer" and 1 or 0 do
    members[word + 1] = { name = "word" .. word, offset = word * WORD, type = U64 }
  end
  if shape.size then
    members[2] = { name = "text", offset = WORD, type = { kind = "string", size = shape.size - 1 } }
  end
  local offsets = shape.names and shapes.offsets(shape) or {}
  for index, name in ipairs(shape.names or {}) do
    local inner = table.move(path, 1, #path, 1, { [#path + 1] = name })
    local described = shapes.type_of(shape.fields[name], inner, extras)
    members[index + 1] = { name = shapes.member(name), offset = offsets[name], type = described }
  end
  return changed(extras, {
    kind = "struct", size = shapes.size_of(shape), fields = members, shape = shape, path = path,
  })
end

return shapes
