-- Where a function's arguments and its result are, at a probe. Two witnesses tell: the calling convention,
-- which a compiler may leave where it sees all the callers, and DWARF's locations, which may hold only once
-- the prologue has run. docs/arguments.md says which is believed when.
local conventions = require "perfbpf.compiler.conventions"
local entry = require "perfbpf.symbols.arguments.entry"
local expressions = require "perfbpf.symbols.arguments.expressions"
local frames = require "perfbpf.symbols.arguments.frames"

local arguments = {}

local WORD = 8
local NORMAL_CALL = 1 -- DW_CC_normal
local GCC_CLONES = { "%.isra", "%.constprop", "%.part", "%.simdclone" }
local OPTIMISED_OUT = "the compiler has optimised it out here"
local TOO_INTRICATE = "the compiler has optimised it out here, or keeps it in a form that a probe cannot read"

--- What DWARF says of one parameter at the probe.
---@class perfbpf.symbols.Told: perfbpf.compiler.Whereabouts
---@field is_listed? boolean it is said of this very address, and not of the whole function
---@field live? { offset: integer, size: integer }[] the bytes that the function has some use for

--- A probe in a function, and what is known of how that was compiled.
---@class perfbpf.symbols.Inquiry
---@field info perfbpf.symbols.DebugInfo
---@field file perfbpf.symbols.Elf
---@field found perfbpf.symbols.Function
---@field address integer
---@field compiler "gcc"|"llvm"|"go"|"other"
---@field producer string
---@field told perfbpf.symbols.Told[]
---@field is_optimised boolean
---@field tracks_variables boolean a register that is given for a whole function holds the value throughout

--- Where gcc loses track of a wide value, it gives the registers in which that ends up. Go may leave out
--- the padding between pieces.
---@param compiler string
---@param told perfbpf.symbols.Told
---@param size integer
---@param extent integer
---@return boolean
local function is_misleading(compiler, told, size, extent)
  if compiler == "gcc" then
    return size > WORD and not told.is_listed and not told[1].in_memory
  end
  return compiler == "go" and extent ~= size
end

---@param inquiry perfbpf.symbols.Inquiry
---@param address integer
---@return perfbpf.symbols.Told[]
local function read_locations(inquiry, address)
  local native, found, all = inquiry.info.tree.native, inquiry.found, {}
  local setting = { registers = expressions.REGISTERS[inquiry.file.machine], address = address }
  setting.frame_base = expressions.frame_base(native:location(found.entry.id, address, false), setting)
  for index, instance in ipairs(found.instances) do
    local size = found.prototype.parameters[index].type.size
    if instance and instance.has_location then
      local codes, is_listed = native:location(instance.id, address, address == found.start)
      local told, live, extent = expressions.decode(codes, size, setting)
      ---@cast told perfbpf.symbols.Told
      told.is_listed, told.live = is_listed, live
      if size > 0 and (not told[1] or is_misleading(inquiry.compiler, told, size, extent)) then
        told = { problem = codes[1] and TOO_INTRICATE or OPTIMISED_OUT, is_listed = is_listed, live = live }
      end
      all[index] = told
    elseif instance and instance.constant and size <= WORD then
      all[index] = { { offset = 0, size = size, addend = instance.constant }, is_listed = true }
    else
      all[index] = { problem = OPTIMISED_OUT }
    end
  end
  return all
end

---@param producer string
---@return "gcc"|"llvm"|"go"|"other"
local function compiler_of(producer)
  if producer:find("clang") or producer:find("LLVM") then
    return "llvm"
  elseif producer:find("^Go cmd/") then
    return "go"
  end
  return producer:find("^GNU ") and "gcc" or "other"
end

--- Without optimisation, each parameter is kept in memory. gcc records its flags, and clang lists
--- the calls of a function only when it optimises.
---@param inquiry perfbpf.symbols.Inquiry
---@return boolean
local function is_optimised(inquiry)
  if inquiry.compiler == "gcc" and inquiry.producer:find(" %-") then
    return (inquiry.producer:match(".* %-O(%S*)") or "0") ~= "0"
  elseif inquiry.compiler == "llvm" and inquiry.found.entry.lists_calls then
    return true
  end
  if not inquiry.told[1] then
    return inquiry.info.tree:language(inquiry.found.entry) == "Rust" -- nothing tells
  end
  for _, told in ipairs(read_locations(inquiry, inquiry.found.start)) do
    local is_stored_later = told.is_listed and told.problem == OPTIMISED_OUT
    if not (is_stored_later or told[1] and told[1].in_memory) then
      return true
    end
  end
  return false
end

--- Why the function may not take and give what its prototype says, in the way that the ABI says.
---@param inquiry perfbpf.symbols.Inquiry
---@return string?
local function doubt_about(inquiry)
  local symbols, found = inquiry.info.symbols, inquiry.found
  local name, start
  if symbols then
    name, start = symbols:function_at(found.start)
  end
  if (found.entry.convention or NORMAL_CALL) ~= NORMAL_CALL or found.has_others then
    return "this function has a calling convention of its own"
  elseif not inquiry.is_optimised then
    return nil
  elseif not (symbols and name and start == found.start) then
    return "no symbol tells whether the compiler has changed how this function is called"
  end
  for _, suffix in ipairs(GCC_CLONES) do
    if name:find(suffix) then
      return ("the compiler has changed how %s is called"):format(name)
    end
  end
  if inquiry.compiler == "gcc" then
    return nil -- it renames what it changes
  end
  for _, symbol in ipairs(symbols:list(name)) do
    if symbol.address == start and symbol.binding ~= "local" and not name:find("%.llvm%.") then
      return nil
    end
  end
  return "the compiler may have changed how this local function is called"
end

---@param inquiry perfbpf.symbols.Inquiry
---@param doubt string?
---@param go_passes? string
---@return perfbpf.compiler.Whereabouts?
local function result_of(inquiry, doubt, go_passes)
  local found = inquiry.found
  local result = found.prototype.result
  if not result then
    return nil
  end
  local is_scalar = result.kind == "int" or result.kind == "bool"
  if inquiry.compiler == "go" then
    doubt = not (go_passes == "registers" and found.result_count == 1 and is_scalar)
      and "of a Go function, only a single integer or pointer that comes in a register is known" or nil
  elseif inquiry.info.tree:language(found.entry) == "Rust" and not is_scalar then
    doubt = entry.NO_RUST_ABI
  end
  return doubt and { problem = doubt } or conventions.result(result, inquiry.file.machine)
end

--- The arguments at an address, and the result once the function there returns.
---@param info perfbpf.symbols.DebugInfo
---@param file perfbpf.symbols.Elf
---@param address integer
---@param go_passes? "registers"|"stack" as Go's own table says of a function
---@return perfbpf.compiler.Signature?, string?
function arguments.at(info, file, address, go_passes)
  local found, message = info:function_at(address)
  if not found then
    return nil, message
  elseif not expressions.REGISTERS[file.machine] or file.bits ~= 64 then
    return nil, "arguments have names only in 64-bit programs for x86-64 and arm64"
  end
  local producer = info.tree:entry(found.entry.unit).producer or ""
  local inquiry = {
    info = info, file = file, found = found, address = address, producer = producer,
    compiler = compiler_of(producer),
  }
  inquiry.told = read_locations(inquiry, address)
  inquiry.is_optimised = is_optimised(inquiry)
  inquiry.tracks_variables = inquiry.is_optimised and not (producer .. " "):find("%-fno%-var%-tracking ")
  local doubt, places = doubt_about(inquiry), {}
  if address ~= found.start then
    for index, told in ipairs(inquiry.told) do
      places[index] = told.problem and told or frames.inside(inquiry, told)
    end
  elseif inquiry.compiler == "go" then
    places = entry.in_go(inquiry, go_passes ~= "stack")
  else
    places = entry.places(inquiry, doubt)
  end
  local result = result_of(inquiry, doubt, go_passes)
  return { prototype = found.prototype, places = places, result = result, space = "user" }
end

return arguments
