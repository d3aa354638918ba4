-- Where a function's arguments and its result are, at a probe. Two witnesses tell: the calling convention,
-- which a compiler may leave where it sees all the callers, and DWARF's locations, which may hold only once
-- the prologue has run. docs/arguments.md says which is believed when.
local conventions = require "perfbpf.compiler.conventions"
local expressions = require "perfbpf.symbols.arguments.expressions"
local frames = require "perfbpf.symbols.arguments.frames"

local arguments = {}

local WORD = 8
local NORMAL_CALL = 1 -- DW_CC_normal
local GCC_CLONES = { "%.isra", "%.constprop", "%.part", "%.simdclone" }
local NO_RUST_ABI = "Rust has no fixed calling convention"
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
      local told, live, extent = expressions.decode(codes, size, setting) --[[@as perfbpf.symbols.Told]]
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

---@param told perfbpf.compiler.Whereabouts
---@return boolean
local function is_in_registers(told)
  for _, part in ipairs(told) do
    if part.in_memory or not part.register or part.addend ~= 0 then
      return false
    end
  end
  return told[1] ~= nil
end

--- Whether DWARF has a value in other registers than the convention does.
---@param told perfbpf.compiler.Whereabouts
---@param passed perfbpf.compiler.Whereabouts
---@return boolean
local function disagrees(told, passed)
  if passed.problem or passed.is_indirect or not is_in_registers(told) then
    return false
  end
  for _, part in ipairs(told) do
    local expected
    for _, other in ipairs(passed) do
      expected = other.offset == part.offset and other.register or expected
    end
    if part.offset % WORD == 0 and expected ~= part.register then
      return true
    end
  end
  return false
end

---@param where perfbpf.compiler.Whereabouts
---@return boolean
local function is_on_stack(where)
  return where[1] ~= nil and where[1].in_memory == true and frames.is_frame_register(where[1].register)
end

---@param inquiry perfbpf.symbols.Inquiry
---@param doubt string
---@return perfbpf.compiler.Whereabouts
local function not_stored_yet(inquiry, doubt)
  local body = not inquiry.is_optimised and frames.body_of(inquiry)
  if not body then
    return { problem = doubt .. ", and DWARF does not tell where it arrives" }
  end
  return {
    problem = ("%s, and DWARF tells its place only after the prologue; probe the function at +%d")
      :format(doubt, body - inquiry.found.start),
  }
end

--- Whether DWARF has in the caller's frame what should come in a register. With ms_abi, the prologue puts
--- it there; in a clone, that may also be where it is passed.
---@param told perfbpf.compiler.Whereabouts
---@param passed perfbpf.compiler.Whereabouts
---@return boolean
local function is_homed(told, passed)
  return is_in_registers(passed) and is_on_stack(told) and told[1].register == "cfa" and told[1].addend >= 0
end

--- As after a packed struct, whose alignment DWARF does not give.
---@param inquiry perfbpf.symbols.Inquiry
---@param told perfbpf.compiler.Whereabouts
---@param passed perfbpf.compiler.Whereabouts
---@return boolean
local function is_elsewhere_on_stack(inquiry, told, passed)
  local arrives = is_on_stack(passed) and is_on_stack(told) and told[1].register == "cfa"
    and frames.at_entry(inquiry, told)
  return arrives and arrives[1].addend - arrives[1].offset ~= passed[1].addend or false
end

---@type table<string, fun(inquiry: perfbpf.symbols.Inquiry, passed: table[], doubt: string?): table[]>
local AT_ENTRY = {}

--- gcc's lists are exact, but it does not mark a function that has another convention, such as ms_abi.
function AT_ENTRY.gcc(inquiry, passed, doubt)
  local places, is_contradicted = {}, false
  for index, told in ipairs(inquiry.told) do
    local is_misplaced = inquiry.tracks_variables and disagrees(told, passed[index])
      or is_elsewhere_on_stack(inquiry, told, passed[index])
    is_contradicted = is_contradicted or is_homed(told, passed[index]) or is_misplaced
  end
  doubt = doubt or is_contradicted and "this function does not keep to the usual calling convention" or nil
  for index, told in ipairs(inquiry.told) do
    if not doubt and not passed[index].problem then
      places[index] = passed[index]
    elseif told.problem then
      places[index] = told
    else
      local holds_here = told.is_listed or inquiry.tracks_variables and not is_homed(told, passed[index])
      places[index] = holds_here and frames.at_entry(inquiry, told)
        or not_stored_yet(inquiry, doubt or passed[index].problem)
    end
  end
  return places
end

--- Whether DWARF shows every argument arriving as the convention has it.
---@param inquiry perfbpf.symbols.Inquiry
---@param passed perfbpf.compiler.Whereabouts[]
---@return boolean
local function confirms(inquiry, passed)
  for index, told in ipairs(inquiry.told) do
    local is_in_place = is_on_stack(passed[index]) and is_on_stack(told)
      or is_in_registers(told) and not disagrees(told, passed[index])
      or not passed[index][1] and told.problem == TOO_INTRICATE -- a float
    if passed[index].problem or not is_in_place then
      return false
    end
  end
  return true
end

--- At a function's start, LLVM gives what a parameter holds once the statements that need no instruction have
--- run. So only a register that holds nothing else is taken for what was passed.
---@param inquiry perfbpf.symbols.Inquiry
---@param told perfbpf.symbols.Told
---@return boolean
local function is_as_passed(inquiry, told)
  local is_used = {}
  for _, other in ipairs(inquiry.told) do
    for _, part in ipairs(other) do
      is_used[part.register or ""] = is_used[part.register or ""] or other ~= told and part.addend == 0
    end
  end
  for _, part in ipairs(told) do
    if not part.register or part.addend ~= 0 or is_used[part.register] then
      return false
    end
  end
  return true
end

--- LLVM lets the callers that it sees pass anything in a register that the function never reads.
---@param passed perfbpf.compiler.Whereabouts
---@param told perfbpf.symbols.Told
---@param described perfbpf.Type
---@return perfbpf.compiler.Whereabouts
local function used_parts(passed, told, described)
  if not passed[1] or passed[1].in_memory and described.size > 2 * WORD and not passed.is_indirect then
    return passed
  end
  local used = { is_indirect = passed.is_indirect }
  for _, part in ipairs(passed) do
    for _, piece in ipairs(told.live or {}) do
      local overlaps = piece.offset < part.offset + part.size and part.offset < piece.offset + piece.size
      if (overlaps or passed.is_indirect) and used[#used] ~= part then
        used[#used + 1] = part
      end
    end
  end
  return used[1] and used or { problem = "the function may not use it, so its callers need not pass it" }
end

function AT_ENTRY.llvm(inquiry, passed, doubt)
  local places, is_rust = {}, inquiry.info.tree:language(inquiry.found.entry) == "Rust"
  if is_rust then
    doubt = NO_RUST_ABI
  elseif doubt and not inquiry.found.entry.convention and confirms(inquiry, passed) then
    doubt = nil
  end
  for index, told in ipairs(inquiry.told) do
    local why = doubt or passed[index].problem
    if not why and inquiry.is_optimised then
      places[index] = used_parts(passed[index], told, inquiry.found.prototype.parameters[index].type)
    elseif not why then
      places[index] = passed[index]
    elseif told.problem then
      places[index] = told
    elseif is_on_stack(told) or not inquiry.is_optimised then
      places[index] = not_stored_yet(inquiry, why)
    elseif is_as_passed(inquiry, told) then
      places[index] = told
    else
      places[index] = { problem = why .. ", and DWARF gives only what the function makes of it" }
    end
  end
  return places
end
AT_ENTRY.other = AT_ENTRY.llvm

--- An argument that comes in registers has a place on the caller's stack too, which is filled later.
---@param inquiry perfbpf.symbols.Inquiry
---@param uses_registers boolean
---@return perfbpf.compiler.Whereabouts[]
local function at_go_entry(inquiry, uses_registers)
  local places = {}
  for index, told in ipairs(inquiry.told) do
    local is_sure = true
    for _, part in ipairs(told) do
      is_sure = is_sure and not (uses_registers and part.in_memory)
    end
    places[index] = is_sure and frames.at_entry(inquiry, told)
      or { problem = "Go's DWARF does not tell whether it arrives in registers or on the stack" }
  end
  return places
end

---@param inquiry perfbpf.symbols.Inquiry
---@param doubt string?
---@param go? { passes: string? }
---@return perfbpf.compiler.Whereabouts?
local function result_of(inquiry, doubt, go)
  local found = inquiry.found
  local result = found.prototype.result
  if not result then
    return nil
  end
  local is_scalar = result.kind == "int" or result.kind == "bool"
  if go then
    doubt = not (go.passes == "registers" and found.result_count == 1 and is_scalar)
      and "of a Go function, only a single integer or pointer that comes in a register is known" or nil
  elseif inquiry.info.tree:language(found.entry) == "Rust" and not is_scalar then
    doubt = NO_RUST_ABI
  end
  return doubt and { problem = doubt } or conventions.result(result, inquiry.file.machine)
end

--- The arguments at an address, and the result once the function there returns.
---@param info perfbpf.symbols.DebugInfo
---@param file perfbpf.symbols.Elf
---@param address integer
---@param go? { passes: string? } for a function of Go's
---@return perfbpf.compiler.Signature?, string?
function arguments.at(info, file, address, go)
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
  go = inquiry.compiler == "go" and (go or {}) or nil
  local doubt, places = not go and doubt_about(inquiry) or nil, {}
  if address ~= found.start then
    for index, told in ipairs(inquiry.told) do
      places[index] = told.problem and told or frames.inside(inquiry, told)
    end
  elseif go then
    places = at_go_entry(inquiry, go.passes ~= "stack")
  else
    local passed = conventions.arguments(found.prototype, file.machine, inquiry.compiler ~= "gcc")
    places = AT_ENTRY[inquiry.compiler](inquiry, passed, doubt)
  end
  local result = result_of(inquiry, doubt, go)
  return { prototype = found.prototype, places = places, result = result, space = "user" }
end

return arguments
