-- DWARF's location expressions, as far as they come to a register, a constant, or a sum of the two.
local expressions = {}

local ADDR, DEREF, CONST1U, CONSTS, MINUS, PLUS, PLUS_UCONST = 0x03, 0x06, 0x08, 0x11, 0x1c, 0x22, 0x23
local LIT0, REG0, BREG0, REGX, FBREG, BREGX, PIECE = 0x30, 0x50, 0x70, 0x90, 0x91, 0x92, 0x93
local CALL_FRAME_CFA, STACK_VALUE = 0x9c, 0x9f
local WORD = 8

--- The registers that a probe sees, by DWARF's numbers plus 1.
expressions.REGISTERS = {
  x86_64 = {
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "sp",
    "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",
  },
  aarch64 = { [32] = "sp" },
}
for number = 0, 30 do
  expressions.REGISTERS.aarch64[number + 1] = "x" .. number
end

--- What an expression is read against. Besides registers, a sum may start from "cfa", the caller's stack
--- pointer.
---@class perfbpf.symbols.Setting
---@field registers string[]
---@field address integer of the probe
---@field frame_base? { register: string?, addend: integer }

---@alias perfbpf.symbols.Operation [integer, integer, integer]

---@param setting perfbpf.symbols.Setting
---@param number integer
---@param addend integer
---@return table?
local function register_plus(setting, number, addend)
  local name = setting.registers[number + 1]
  return name and { register = name, addend = addend }
end

--- The sum that an operation pushes, if it takes nothing from the stack.
---@param setting perfbpf.symbols.Setting
---@param code integer
---@param first integer
---@param second integer
---@return table?
local function pushed(setting, code, first, second)
  if code >= LIT0 and code < REG0 then
    return { addend = code - LIT0 }
  elseif code >= CONST1U and code <= CONSTS then
    return { addend = first }
  elseif code >= BREG0 and code < REGX then
    return register_plus(setting, code - BREG0, first)
  elseif code == BREGX then
    return register_plus(setting, first, second)
  elseif code == FBREG and setting.frame_base then
    return { register = setting.frame_base.register, addend = setting.frame_base.addend + first }
  elseif code == CALL_FRAME_CFA then
    return { register = "cfa", addend = 0 }
  elseif code == ADDR then -- the file may be loaded anywhere
    return { register = "ip", addend = first - setting.address }
  end
  return nil
end

--- An expression with no pieces.
---@param operations perfbpf.symbols.Operation[]
---@param setting perfbpf.symbols.Setting
---@return table? part without its offset and size
---@return boolean? is_indirect
local function evaluate(operations, setting)
  local stack = {}
  for index, operation in ipairs(operations) do
    local code, first, second = table.unpack(operation)
    local top, is_last = stack[#stack], index == #operations
    if code >= REG0 and code < BREG0 or code == REGX then
      return is_last and register_plus(setting, code == REGX and first or code - REG0, 0) or nil
    elseif code == STACK_VALUE then
      return is_last and top or nil
    elseif code == DEREF and top and is_last then
      top.in_memory = true
      return top, true
    elseif code == PLUS_UCONST and top then
      top.addend = top.addend + first
    elseif (code == PLUS or code == MINUS) and #stack > 1 and not top.register then
      stack[#stack] = nil
      stack[#stack].addend = stack[#stack].addend + (code == PLUS and top.addend or -top.addend)
    else
      top = pushed(setting, code, first, second)
      if not top then
        return nil
      end
      stack[#stack + 1] = top
    end
  end
  local address = stack[#stack]
  if address then
    address.in_memory = true
  end
  return address
end

--- A piece that is in a floating-point register, or that takes more working out, is left out.
---@param codes integer[] as the C core gives them
---@param size integer of the value
---@param setting perfbpf.symbols.Setting
---@return perfbpf.compiler.Whereabouts
---@return { offset: integer, size: integer }[] live the pieces that exist, other than constants
---@return integer extent of all the pieces
function expressions.decode(codes, size, setting)
  local where, live, operations, offset = {}, {}, {}, 0
  local function end_piece(piece_size)
    local part, is_indirect = evaluate(operations, setting)
    if operations[1] and not (part and not part.register) then
      live[#live + 1] = { offset = offset, size = piece_size }
    end
    if part and is_indirect and piece_size == size then
      where[1], where.is_indirect, part.offset, part.size = part, true, 0, WORD
    elseif part and not is_indirect and (part.in_memory or piece_size <= WORD) then
      where[#where + 1], part.offset, part.size = part, offset, piece_size
    end
    operations, offset = {}, offset + piece_size
  end
  for index = 1, #codes, 3 do
    if codes[index] ~= PIECE then
      operations[#operations + 1] = { codes[index], codes[index + 1], codes[index + 2] }
    elseif codes[index + 1] > 0 and codes[index + 1] <= size - offset then
      end_piece(codes[index + 1])
    else
      return {}, {}, 0
    end
  end
  if offset == 0 and size > 0 then
    end_piece(size)
  end
  return where, live, offset
end

--- What DW_OP_fbreg counts from.
---@param codes integer[]
---@param setting perfbpf.symbols.Setting
---@return table?
function expressions.frame_base(codes, setting)
  local where = expressions.decode(codes, WORD, setting)
  return not where.is_indirect and where[1] or nil
end

return expressions
