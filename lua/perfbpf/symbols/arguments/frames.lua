-- Whether what DWARF says of a parameter holds at a probe, given how far the function's frame is built.
local expressions = require "perfbpf.symbols.arguments.expressions"

local frames = {}

-- How far above the stack pointer the caller's is as a function is entered.
local CALL_SIZE = { x86_64 = 8, aarch64 = 0 }
-- How far below the stack pointer a signal leaves the stack alone.
local RED_ZONE = { x86_64 = 128, aarch64 = 0 }
local IS_FRAME_REGISTER = { cfa = true, sp = true, rbp = true, x29 = true }

-- arm64's instructions by their masks: ldp and ldr from sp, add to sp, and hints.
local UNDOES_FRAME = {
  [0x3a4003e0] = 0x284003e0, [0xbac003e0] = 0xb84003e0, [0xff8003ff] = 0x910003ff, [0xfffff01f] = 0xd503201f,
}
local LEAVES = { [0xfffffc1f] = 0xd65f0000 }
local INSTRUCTION_SIZE, LONGEST_EPILOGUE = 4, 16

---@param register string?
---@return boolean
function frames.is_frame_register(register)
  return IS_FRAME_REGISTER[register] == true
end

--- The address at which the prologue ends.
---@param inquiry perfbpf.symbols.Inquiry
---@return integer?
function frames.body_of(inquiry)
  return inquiry.info.tree.native:body_start(inquiry.found.entry.id)
end

--- A copy of the place that counts from a register in place of the caller's stack pointer.
---@param told perfbpf.compiler.Whereabouts
---@param register string
---@param distance integer
---@return perfbpf.compiler.Whereabouts
local function rebased(told, register, distance)
  local where = { is_indirect = told.is_indirect, problem = told.problem, remedy = told.remedy }
  for index, part in ipairs(told) do
    where[index] = part.register ~= "cfa" and part or {
      offset = part.offset, size = part.size, in_memory = part.in_memory, register = register,
      addend = part.addend + distance,
    }
  end
  return where
end

--- It is nil for a place in the function's own frame, which does not exist yet.
---@param inquiry perfbpf.symbols.Inquiry
---@param told perfbpf.compiler.Whereabouts
---@return perfbpf.compiler.Whereabouts?
function frames.at_entry(inquiry, told)
  local where = rebased(told, "sp", CALL_SIZE[inquiry.file.machine])
  for _, part in ipairs(where) do
    if part.in_memory and part.register == "sp" and part.addend < 0 then
      return nil
    end
  end
  return where
end

---@param word integer
---@param patterns table<integer, integer>
---@return boolean
local function matches(word, patterns)
  for mask, bits in pairs(patterns) do
    if word & mask == bits then
      return true
    end
  end
  return false
end

--- Before version 15, LLVM's unwind tables for arm64 do not show a frame being given up.
---@param inquiry perfbpf.symbols.Inquiry
---@return boolean
local function is_in_arm64_epilogue(inquiry)
  if inquiry.file.machine ~= "aarch64" or inquiry.compiler ~= "llvm" then
    return false
  end
  for count = 0, LONGEST_EPILOGUE do
    local code = inquiry.file:read_at(inquiry.address + count * INSTRUCTION_SIZE, INSTRUCTION_SIZE)
    local word = code and ("<I4"):unpack(code) or 0
    if not matches(word, UNDOES_FRAME) then
      return matches(word, LEAVES)
    end
  end
  return false
end

---@param inquiry perfbpf.symbols.Inquiry
---@param address integer
---@return string? register from which the caller's stack pointer is found there
---@return integer? distance
local function cfa_at(inquiry, address)
  local number, distance = inquiry.file:frame_base(address)
  return number and expressions.REGISTERS[inquiry.file.machine][number + 1], distance
end

--- Whether a register that DWARF counts from holds what it does in the function's body.
---@param inquiry perfbpf.symbols.Inquiry
---@param register string
---@return boolean
local function is_frame_built(inquiry, register)
  local base, distance = cfa_at(inquiry, inquiry.address)
  if not base or is_in_arm64_epilogue(inquiry) then
    return false
  elseif inquiry.is_optimised then
    return base == register and base ~= "sp" -- such code moves the stack pointer wherever it likes
  end
  local body_base, body_distance = cfa_at(inquiry, frames.body_of(inquiry) or 0)
  return base == body_base and distance == body_distance
end

--- One location for a whole function holds only from where the value is put there.
---@param inquiry perfbpf.symbols.Inquiry
---@param told perfbpf.symbols.Told
---@return string? problem
---@return string? remedy
local function check_stored(inquiry, told)
  local part = told[1]
  if not inquiry.is_optimised then
    local body = frames.body_of(inquiry)
    if not body then
      return "DWARF does not tell where the prologue ends, which stores it"
    elseif inquiry.address < body then
      return "the prologue may not have stored it yet",
        ("probe the function's start, or +%d"):format(body - inquiry.found.start)
    end
  elseif part and part.in_memory or not inquiry.tracks_variables then
    local is_passed_there = inquiry.compiler == "gcc" and part and part.register == "cfa" and part.addend >= 0
    if not is_passed_there then
      return "DWARF does not tell from where on it is in its place", "probe the function's start"
    end
  end
  return nil
end

--- A parameter at a probe inside its function.
---@param inquiry perfbpf.symbols.Inquiry
---@param told perfbpf.symbols.Told
---@return perfbpf.compiler.Whereabouts
function frames.inside(inquiry, told)
  if not told.is_listed then
    local problem, remedy = check_stored(inquiry, told)
    if problem then
      return { problem = problem, remedy = remedy }
    end
  end
  local base, distance = cfa_at(inquiry, inquiry.address)
  local is_exact = told.is_listed and inquiry.compiler == "gcc"
  for _, part in ipairs(told) do
    if part.register == "cfa" then
      if not (base and distance) then
        return { problem = "it is on the stack, and no unwind table tells where the frame is here" }
      elseif base == "sp" and part.addend + distance < -RED_ZONE[inquiry.file.machine] then
        return { problem = "it is in the function's frame, which does not exist here" }
      end
    elseif part.in_memory and IS_FRAME_REGISTER[part.register] and not is_exact
      and not is_frame_built(inquiry, part.register) then
      return { problem = "it is in the function's frame, which may not be in place here" }
    end
  end
  local where = rebased(told, base or "", distance or 0)
  where.is_doubtful = inquiry.is_optimised
  return where
end

return frames
