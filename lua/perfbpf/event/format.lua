-- A tracepoint's format file, as a perfbpf.Type. Offsets are the kernel's own; the C declaration
-- says how to read the bytes.
local check = require "perfbpf.util.check"
local types = require "perfbpf.types"

local format = {}

local LARGEST_RECORD = 1 << 16
local LONGEST_LINE, MOST_FIELDS = 1024, 256
local IS_INTEGER_SIZE = { [1] = true, [2] = true, [4] = true, [8] = true }

-- A dynamic array's line gives the size of its locator, so the element's must come from its name.
local ELEMENT_SIZES = {
  char = 1, bool = 1, short = 2, int = 4, unsigned = 4, ["long long"] = 8, pid_t = 4, dev_t = 4,
}
local LONGS = { long = true, ["long int"] = true, size_t = true, cpumask_t = true, dma_addr_t = true }

-- A system call's tracepoint keeps each argument as its whole register, and calls that unsigned.
-- The call itself sees only the low half of these types; the value says whether that is signed.
local HALF_REGISTERS = {
  int = true, pid_t = true, clockid_t = true, timer_t = true, mqd_t = true, key_t = true,
  key_serial_t = true, rwf_t = true, __s32 = true, ["unsigned int"] = false, unsigned = false,
  u32 = false, __u32 = false, uid_t = false, gid_t = false, qid_t = false, umode_t = false,
}

---@class perfbpf.event.Declaration
---@field name string
---@field base string the type, without qualifiers, brackets or __data_loc
---@field is_array boolean
---@field count integer 0 if the brackets are empty or hold an expression
---@field locator? "data"|"rel"
---@field base_size? integer nil for a struct, or a typedef that is not known here

---@param size integer
---@param signed boolean
---@return perfbpf.Type
local function integer(size, signed)
  local name = (signed and "s" or "u") .. size * 8
  return { kind = "int", size = size, align = size, signed = signed, name = name }
end

---@param text string such as "__data_loc char[] name" or "unsigned long args[6]"
---@return perfbpf.event.Declaration?
local function read_declaration(text)
  local count, is_array = 1, false
  local bare = text:gsub("%b[]", function(brackets)
    local length = brackets:match("^%[(%d%d?%d?%d?%d?)%]$")
    count = math.min(count * tonumber(length or "0", 10), LARGEST_RECORD + 1)
    is_array = true
    return " "
  end)
  local words, locator = {}, nil
  for word in bare:gsub("%*", " * "):gmatch("%S+") do
    locator = word:match("^__(%a+)_loc$") or locator
    local is_qualifier = word == "const" or word == "volatile" or word:find("^__%a+_loc$")
    if not is_qualifier then
      words[#words + 1] = word
    end
  end
  local name = table.remove(words)
  if not name or not name:find("^[%a_][%w_]*$") then
    return nil
  end
  local base = table.concat(words, " ")
  return { name = name, base = base, is_array = is_array, count = count, locator = locator }
end

---@param base string
---@param long_size integer
---@return integer? size
local function size_by_name(base, long_size)
  local bits = base:match("^_*[us](%d+)$") or base:match("^u?int(%d+)_t$")
    or base:match("^__[bl]e(%d+)$")
  local plain = base:gsub("^unsigned ", ""):gsub("^signed ", "")
  if LONGS[plain] or base:find("%*$") then
    return long_size
  end
  local size = bits and tonumber(bits) // 8 or ELEMENT_SIZES[plain]
  return IS_INTEGER_SIZE[size] and math.tointeger(size) or nil
end

--- The element of an array whose length varies; bytes when its size is unknown.
---@param declared perfbpf.event.Declaration
---@param signed boolean
---@return perfbpf.Type
local function open_element(declared, signed)
  local size = declared.base_size
  return integer(size or 1, size ~= nil and signed)
end

---@param element perfbpf.Type
---@param size integer 0 if it runs to the record's end
---@return perfbpf.Type
local function array_of(element, size)
  return {
    kind = "array", element = element, count = size // element.size, size = size,
    align = element.size, flexible = size == 0 or nil,
  }
end

---@param declared perfbpf.event.Declaration
---@param size integer
---@param signed boolean
---@return perfbpf.Type
local function fixed_array(declared, size, signed)
  local is_struct = declared.base:find("^struct [^*]*$")
  local element_size = declared.base_size or 0
  if element_size == 0 and declared.count > 0 then
    element_size = size // declared.count
  end
  if IS_INTEGER_SIZE[element_size] and size % element_size == 0 and not is_struct then
    return array_of(integer(element_size, signed), size)
  end
  return types.bytes(size)
end

---@param declared perfbpf.event.Declaration
---@param signed boolean
---@return perfbpf.Type
local function dynamic(declared, signed)
  local text = { kind = "string", size = 1, align = 1 }
  return {
    kind = "dynamic", size = 4, align = 4, relative = declared.locator == "rel" or nil,
    element = declared.base == "char" and text or open_element(declared, signed),
  }
end

---@param declared perfbpf.event.Declaration
---@param size integer
---@param signed boolean
---@return perfbpf.Type
local function type_of(declared, size, signed)
  local base = declared.base
  if declared.locator and size == 4 then
    return dynamic(declared, signed)
  elseif base == "char" and (declared.is_array or size == 0) then
    return { kind = "string", size = size, align = 1, flexible = size == 0 or nil }
  elseif size == 0 then
    return array_of(open_element(declared, signed), 0)
  elseif declared.is_array then
    return fixed_array(declared, size, signed)
  elseif base == "bool" and size == 1 then
    return { kind = "bool", size = 1, align = 1, name = "bool" }
  elseif size == 8 and HALF_REGISTERS[base] ~= nil then
    return integer(4, HALF_REGISTERS[base])
  end
  return IS_INTEGER_SIZE[size] and integer(size, signed) or types.bytes(size)
end

---@param line string
---@param long_size integer
---@return perfbpf.Field?
local function read_field(line, long_size)
  local text, offset, size = line:match("^%s*field:([^;]*);%s*offset:(%d+);%s*size:(%d+);")
  local declared = text and #line <= LONGEST_LINE and read_declaration(text)
  if not declared or tonumber(offset) + 0.0 + tonumber(size) > LARGEST_RECORD then
    return nil
  end
  declared.base_size = size_by_name(declared.base, long_size)
  local described = type_of(declared, tonumber(size, 10), line:find(";%s*signed:1;") ~= nil)
  return { name = declared.name, offset = tonumber(offset, 10), type = described }
end

--- Links each of a system call's fields such as `__filename_val` to the argument that it is a copy of.
---@param fields perfbpf.Field[]
---@param text string the format file
local function mark_copies(fields, text)
  for _, field in ipairs(fields) do
    for index, argument in ipairs(field.type.kind == "dynamic" and fields or {}) do
      if field.name == "__" .. argument.name .. "_val" and argument.type.size == 8 then
        -- sethostname's name is printed as a string, but ends where `len` says.
        local is_sized = not text:find("__get_str(" .. field.name .. ")", 1, true)
          or fields[index + 1] ~= nil and fields[index + 1].name == "len"
        field.type.copy = { argument = argument, is_sized = is_sized }
      end
    end
  end
end

---@param text string
---@param name string the tracepoint's
---@param long_size integer? on the machine that it comes from; 8 unless given
---@return perfbpf.Type? payload
---@return string? problem
function format.parse(text, name, long_size)
  local fields, taken, size = {}, {}, 0
  for line in text:gmatch("[^\n]+") do
    if line:find("^print fmt:") then
      break
    elseif line:find("^%s*field:") then
      local field = read_field(line, long_size or 8)
      if not field then
        return nil, "unexpected line " .. check.describe(line)
      elseif #fields == MOST_FIELDS then
        return nil, ("it lists more than %d fields"):format(MOST_FIELDS)
      end
      -- A few tracepoints use one name twice.
      local written = field.name --[[@as string]]
      while taken[field.name] do
        taken[written] = taken[written] + 1
        field.name = written .. "_" .. taken[written]
      end
      fields[#fields + 1] = field
      taken[field.name] = 1
      size = math.max(size, field.offset + field.type.size)
    end
  end
  if size == 0 then
    return nil, "it lists no fields"
  elseif taken.__syscall_nr then
    mark_copies(fields, text)
  end
  return { kind = "struct", name = name, fields = fields, size = size, align = 1 }
end

--- What is wrong with a format that has been parsed, and that may not be as the kernel wrote it.
---@param text string
---@param payload perfbpf.Type
---@return string?
function format.damage_in(text, payload)
  for line in text:gsub("\nprint fmt:.*", ""):gsub("^.-\nformat:\n", ""):gmatch("[^\n]+") do
    if not line:find("^%s*field:") then
      return "unexpected line " .. check.describe(line)
    end
  end
  local used = 0
  for _, field in ipairs(payload.fields) do
    if field.offset < used then
      return ("its field %s overlaps an earlier one"):format(field.name)
    end
    used = field.offset + field.type.size
  end
  return nil
end

--- How a format declares each of its fields, in the order of `parse`'s, as C would have it.
---@param text string
---@return string[]
function format.declarations(text)
  local list = {}
  for declared in text:gsub("\nprint fmt:.*", ""):gmatch("\n%s*field:([^;\n]*)") do
    local plain = declared:gsub("^__%a+_loc ([^[]*)%[%] ([%w_]+)$", "%1 %2[]"):gsub("^__%a+_loc ", "")
    list[#list + 1] = plain:gsub("%* ([%w_]+)$", "*%1")
  end
  return list
end

return format
