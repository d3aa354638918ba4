-- Instruction selection: chooses BPF instructions for a graph whose variables have their places.
local isa = require "perfbpf.compiler.back.isa"

local emit = {}

---@class perfbpf.compiler.Machine one BPF instruction
---@field opcode integer
---@field destination integer
---@field source integer
---@field offset integer
---@field immediate integer
---@field site perfbpf.compiler.Site
---@field target? perfbpf.compiler.Block
---@field map? perfbpf.compiler.Map

---@class perfbpf.compiler.Emitter
---@field code perfbpf.compiler.Machine[]
---@field site perfbpf.compiler.Site
---@field following? perfbpf.compiler.Block
local Emitter = {}
Emitter.__index = Emitter

-- The two registers that no variable gets.
local FIRST_SPARE, SECOND_SPARE = 0, 5
local OPERATIONS, SIZES = isa.OPERATIONS, isa.SIZES
local COMMUTES = { add = true, mul = true, band = true, bor = true, xor = true }
local OPPOSITE = {
  ["=="] = "~=", ["~="] = "==", ["<"] = ">=", ["<="] = ">", [">"] = "<=", [">="] = "<",
  ult = "uge", ugt = "ule",
}
local MIRRORED = { ["=="] = "==", ["~="] = "~=", ["<"] = ">", ["<="] = ">=", ult = "ugt" }

---@param operand perfbpf.compiler.Operand
---@return boolean
local function is_immediate(operand)
  return type(operand) == "number" and operand >= -0x80000000 and operand <= 0x7fffffff
end

---@param opcode integer
---@param destination integer
---@param source integer
---@param offset integer
---@param immediate integer
---@return perfbpf.compiler.Machine
function Emitter:put(opcode, destination, source, offset, immediate)
  local machine = {
    opcode = opcode, destination = destination, source = source, offset = offset,
    immediate = immediate, site = self.site,
  }
  self.code[#self.code + 1] = machine
  return machine
end

---@param register integer
---@param source integer
---@param value integer
---@return perfbpf.compiler.Machine
function Emitter:wide(register, source, value)
  local first = self:put(isa.WIDE_CONSTANT, register, source, 0, value & 0xffffffff)
  self:put(0, 0, 0, 0, value >> 32)
  return first
end

---@param to integer
---@param from integer
function Emitter:copy(to, from)
  if to ~= from then
    self:put(isa.ALU | OPERATIONS.move | isa.FROM_REGISTER, to, from, 0, 0)
  end
end

---@param register integer
---@param operand perfbpf.compiler.Operand
function Emitter:fetch(register, operand)
  if is_immediate(operand) then
    self:put(isa.ALU | OPERATIONS.move, register, 0, 0, operand --[[@as integer]])
  elseif type(operand) == "number" and operand >> 32 == 0 then
    self:put(isa.ALU32 | OPERATIONS.move, register, 0, 0, operand)
  elseif type(operand) == "number" then
    self:wide(register, 0, operand)
  elseif operand.register then
    self:copy(register, operand.register)
  else
    self:put(isa.LDX | isa.MEMORY | SIZES[8], register, operand.base, operand.offset, 0)
  end
end

--- The register that holds an operand, which is `spare` if it had to be fetched.
---@param operand perfbpf.compiler.Operand
---@param spare integer
---@return integer
function Emitter:register(operand, spare)
  if type(operand) == "table" and operand.register then
    return operand.register
  end
  self:fetch(spare, operand)
  return spare
end

---@param variable perfbpf.compiler.Variable
---@param register integer where its new value is
function Emitter:settle(variable, register)
  if variable.register then
    self:copy(variable.register, register)
  else
    self:put(isa.STX | isa.MEMORY | SIZES[8], variable.base, register, variable.offset, 0)
  end
end

--- An instruction whose second operand is an immediate or a register.
---@param opcode integer
---@param destination integer
---@param operand perfbpf.compiler.Operand
---@return perfbpf.compiler.Machine
function Emitter:apply(opcode, destination, operand)
  if is_immediate(operand) then
    return self:put(opcode, destination, 0, 0, operand --[[@as integer]])
  end
  return self:put(opcode | isa.FROM_REGISTER, destination, self:register(operand, SECOND_SPARE), 0, 0)
end

--- The register and offset through which a load or a store reaches its place.
---@param instruction perfbpf.compiler.Instruction
---@return integer register
---@return integer offset
function Emitter:reach(instruction)
  local base, offset = instruction[1], instruction.offset
  local register
  if base.kind == "buffer" then
    register = base.base
    offset = base.offset + offset
  else
    register = self:register(base, FIRST_SPARE)
  end
  -- An instruction's offset is a signed 16-bit field.
  if offset > 0x7fff then
    self:copy(FIRST_SPARE, register)
    self:apply(isa.ALU | OPERATIONS.add, FIRST_SPARE, offset)
    return FIRST_SPARE, 0
  end
  return register, offset
end

---@alias perfbpf.compiler.Emit fun(emitter: perfbpf.compiler.Emitter, instruction: table)

---@type table<string, perfbpf.compiler.Emit>
local EMITTERS = {}

---@param emitter perfbpf.compiler.Emitter
---@param instruction perfbpf.compiler.Instruction
local function arithmetic(emitter, instruction)
  local op, to = instruction.op, assert(instruction.to)
  local x, y = instruction[1], instruction[2]
  local register = to.register or FIRST_SPARE
  if op == "sub" and x == 0 then
    op, x, y = "neg", y, 0
  elseif type(y) == "table" and y.register == register and x ~= y then
    -- Fetching x into the result's register would overwrite y.
    if COMMUTES[op] then
      x, y = y, x
    else
      register = FIRST_SPARE
    end
  end
  emitter:fetch(register, x)
  emitter:apply(isa.ALU | OPERATIONS[op], register, y)
  emitter:settle(to, register)
end

function EMITTERS.allocate() end

function EMITTERS.context(emitter, instruction)
  emitter:settle(instruction.to, 1)
end

function EMITTERS.move(emitter, instruction)
  local to = instruction.to
  emitter:settle(to, emitter:register(instruction[1], to.register or FIRST_SPARE))
end

function EMITTERS.map(emitter, instruction)
  local register = instruction.to.register or FIRST_SPARE
  emitter:wide(register, instruction.op == "map" and isa.MAP or isa.MAP_VALUE, 0).map = instruction.map
  emitter:settle(instruction.to, register)
end

EMITTERS.map_value = EMITTERS.map

function EMITTERS.address(emitter, instruction)
  local register = instruction.to.register or FIRST_SPARE
  local base, offset = emitter:reach(instruction)
  emitter:copy(register, base)
  if offset ~= 0 then
    emitter:apply(isa.ALU | OPERATIONS.add, register, offset)
  end
  emitter:settle(instruction.to, register)
end

-- The position is known to be in range, but the verifier may not know it, so it is tested again.
function EMITTERS.element(emitter, instruction)
  emitter:fetch(FIRST_SPARE, instruction[2])
  emitter:put(isa.JMP | isa.CONDITIONS.ult, FIRST_SPARE, 0, 1, instruction.count)
  emitter:fetch(FIRST_SPARE, 0)
  if instruction.size > 1 then
    emitter:apply(isa.ALU | OPERATIONS.mul, FIRST_SPARE, instruction.size)
  end
  local register = instruction.to.register or SECOND_SPARE
  emitter:fetch(register, instruction[1])
  emitter:put(isa.ALU | OPERATIONS.add | isa.FROM_REGISTER, register, FIRST_SPARE, 0, 0)
  emitter:settle(instruction.to, register)
end

-- The test is on the result's own register, as the verifier must learn its bound.
function EMITTERS.cap(emitter, instruction)
  local register, most = instruction.to.register or FIRST_SPARE, instruction[2]
  emitter:fetch(register, instruction[1])
  emitter:put(isa.JMP | isa.CONDITIONS.ule, register, 0, 1, most)
  emitter:fetch(register, most)
  emitter:settle(instruction.to, register)
end

function EMITTERS.load(emitter, instruction)
  local register = instruction.to.register or FIRST_SPARE
  local base, offset = emitter:reach(instruction)
  emitter:put(isa.LDX | isa.MEMORY | SIZES[instruction.size], register, base, offset, 0)
  emitter:settle(instruction.to, register)
end

function EMITTERS.store(emitter, instruction)
  local value, size = instruction[2], instruction.size
  local base, offset = emitter:reach(instruction)
  -- A narrow store keeps at most 32 bits, so any constant serves as its immediate.
  if is_immediate(value) or (type(value) == "number" and size < 8) then
    emitter:put(isa.ST | isa.MEMORY | SIZES[size], base, 0, offset, value)
  else
    emitter:put(isa.STX | isa.MEMORY | SIZES[size], base, emitter:register(value, SECOND_SPARE), offset, 0)
  end
end

function EMITTERS.atomic_add(emitter, instruction)
  local base, offset = emitter:reach(instruction)
  local amount = emitter:register(instruction[2], SECOND_SPARE)
  emitter:put(isa.STX | isa.ATOMIC | SIZES[instruction.size], base, amount, offset, 0)
end

--- A parallel move: copies registers into registers as if all at once.
---@param sources table<integer, integer> by destination, 1 to 5
function Emitter:shuffle(sources)
  while next(sources) do
    local wanted = {}
    local moved = false
    local blocked ---@type integer
    for _, source in next, sources do
      wanted[source] = true
    end
    for register = 1, 5 do
      if sources[register] and not wanted[register] then
        self:copy(register, sources[register])
        sources[register] = nil
        moved = true
      elseif sources[register] then
        blocked = register
      end
    end
    -- Only cycles are left. Saving one source in a spare register breaks its cycle.
    if not moved then
      self:copy(FIRST_SPARE, sources[blocked])
      sources[blocked] = FIRST_SPARE
    end
  end
end

function EMITTERS.call(emitter, instruction)
  local sources = {}
  for position, argument in ipairs(instruction) do
    if type(argument) == "table" and argument.register and argument.register ~= position then
      sources[position] = argument.register
    end
  end
  emitter:shuffle(sources)
  for position, argument in ipairs(instruction) do
    if type(argument) == "number" or not argument.register then
      emitter:fetch(position, argument)
    end
  end
  local helper = isa.HELPERS[instruction.helper] or error("isa.lua lacks the helper " .. instruction.helper)
  emitter:put(isa.CALL, 0, 0, 0, helper)
  if instruction.to then
    emitter:settle(instruction.to, 0)
  end
end

function EMITTERS.exit(emitter, instruction)
  emitter:fetch(0, instruction[1])
  emitter:put(isa.EXIT, 0, 0, 0, 0)
end

--- Where a jump ends up, past blocks whose moves all turned out to be needless.
---@param block perfbpf.compiler.Block
---@return perfbpf.compiler.Block
local function destination(block)
  while block.skipped do
    block = block[#block].yes
  end
  return block
end

function EMITTERS.jump(emitter, instruction)
  if destination(instruction.yes) ~= emitter.following then
    emitter:put(isa.JUMP, 0, 0, 0, 0).target = destination(instruction.yes)
  end
end

function EMITTERS.branch(emitter, instruction)
  local x, y, condition = instruction[1], instruction[2], instruction.condition
  local yes, no = destination(instruction.yes), destination(instruction.no)
  if type(x) == "number" then
    x, y, condition = y, x, MIRRORED[condition]
  end
  if yes == emitter.following then
    yes, no, condition = no, yes, OPPOSITE[condition]
  end
  local opcode = (x.narrow and isa.JMP32 or isa.JMP) | isa.CONDITIONS[condition]
  emitter:apply(opcode, emitter:register(x, FIRST_SPARE), y).target = yes
  EMITTERS.jump(emitter, { yes = no })
end

---@param instruction perfbpf.compiler.Instruction
---@return boolean
local function is_needless_move(instruction)
  local from = instruction[1]
  if instruction.op ~= "move" or type(from) ~= "table" then
    return false
  end
  return from.register ~= nil and from.register == instruction.to.register
end

---@param block perfbpf.compiler.Block
---@return boolean
local function only_jumps(block)
  for index = 1, #block - 1 do
    if not is_needless_move(block[index]) then
      return false
    end
  end
  return block[#block].op == "jump"
end

---@param blocks perfbpf.compiler.Block[]
---@return perfbpf.compiler.Machine[]
function emit.code(blocks)
  local self = setmetatable({ code = {} }, Emitter)
  local emitted, starts = {}, {}
  for index, block in ipairs(blocks) do
    block.skipped = index > 1 and only_jumps(block)
    if not block.skipped then
      emitted[#emitted + 1] = block
    end
  end
  for index, block in ipairs(emitted) do
    starts[block] = #self.code
    self.following = emitted[index + 1]
    for _, instruction in ipairs(block) do
      self.site = instruction.site
      local emit_instruction = EMITTERS[instruction.op] or arithmetic
      emit_instruction(self, instruction)
    end
  end
  for index, machine in ipairs(self.code) do
    if machine.target then
      machine.offset = starts[machine.target] - index
    end
  end
  return self.code
end

return emit
