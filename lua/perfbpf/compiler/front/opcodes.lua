-- Turns Lua 5.4's 83 opcodes into a few operations with uniform operands.
local opcodes = {}

---@alias perfbpf.compiler.Literal { value: any, upvalue: integer? }
---@alias perfbpf.compiler.Input integer|perfbpf.compiler.Literal a register, a constant or an upvalue

---@class perfbpf.compiler.Operation
---@field name string
---@field line integer
---@field x perfbpf.compiler.Input
---@field y perfbpf.compiler.Input
---@field z perfbpf.compiler.Input
---@field first integer it also reads `count` registers from here; -1 is up to the open top
---@field count integer
---@field to integer it writes `results` (default 1) registers from here; -1 opens the top
---@field results integer
---@field operator string
---@field index integer of an upvalue, a child function or the item before a list's next
---@field next integer|false what follows; for a test, when it fails
---@field target integer what follows when a test holds, or a loop goes round or is skipped
---@field copy_when boolean for a test that also copies its operand to `copy`
---@field copy integer

local OFFSET_SBX, OFFSET_SJ, OFFSET_SC = 0xffff, 0xffffff, 127

-- The instruction being decoded, with its fields named as in Lua's lopcodes.h, and the function around it.
local a, b, c, k, bx, pc, words, constants

--- Lua's RK(C): constant C if the k bit is set, or else register C.
---@return perfbpf.compiler.Input
local function rk()
  return k and constants[c + 1] or c
end

---@param value any
---@return table
local function load(value)
  return { name = "move", to = a, x = { value = value } }
end

--- A test skips the jump that follows it unless its outcome equals k.
---@param operation table
---@return table
local function conditional(operation)
  local jump, past_jump = pc + 1, pc + 2
  if k then
    operation.target, operation.next = jump, past_jump
  else
    operation.target, operation.next = past_jump, jump
  end
  return operation
end

---@param operator string
---@param x perfbpf.compiler.Input
---@param y perfbpf.compiler.Input
---@return table
local function compare(operator, x, y)
  return conditional { name = "compare", operator = operator, x = x, y = y }
end

--- Skips the OP_MMBIN that follows every operator, which only calls metamethods.
---@param operator string
---@param x perfbpf.compiler.Input
---@param y perfbpf.compiler.Input
---@return table
local function binary(operator, x, y)
  return { name = "binary", operator = operator, to = a, x = x, y = y, next = pc + 2 }
end

---@return perfbpf.compiler.Literal
local function compared_immediate()
  local value, is_float = b - OFFSET_SC, c ~= 0
  return { value = is_float and value + 0.0 or value }
end

--- By opcode, in the order of lopcodes.h.
---@type table<integer, fun(): table>
local DECODERS = {
  [0] = function() return { name = "move", to = a, x = b } end,
  function() return load(bx - OFFSET_SBX) end,
  function() return load(bx - OFFSET_SBX + 0.0) end,
  function() return load(constants[bx + 1].value) end,
  function() return load(constants[(words[pc + 1] >> 7) + 1].value) end,
  function() return load(false) end,
  function() return { name = "move", to = a, x = { value = false }, next = pc + 2 } end,
  function() return load(true) end,
  function() return { name = "clear", to = a, results = b + 1 } end,
  function() return { name = "move", to = a, x = { upvalue = b + 1 } } end,
  function() return { name = "set_upvalue", index = b + 1, x = a } end,
  function() return { name = "index", to = a, x = { upvalue = b + 1 }, y = constants[c + 1] } end,
  function() return { name = "index", to = a, x = b, y = c } end,
  function() return { name = "index", to = a, x = b, y = { value = c } } end,
  function() return { name = "index", to = a, x = b, y = constants[c + 1] } end,
  function() return { name = "assign", x = { upvalue = a + 1 }, y = constants[b + 1], z = rk() } end,
  function() return { name = "assign", x = a, y = b, z = rk() } end,
  function() return { name = "assign", x = a, y = { value = b }, z = rk() } end,
  function() return { name = "assign", x = a, y = constants[b + 1], z = rk() } end,
  function() return { name = "new_table", to = a, next = pc + 2 } end,
  function() return { name = "method", to = a, results = 2, x = b, y = rk() } end,
  function() return binary("+", b, { value = c - OFFSET_SC }) end,
  [32] = function() return binary(">>", b, { value = c - OFFSET_SC }) end,
  [33] = function() return binary("<<", { value = c - OFFSET_SC }, b) end,
  [53] = function() return { name = "concatenate", to = a, first = a, count = b } end,
  [54] = function() return { name = "close", index = a } end,
  [55] = function() return { name = "to_be_closed", x = a } end,
  [56] = function() return { name = "jump", next = pc + 1 + (words[pc] >> 7) - OFFSET_SJ } end,
  [57] = function() return compare("==", a, b) end,
  [58] = function() return compare("<", a, b) end,
  [59] = function() return compare("<=", a, b) end,
  [60] = function() return compare("==", a, constants[b + 1]) end,
  [61] = function() return compare("==", a, compared_immediate()) end,
  [62] = function() return compare("<", a, compared_immediate()) end,
  [63] = function() return compare("<=", a, compared_immediate()) end,
  [64] = function() return compare("<", compared_immediate(), a) end,
  [65] = function() return compare("<=", compared_immediate(), a) end,
  [66] = function() return conditional { name = "test", x = a } end,
  [67] = function() return conditional { name = "test", x = b, copy = a, copy_when = k } end,
  [68] = function() return { name = "call", to = a, results = c - 1, first = a, count = b } end,
  -- A tail call is always followed by a return of everything that it gives.
  [69] = function() return { name = "call", to = a, results = -1, first = a, count = b } end,
  [70] = function() return { name = "leave", first = a, count = b - 1, next = false } end,
  [71] = function() return { name = "leave", first = a, count = 0, next = false } end,
  [72] = function() return { name = "leave", first = a, count = 1, next = false } end,
  [73] = function() return { name = "for_next", x = a, to = a + 3, target = pc + 1 - bx } end,
  [74] = function()
    return { name = "for_start", first = a, count = 3, to = a, results = 4, target = pc + bx + 2 }
  end,
  [75] = function() return { name = "jump", next = pc + 1 + bx } end,
  [76] = function() return { name = "iterate", first = a, count = 3, to = a + 4, results = c } end,
  [77] = function() return { name = "iterated", x = a + 4, to = a + 2, target = pc + 1 - bx } end,
  [78] = function()
    local index = k and c + (words[pc + 1] >> 7) * 256 or c
    return { name = "set_list", x = a, first = a + 1, count = b == 0 and -1 or b, index = index }
  end,
  [79] = function() return { name = "closure", to = a, index = bx + 1 } end,
  [80] = function() return { name = "vararg", to = a, results = c - 1 } end,
}

-- OP_ADD to OP_SHR take two registers. OP_ADDK to OP_BXORK, which omit the shifts, take a constant.
for index, operator in ipairs { "+", "-", "*", "%", "^", "/", "//", "&", "|", "~", "<<", ">>" } do
  DECODERS[33 + index] = function() return binary(operator, b, c) end
  if index <= 10 then
    DECODERS[21 + index] = function() return binary(operator, b, constants[c + 1]) end
  end
end
-- OP_UNM to OP_LEN.
for index, operator in ipairs { "-", "~", "not", "#" } do
  DECODERS[48 + index] = function() return { name = "unary", operator = operator, to = a, x = b } end
end

---@param instructions integer[]
---@param literals perfbpf.compiler.Literal[]
---@param lines integer[]
---@return perfbpf.compiler.Operation[]
function opcodes.decode(instructions, literals, lines)
  local code = {}
  words, constants = instructions, literals
  for index, word in ipairs(words) do
    pc = index
    a, b, c = word >> 7 & 0xff, word >> 16 & 0xff, word >> 24
    k = word & 0x8000 ~= 0
    bx = word >> 15
    local decoder = DECODERS[word & 0x7f]
    -- OP_MMBIN*, OP_VARARGPREP and OP_EXTRAARG have no decoder, and become jumps to the next instruction.
    local operation = decoder and decoder() or { name = "jump" }
    if operation.name == "call" and operation.count == 0 then
      operation.count = -1
    end
    if operation.next == nil then
      operation.next = index + 1
    end
    operation.line = lines[index] or 0
    code[index] = operation
  end
  return code
end

return opcodes
