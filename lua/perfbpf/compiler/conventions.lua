-- Where C's calling conventions put arguments and results: System V on x86-64, and AAPCS64 on arm64.
local ARCHITECTURES = require "perfbpf.compiler.registers"

local conventions = {}

--- Some bytes of a value: in memory at `register` + `addend` if `in_memory`, and otherwise the low bytes
--- of that sum. With no register it is a constant.
---@class perfbpf.compiler.Part
---@field offset integer in the value
---@field size integer
---@field register? string
---@field addend integer
---@field in_memory? boolean
---@field word? integer in place of all that: its number, where ctx is a list of words

--- Where a value is. Bytes that no part covers are out of a probe's reach.
---@class perfbpf.compiler.Whereabouts
---@field [integer] perfbpf.compiler.Part
---@field is_indirect? boolean the parts hold its address
---@field problem? string why it cannot be read, as a clause
---@field remedy? string for that, likewise
---@field is_doubtful? boolean it lies inside optimised code, where nothing confirms what DWARF says

local WORD, VECTOR = 8, 16
local FLOAT_REGISTERS = 8
local LARGEST_IN_REGISTERS = 64 -- four vectors on arm64
local DEEPEST, MOST_STEPS = 32, 4096

---@class perfbpf.compiler.Scalar
---@field kind "integer"|"float"|"vector"|"unknown"
---@field offset integer
---@field size integer
---@field name? string

--- A type taken apart. Of a long array it has only the first elements.
---@class perfbpf.compiler.Anatomy
---@field [integer] perfbpf.compiler.Scalar
---@field align integer that its members need
---@field is_unaligned? boolean a scalar in it is
---@field is_unknown? boolean
---@field steps integer

---@param described perfbpf.Type
---@return string
local function scalar_kind(described)
  if described.kind == "int" or described.kind == "bool" then
    return "integer"
  elseif described.kind == "bytes" then
    return described.machine_kind or "integer" -- BTF's __int128
  end
  return described.kind == "float" and "float" or "unknown"
end

---@param anatomy perfbpf.compiler.Anatomy
---@param scalar perfbpf.compiler.Scalar
---@return integer align
local function add_scalar(anatomy, scalar)
  anatomy[#anatomy + 1] = scalar
  if scalar.kind == "unknown" or scalar.size == 0 then
    anatomy.is_unknown = true
    return 1
  end
  anatomy.is_unaligned = anatomy.is_unaligned or scalar.offset % scalar.size ~= 0
  return scalar.size
end

local dissect

--- Debug information does not say that a struct is packed, but its layout may.
---@param anatomy perfbpf.compiler.Anatomy
---@param described perfbpf.Type
---@param offset integer
---@param depth integer
---@return integer align that its members need
local function dissect_fields(anatomy, described, offset, depth)
  local align, is_packed = 1, false
  for _, field in ipairs(described.fields) do
    if field.bit_size then
      local size = (field.bit_offset + field.bit_size + 7) // 8
      anatomy[#anatomy + 1] = { kind = "integer", offset = offset + field.offset, size = size }
      align = math.max(align, field.type.size)
    else
      local own = dissect(anatomy, field.type, offset + field.offset, depth + 1)
      own = math.max(own, field.type.stated_align or 1)
      align, is_packed = math.max(align, own), is_packed or field.offset % own ~= 0
    end
  end
  if not described.fields[1] and described.size > 1 then
    anatomy.is_unknown = true -- its members are not described
  end
  is_packed = is_packed or described.size % align ~= 0
  return math.max(is_packed and 1 or align, described.members_align or 1)
end

---@param anatomy perfbpf.compiler.Anatomy
---@param described perfbpf.Type
---@param offset integer
---@param depth integer
---@return integer align
function dissect(anatomy, described, offset, depth)
  anatomy.steps = anatomy.steps + 1
  if depth > DEEPEST or anatomy.steps > MOST_STEPS then
    anatomy.is_unknown = true
    return 1
  elseif described.fields then
    return dissect_fields(anatomy, described, offset, depth)
  elseif described.flexible then
    return 1
  elseif described.kind == "string" then
    anatomy[#anatomy + 1] = { kind = "integer", offset = offset, size = described.size }
    return 1
  elseif described.kind == "array" then
    local element, align = assert(described.element), 1
    local count = offset + described.size <= LARGEST_IN_REGISTERS and described.count or 1
    for index = 0, math.min(count, LARGEST_IN_REGISTERS) - 1 do
      align = dissect(anatomy, element, offset + index * element.size, depth + 1)
    end
    return math.max(align, element.stated_align or 1)
  elseif described.machine_kind == "complex" then
    local half = described.size // 2
    add_scalar(anatomy, { kind = "float", offset = offset, size = half, name = described.name })
    return add_scalar(anatomy, { kind = "float", offset = offset + half, size = half, name = described.name })
  end
  return add_scalar(anatomy, {
    kind = scalar_kind(described), offset = offset, size = described.size, name = described.name,
  })
end

--- How one value travels.
---@class perfbpf.compiler.Passage
---@field words? ("integer"|"float"|"padding")[] what takes each 8 bytes; nil if it goes in memory
---@field floats? integer how many floating-point registers it needs
---@field align integer
---@field is_indirect? boolean
---@field returns_in_x87? boolean

---@type perfbpf.compiler.Passage
local BY_ADDRESS = { words = { "integer" }, floats = 0, align = WORD, is_indirect = true }

--- Each gives nil where it is not certain.
---@type table<string, fun(described: perfbpf.Type, anatomy: table): perfbpf.compiler.Passage?>
local CLASSIFY = {}

---@param scalar perfbpf.compiler.Scalar
---@return boolean
local function is_x87(scalar)
  return scalar.kind == "float" and scalar.size == VECTOR and not (scalar.name or ""):find("128")
end

function CLASSIFY.x86_64(described, anatomy)
  local passage = { align = math.max(anatomy.align, described.stated_align or 1), floats = 0 }
  local words, x87_count, upper_is_vector = {}, 0, false
  for _, scalar in ipairs(anatomy) do
    if scalar.kind == "vector" and (scalar.size > VECTOR or scalar.size < WORD) then
      return nil -- it depends on the compiler's flags
    elseif is_x87(scalar) then
      x87_count = x87_count + 1
    end
  end
  if x87_count > 0 then
    if x87_count < #anatomy and described.size == VECTOR then
      return nil -- compilers differ on such unions
    end
    passage.returns_in_x87 = described.size == VECTOR or described.machine_kind == "complex"
    return passage
  elseif described.size > 2 * WORD or anatomy.is_unaligned then
    return passage
  end
  for index = 1, (described.size + WORD - 1) // WORD do
    words[index] = "padding"
    for _, scalar in ipairs(anatomy) do
      local overlaps = scalar.offset < index * WORD and scalar.offset + scalar.size > (index - 1) * WORD
      if overlaps and words[index] ~= "integer" then
        words[index] = scalar.kind == "integer" and "integer" or "float"
        upper_is_vector = scalar.size == VECTOR and index == 2 and words[1] == "float"
      end
    end
    if words[index] == "float" and not upper_is_vector then
      passage.floats = passage.floats + 1
    end
  end
  passage.words = words
  return passage
end

--- How many registers a float takes, or a "homogeneous aggregate" of up to four.
---@param described perfbpf.Type
---@param anatomy perfbpf.compiler.Anatomy
---@return integer?
local function homogeneous_count(described, anatomy)
  local first, offsets, count = anatomy[1], {}, 0
  if not first or first.kind == "integer" then
    return nil
  elseif first.kind == "vector" and first.size ~= WORD and first.size ~= VECTOR then
    return nil
  end
  for _, scalar in ipairs(anatomy) do
    if scalar.kind ~= first.kind or scalar.size ~= first.size then
      return nil
    end
    count, offsets[scalar.offset] = count + (offsets[scalar.offset] and 0 or 1), true
  end
  return count <= 4 and count * first.size == described.size and count or nil
end

function CLASSIFY.aarch64(described, anatomy)
  local align, floats = math.min(anatomy.align, VECTOR), homogeneous_count(described, anatomy)
  if floats then
    return { words = {}, floats = floats, align = align }
  elseif described.size > 2 * WORD then
    return BY_ADDRESS
  end
  local words = {}
  for index = 1, (described.size + WORD - 1) // WORD do
    words[index] = "integer"
  end
  return { words = words, floats = 0, align = align }
end

---@param described perfbpf.Type
---@param arch string
---@return perfbpf.compiler.Passage?
local function classify(described, arch)
  if described.passing == "reference" then
    return BY_ADDRESS
  end
  local anatomy = { align = 1, steps = 0 }
  anatomy.align = dissect(anatomy, described, 0, 1)
  if anatomy.is_unknown or described.passing == "unknown" then
    return nil
  end
  return CLASSIFY[arch](described, anatomy)
end

---@param passage perfbpf.compiler.Passage
---@param size integer
---@param registers string[]
---@param used integer
---@return perfbpf.compiler.Whereabouts
---@return integer used
local function in_registers(passage, size, registers, used)
  local where = { is_indirect = passage.is_indirect }
  for index, class in ipairs(assert(passage.words)) do
    if class == "integer" then
      local offset = (index - 1) * WORD
      used = used + 1
      where[#where + 1] = {
        offset = offset, size = math.min(WORD, size - offset), register = registers[used], addend = 0,
      }
    end
  end
  return where, used
end

local RESULT_REGISTERS = { x86_64 = { "rax", "rdx" }, aarch64 = { "x0", "x1" } }

--- Where a function's result is as it returns.
---@param result perfbpf.Type
---@param arch string
---@return perfbpf.compiler.Whereabouts
function conventions.result(result, arch)
  local passage = classify(result, arch)
  if not passage then
    return { problem = "its type does not tell how it is returned" }
  elseif passage.returns_in_x87 then
    return {}
  elseif passage.words and not passage.is_indirect then
    return (in_registers(passage, result.size, RESULT_REGISTERS[arch], 0))
  elseif arch == "aarch64" then
    return { problem = "it is returned in memory, whose address is in x8 only as the function is entered" }
  end
  return (in_registers(BY_ADDRESS, WORD, RESULT_REGISTERS[arch], 0))
end

--- What has been given out so far.
---@class perfbpf.compiler.Allotment
---@field arch string
---@field integers integer
---@field floats integer
---@field stack integer

---@param allotment perfbpf.compiler.Allotment
---@param passage perfbpf.compiler.Passage
---@param size integer
---@return perfbpf.compiler.Whereabouts
local function allot(allotment, passage, size)
  local machine, is_arm = ARCHITECTURES[allotment.arch], allotment.arch == "aarch64"
  if passage.words then
    if is_arm and #passage.words == 2 and passage.align == VECTOR then
      allotment.integers = allotment.integers + allotment.integers % 2
    end
    local where, integers = in_registers(passage, size, machine.arguments, allotment.integers)
    local floats = allotment.floats + passage.floats
    if integers <= #machine.arguments and floats <= FLOAT_REGISTERS then
      allotment.integers, allotment.floats = integers, floats
      return where
    elseif is_arm then -- no later argument takes the registers that were too few
      allotment.integers = math.min(integers, #machine.arguments)
      allotment.floats = math.min(floats, FLOAT_REGISTERS)
    end
  end
  local align = math.max(passage.align, WORD)
  local start = (allotment.stack + align - 1) // align * align
  allotment.stack = start + size
  return {
    is_indirect = passage.is_indirect,
    { offset = 0, size = size, register = "sp", addend = machine.stack_arguments + start, in_memory = true },
  }
end

--- Where each argument is as a function is entered.
---@param prototype perfbpf.Prototype
---@param arch string
---@param is_llvm? boolean before version 18, it puts an __int128 on x86-64's stack in its own way
---@return perfbpf.compiler.Whereabouts[]
function conventions.arguments(prototype, arch, is_llvm)
  local allotment, places, problem = { arch = arch, integers = 0, floats = 0, stack = 0 }, {}, nil
  if prototype.result and arch == "x86_64" then
    local passage = classify(prototype.result, arch)
    if not passage then
      problem = "its place depends on how the function's result is returned, which that type does not tell"
    elseif passage.is_indirect or not (passage.words or passage.returns_in_x87) then
      allotment.integers = 1
    end
  end
  for index, parameter in ipairs(prototype.parameters) do
    local described = parameter.type
    local passage = not problem and classify(described, arch)
    if passage then
      places[index] = allot(allotment, passage, passage.is_indirect and WORD or described.size)
      local is_wide_integer = described.size == VECTOR and scalar_kind(described) == "integer"
      passage = not (is_llvm and arch == "x86_64" and is_wide_integer and places[index][1].in_memory)
    end
    if not passage then
      problem = problem or ("it is not certain how the compiler passes argument %d"):format(index)
      places[index] = { problem = problem }
    end
  end
  return places
end

return conventions
