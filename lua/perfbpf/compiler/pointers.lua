-- C's data in the kernel's or a program's memory, as Lua values. A pointer is a boxed address, and so is a
-- struct or an array that lies behind one. Nothing is read until an index reaches a scalar or a string.
local boxed = require "perfbpf.compiler.boxed"
local c = require "perfbpf.types.c"
local integers = require "perfbpf.compiler.integers"
local locations = require "perfbpf.compiler.locations"
local memory = require "perfbpf.compiler.memory"
local suggest = require "perfbpf.util.suggest"
local values = require "perfbpf.compiler.values"
local views = require "perfbpf.compiler.views"

local pointers = {}

---@class perfbpf.compiler.PointerClass: perfbpf.compiler.Class
---@field target perfbpf.Type what lies at the address
---@field spelling string of the target
---@field space perfbpf.compiler.Space|"percpu"

--- Loops, and joins with a pointer that lacks it, drop a flag. That can only end a run with a note.
---@class perfbpf.compiler.Pointer: perfbpf.compiler.Boxed
---@field class perfbpf.compiler.PointerClass
---@field may_be_user? boolean as in a location
---@field is_address? boolean it is the current task, or comes from a cast, and so is no `__percpu` offset

local alu = integers.alu
local BYTE = { kind = "int", size = 1, name = "u8" }
local WORD = 8
local MOST_LISTED_FIELDS = 6
local LIKE_PERCPU = "it indexed what looks like a __percpu pointer; add a CPU's offset first, or if it is "
  .. "none, index what k.cast gives for it"

--- Where a struct has a field of that name one level down, as `struct sock` has in `__sk_common`.
---@param described perfbpf.Type
---@param name string
---@return string? path
local function nested_path(described, name)
  for _, field in ipairs(c.members(described)) do
    if c.member(field.type, name) then
      return field.name .. "." .. name
    end
  end
  return nil
end

---@param described perfbpf.Type
---@return string[]
local function member_names(described)
  local names = {}
  for index, field in ipairs(c.members(described)) do
    names[index] = field.name
  end
  return names
end

--- A struct's member, or a refusal with the nearest names.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param spelling string
---@param name string
---@return perfbpf.Field
---@return integer offset
function pointers.member(lowering, described, spelling, name)
  local field, offset = c.member(described, name)
  if not field then
    local path = nested_path(described, name)
    local hint = path and "; " .. suggest.phrase { path } or suggest.hint(name, member_names(described))
    lowering:refuse("%s has no field '%s'%s", spelling, name, hint ~= "" and hint or "; pb.type shows them")
  end
  return field --[[@as perfbpf.Field]], offset
end

--- Most kernels' BTF lacks `__percpu`. Reading through such a pointer fails, except where its value happens
--- to be an address too.
---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
local function fail_if_percpu(lowering, pointer)
  local graph, services = lowering.graph, lowering.options.services
  local range = services and services.percpu_lookalikes()
  if range then
    local within = graph:assume(range.size, "ult", alu(graph, "sub", pointer[1], range.start))
    lowering:fail_at(within, LIKE_PERCPU)
  end
end

--- Where a pointer leads. The run ends if it is null.
---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@param offset perfbpf.compiler.Operand
---@return perfbpf.compiler.Location
local function follow(lowering, pointer, offset)
  local class, space = pointer.class, pointer.class.space
  if space == "percpu" then
    lowering:refuse("a __percpu pointer is no address until a CPU's entry in __per_cpu_offset is added; "
      .. "add that, and k.cast the sum")
  end
  ---@cast space perfbpf.compiler.Space
  local reason = ("it indexed nil, a null pointer to %s"):format(class.spelling)
  lowering:fail_at(boxed.assume_present(lowering.graph, pointer), reason)
  if space == "kernel" and class.zero_is_nil and not pointer.is_address then
    fail_if_percpu(lowering, pointer)
  end
  return {
    address = alu(lowering.graph, "add", pointer[1], offset), space = space,
    may_be_user = pointer.may_be_user, whole = class.spelling,
  }
end

local read

---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@param name string
---@return perfbpf.compiler.Value
local function index_field(lowering, pointer, name)
  local class = pointer.class
  local field, offset = pointers.member(lowering, class.target, class.spelling, name)
  return read(lowering, field.type, follow(lowering, pointer, offset), field)
end

---@param described perfbpf.Type
---@return boolean
local function is_array(described)
  return described.kind == "array" or described.kind == "bytes"
end

---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@param key perfbpf.compiler.Operand from 1
---@return perfbpf.compiler.Value
local function index_element(lowering, pointer, key)
  local graph, target = lowering.graph, pointer.class.target
  local element, count = target, nil
  if is_array(target) then
    element = target.element or BYTE
    count = not target.flexible and (target.count or target.size) or nil
  end
  local position = alu(graph, "add", key, -1)
  local place = follow(lowering, pointer, alu(graph, "mul", position, element.size))
  local outside = count and graph:assume(position, "ult", count) or graph:assume(0, "<=", position)
  lowering:also(outside, values.ABSENT)
  if key == 0 then
    lowering.absence_hint = "; arrays count from 1"
  end
  return read(lowering, element, place, nil, pointer.may_be_user)
end

local NO_CONTENTS = {
  void = "say what it points to, as in k.cast(\"struct sock\", p)",
  ["function"] = "k.name(\"symbol\", p) gives its name",
  opaque = "that type is declared, but its definition is nowhere to be found",
}

---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@param key perfbpf.compiler.Value
---@return perfbpf.compiler.Value
local function index(lowering, pointer, key)
  local class = pointer.class
  if NO_CONTENTS[class.target.kind] then
    lowering:refuse("%s cannot be indexed; %s", class.description, NO_CONTENTS[class.target.kind])
  elseif type(key) == "string" and class.target.fields then
    return index_field(lowering, pointer, key)
  elseif class.target.fields and (values.kind(key) == "string" or not class.zero_is_nil) then
    lowering:refuse("the fields of %s go by constant names", class.spelling)
  elseif values.kind(key) == "string" then
    lowering:refuse("%s has no fields; index it with an integer, from 1", class.description)
  end
  return index_element(lowering, pointer, lowering:integer(key, "an array's index"))
end

---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@return integer
local function length(lowering, pointer)
  local class, target = pointer.class, pointer.class.target
  if not is_array(target) or target.flexible then
    lowering:refuse("the length of %s is not known; take it from the field that holds it", class.description)
  end
  follow(lowering, pointer, 0)
  return target.count or target.size
end

---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
local function assign(lowering, pointer)
  lowering:refuse("%s can be read, but not changed; copy what you need into a local or a map",
    pointer.class.spelling)
end

--- A struct's address does not stand for it: `cred.uid == 0` would compile, and never be true.
---@param lowering perfbpf.compiler.Lowering
---@param class perfbpf.compiler.PointerClass
local function refuse_as_integer(lowering, class)
  local names, remedy = member_names(class.target), "index it, from 1"
  if #names > MOST_LISTED_FIELDS then
    remedy = "take one of its fields"
  elseif #names > 0 then
    remedy = "take ." .. table.concat(names, " or .")
  end
  lowering:refuse('%s is no integer; %s, or its address with k.cast("void", x)', class.description, remedy)
end

---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@return perfbpf.compiler.Operand
local function integer(lowering, pointer)
  local class = pointer.class
  if not class.zero_is_nil then
    refuse_as_integer(lowering, class)
  end
  lowering:fail_at(boxed.assume_present(lowering.graph, pointer),
    ("it used nil, a null pointer to %s, as an integer"):format(class.spelling))
  return pointer[1]
end

---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@param other perfbpf.compiler.Value
---@return perfbpf.compiler.Block otherwise
local function assume_equal(lowering, pointer, other)
  local graph, kind = lowering.graph, values.kind(other)
  if kind == "int" then
    return graph:assume(pointer.class.zero_is_nil and pointer[1] or integer(lowering, pointer), "==", other)
  elseif kind ~= "boxed" or not other.class.target then
    lowering:refuse("%s cannot be compared with %s", pointer.class.description, values.describe(other))
  elseif not pointer.class.zero_is_nil and not other.class.zero_is_nil then
    lowering:refuse("structs and arrays cannot be compared; compare their fields")
  end
  return graph:assume(pointer[1], "==", other[1])
end

--- The bytes of a struct or an array, for a map's key, value or record.
---@param lowering perfbpf.compiler.Lowering
---@param pointer perfbpf.compiler.Pointer
---@param described perfbpf.Type what they are to be stored as
---@return perfbpf.compiler.Value
local function copy(lowering, pointer, described)
  local class, element = pointer.class, described.element
  local own = class.target.element
  local is_alike = described.kind == "bytes" or element and element.kind == "int"
    and (not own or own.kind == "int" and own.size == element.size)
  if not is_alike or class.target.size ~= described.size then
    lowering:refuse("%s is stored only as its bytes, as in byte[%d]; or else store its %s one by one",
      class.description, class.target.size, class.target.fields and "fields" or "items")
  end
  local buffer = locations.fetch(lowering, follow(lowering, pointer, 0), described.size)
  return views.read_buffer(lowering, described, buffer.base)
end

--- One class for each target, space and form. A struct that is only declared shares its definition's.
---@param lowering perfbpf.compiler.Lowering
---@param declared perfbpf.Type the target, with its typedefs
---@param space perfbpf.compiler.Space|"percpu"
---@param is_pointer boolean or else it is the struct or the array itself
---@return perfbpf.compiler.PointerClass
local function class_of(lowering, declared, space, is_pointer)
  local known, plain = lowering:cache(class_of), c.plain(declared)
  if not known[plain] then
    local target = c.defined(plain)
    known[target] = known[target] or { target = target, forms = {} }
    known[plain] = known[target]
  end
  local forms, form = known[plain].forms, is_pointer and space .. " pointer" or space
  if not forms[form] then
    local spelling = c.spell(c.unqualified(declared))
    forms[form] = {
      target = known[plain].target, spelling = spelling, space = space, zero_is_nil = is_pointer,
      description = is_pointer and "a pointer to " .. spelling or ("this %s"):format(spelling),
      index = index, assign = assign, length = length, integer = integer, assume_equal = assume_equal,
      copy = copy, lua_type = "table",
    }
  end
  return forms[form]
end

---@param lowering perfbpf.compiler.Lowering
---@param target perfbpf.Type
---@param address perfbpf.compiler.Operand
---@param space perfbpf.compiler.Space where the pointer itself is
---@param may_be_user? boolean
---@return perfbpf.compiler.Value
local function point(lowering, target, address, space, may_be_user)
  space = c.has_qualifier(target, "__user") and "user" or space
  may_be_user = may_be_user and space == "kernel" or nil
  if c.is_character(target) or target.kind == "string" then
    lowering:also(lowering.graph:assume(address, "~=", 0), values.ABSENT)
    lowering.absence_hint = lowering.absence_hint or ", or from a null pointer"
    local place = { address = address, space = space, may_be_user = may_be_user, whole = "a string" }
    return locations.read_string(lowering, place, target)
  end
  local class = class_of(lowering, target, c.has_qualifier(target, "__percpu") and "percpu" or space, true)
  local pointer = boxed.new(class, address) --[[@as perfbpf.compiler.Pointer]]
  pointer.may_be_user = may_be_user
  return pointer
end

---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
local function refuse_float(lowering, described)
  if described.kind == "float" then
    lowering:refuse("the kernel has no floats, and this is a %s", c.spell(described))
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param place perfbpf.compiler.Location
---@param field? perfbpf.Field which may be a bit field
---@param leads_to_user? boolean a pointer there may be a `__user` one, as in `argv`
---@return perfbpf.compiler.Value
function read(lowering, described, place, field, leads_to_user)
  refuse_float(lowering, described)
  if described.kind == "string" then
    return locations.read_string(lowering, place, described)
  elseif described.kind ~= "int" and described.kind ~= "bool" then
    local class = class_of(lowering, described, place.space, false)
    local whole = boxed.new(class, place.address) --[[@as perfbpf.compiler.Pointer]]
    whole.may_be_user = place.may_be_user
    return whole
  end
  local view = { kind = "memory", type = described, offset = 0 }
  local size = described.size
  if field and field.bit_size then
    view.bit_offset, view.bit_size = field.bit_offset, field.bit_size
    size = (field.bit_offset + field.bit_size + 7) // 8
  end
  view.base = locations.fetch(lowering, place, size).base
  local value = views.read(lowering, view)
  return described.target and point(lowering, described.target(), value, place.space, leads_to_user) or value
end

--- The Lua value of a C scalar in a register. A pointer that the kernel holds is tried in kernel memory,
--- and then in the current process's: where else would an argument point? That does not hold for the pointers
--- in a struct, which may be another process's.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param operand perfbpf.compiler.Operand
---@param space perfbpf.compiler.Space
---@return perfbpf.compiler.Value
function pointers.value(lowering, described, operand, space)
  local graph = lowering.graph
  refuse_float(lowering, described)
  if described.kind ~= "int" and described.kind ~= "bool" then
    lowering:refuse("a %s that is passed by value cannot be read; k.arg(n) gives the registers that hold it",
      c.spell(described))
  elseif described.size < WORD then
    operand = integers.extend(graph, operand, described.size * 8, described.signed)
  end
  if described.kind == "bool" then
    return values.boolean(alu(graph, "shr", alu(graph, "sub", 0, operand), 63))
  end
  return described.target and point(lowering, described.target(), operand, space, true) or operand
end

--- The Lua value of what lies at an address.
---@param lowering perfbpf.compiler.Lowering
---@param described perfbpf.Type
---@param address perfbpf.compiler.Operand
---@param space perfbpf.compiler.Space
---@return perfbpf.compiler.Value
function pointers.at(lowering, described, address, space)
  local place = { address = address, space = space, whole = c.spell(described) }
  return read(lowering, described, place, nil, true)
end

--- A pointer that is certainly not null, into kernel memory.
---@param lowering perfbpf.compiler.Lowering
---@param target perfbpf.Type
---@param address perfbpf.compiler.Operand
---@return perfbpf.compiler.Pointer
function pointers.present(lowering, target, address)
  local pointer = point(lowering, target, address, "kernel")
  pointer.is_present, pointer.is_address = true, true
  return pointer
end

--- What a pointer leads to, or where a struct or an array is; nil for any other value.
---@param value perfbpf.compiler.Value
---@return { address: perfbpf.compiler.Operand, size: integer, space: string, type: perfbpf.Type }?
function pointers.extent(value)
  local class = values.kind(value) == "boxed" and value.class
  if not class or not class.target then
    return nil
  end
  return { address = value[1], size = class.target.size, space = class.space, type = class.target }
end

--- Up to 8 bytes of that, as a little-endian integer. The run ends if they cannot be read.
---@param lowering perfbpf.compiler.Lowering
---@param value perfbpf.compiler.Pointer
---@param offset integer
---@param size integer
---@return perfbpf.compiler.Operand
function pointers.load(lowering, value, offset, size)
  local buffer = locations.fetch(lowering, follow(lowering, value, offset), size)
  return memory.load(lowering.graph, buffer, size)
end

return pointers
