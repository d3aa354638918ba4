-- How to step from the code at a location to its caller: by its file's unwind tables, or by what the
-- ABI says of code that they leave out.
local binaries = require "perfbpf.symbols.binaries"
local core = require "perfbpf.native"
local linux = require "perfbpf.system.linux"

local frame_rules = {}

local WORD = 8

-- A program's first instructions often have no rule, and nothing calls them.
local ENTRY_BYTES = 128

-- The bits of arm64's instructions that make a frame: stp and str that lower sp first, and sub sp, sp.
local MAKES_FRAME = { [0xffc003e0] = 0xa98003e0, [0xffe00fe0] = 0xf8000fe0, [0xff8003ff] = 0xd10003ff }
local INSTRUCTION_SIZE, LONGEST_LEAF = 4, 4096

--- Registers have DWARF's numbers.
---@class perfbpf.symbols.Abi
---@field at_entry perfbpf.core.FrameLayout before a function has touched the stack
---@field sigreturn string the code through which a signal's handler returns
---@field clone string? the system call of glibc's clone3, whose table ends just before it
---@field context integer how far above the stack pointer the kernel then keeps the registers
---@field saved integer[] their order there
---@field pc integer

---@type table<string, perfbpf.symbols.Abi>
local ABIS = {
  x86_64 = {
    at_entry = { base = 7, size = WORD, return_at = -WORD },
    sigreturn = "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", context = 40, pc = 16,
    clone = "\xb8\xb3\x01\0\0\x0f\x05",
    saved = { 8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16 },
  },
  aarch64 = {
    at_entry = { base = 31, size = 0, return_in = 30 },
    sigreturn = "\x68\x11\x80\xd2\x01\0\0\xd4", context = 312, pc = 32, saved = {},
  },
}
for register = 0, ABIS.aarch64.pc do
  table.insert(ABIS.aarch64.saved, register)
end

---@param abi perfbpf.symbols.Abi
---@return perfbpf.core.FrameLayout
local function signal_layout(abi)
  local layout = { base = abi.at_entry.base, size = 0, is_signal = true }
  for index, register in ipairs(abi.saved) do
    layout[register == abi.pc and "return_at" or register] = abi.context + (index - 1) * WORD
  end
  return layout
end

--- A caller's address lies one byte before the code, and a thread may also stand in it.
---@param file perfbpf.symbols.Elf
---@param abi perfbpf.symbols.Abi
---@param address integer
---@return boolean
local function is_at_sigreturn(file, abi, address)
  local size = #abi.sigreturn
  local around = file:read_at(address - size + 1, 2 * size)
  return around ~= nil and around:find(abi.sigreturn, 1, true) ~= nil
end

---@param file perfbpf.symbols.Elf
---@param address integer
---@return perfbpf.core.FrameRule?
---@return perfbpf.core.FrameKind?
local function from_tables(file, address)
  local rule, kind = file:frame_rule(address)
  local holder = not rule and file:holder_of(".debug_frame")
  if holder then
    return holder:frame_rule(address, true)
  end
  return rule, kind
end

---@param file perfbpf.symbols.Elf
---@param abi perfbpf.symbols.Abi
---@param location perfbpf.symbols.Location
---@return perfbpf.core.FrameRule?
---@return perfbpf.core.FrameKind?
local function from_abi(file, abi, location)
  local address = location.address --[[@as integer]]
  if is_at_sigreturn(file, abi, address) then
    return core.frame_rule(signal_layout(abi))
  end
  local is_in_clone = abi.clone and file:read_at(address - #abi.clone, #abi.clone) == abi.clone
  if is_in_clone or address == location.start or file:stub_section_at(address) then
    return core.frame_rule(abi.at_entry)
  end
  return nil, math.ult(address - file.entry, ENTRY_BYTES) and "outermost" or nil
end

--- arm64's vDSO has no table, and its functions make no frame, so frame pointers would skip their callers.
---@param file perfbpf.symbols.Elf
---@param location perfbpf.symbols.Location
---@return boolean
local function is_in_arm64_leaf(file, location)
  local size = file.machine == "aarch64" and location.start and location.address - location.start
  local code = size and size < LONGEST_LEAF and file:read_at(location.start, size)
  if not code then
    return false
  end
  for at = 1, #code - INSTRUCTION_SIZE + 1, INSTRUCTION_SIZE do
    for mask, bits in pairs(MAKES_FRAME) do
      if ("<I4"):unpack(code, at) & mask == bits then
        return false
      end
    end
  end
  return true
end

---@type table<perfbpf.symbols.Binary, perfbpf.symbols.Elf>
local files = setmetatable({}, { __mode = "k" })

--- A file's table is in memory from its first rule on, so it is checked for changes only when it is opened.
---@param binary perfbpf.symbols.Binary
---@return perfbpf.symbols.Elf?
local function file_of(binary)
  if not files[binary] or files[binary].closed then
    files[binary] = binaries.file_of(binary)
  end
  return files[binary]
end

--- How to leave a frame. Without a rule, its frame pointer is followed.
---@class perfbpf.symbols.WayOut
---@field rule perfbpf.core.FrameRule?
---@field kind perfbpf.core.FrameKind?
---@field is_rule_for_leaves boolean?

---@param location perfbpf.symbols.Location
---@return perfbpf.symbols.WayOut
function frame_rules.way_out_of(location)
  if location.frame_size then
    local base = ABIS.x86_64.at_entry.base
    return { rule = (core.frame_rule { base = base, size = location.frame_size, return_at = -WORD }) }
  end
  local file = location.binary and file_of(location.binary)
  local abi = file and ABIS[file.machine]
  if not (file and abi) then
    return {}
  end
  local address = location.address --[[@as integer]]
  -- Only frame pointers lead from one of Go's stacks to another, but they skip a leaf that has no frame.
  local go_depth = location.binary.lookup:go_stack_depth(address)
  if go_depth and not is_at_sigreturn(file, abi, address) then
    return { rule = go_depth == 0 and core.frame_rule(abi.at_entry) or nil, is_rule_for_leaves = true }
  end
  local rule, kind = from_tables(file, address)
  if not rule then
    rule, kind = from_abi(file, abi, location)
  end
  if not (rule or kind) and is_in_arm64_leaf(file, location) then
    return { rule = core.frame_rule(abi.at_entry), is_rule_for_leaves = true }
  end
  return { rule = rule, kind = kind }
end

--- Whether the code at a location is known to have no frame record, so that frame pointers miss its caller.
---@param location perfbpf.symbols.Location
---@return boolean
function frame_rules.hides_caller(location)
  local way_out = frame_rules.way_out_of(location)
  if not way_out.rule or way_out.kind == "outermost" or way_out.kind == "signal" then
    return false
  end
  return not core.keeps_frame_pointer(linux.architecture(), way_out.rule)
end

return frame_rules
