-- Where arguments are as a function is entered: for each compiler, when to believe the calling convention,
-- and when DWARF.
local conventions = require "perfbpf.compiler.conventions"
local frames = require "perfbpf.symbols.arguments.frames"

local entry = {}

local WORD = 8
entry.NO_RUST_ABI = "Rust has no fixed calling convention"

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
    problem = doubt .. ", and DWARF tells its place only after the prologue",
    remedy = ("probe the function at +%d"):format(body - inquiry.found.start),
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
      or not passed[index][1] and told.live and told.live[1] -- a float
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
    doubt = entry.NO_RUST_ABI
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
function entry.in_go(inquiry, uses_registers)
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

--- For any language but Go.
---@param inquiry perfbpf.symbols.Inquiry
---@param doubt string? why the convention may not hold
---@return perfbpf.compiler.Whereabouts[]
function entry.places(inquiry, doubt)
  local is_llvm = inquiry.compiler ~= "gcc"
  local passed = conventions.arguments(inquiry.found.prototype, inquiry.file.machine, is_llvm)
  return AT_ENTRY[inquiry.compiler](inquiry, passed, doubt)
end

return entry
