-- The control-flow graph that the front end builds and the back end turns into BPF.

--- A virtual register, with the range that its value is known to lie in, or a buffer in memory.
---@class perfbpf.compiler.Variable
---@field kind "int"|"pointer"|"buffer"
---@field min integer
---@field max integer
---@field definitions perfbpf.compiler.Instruction[] several for a value that joins paths
---@field tracked? boolean the verifier must know its value, so it never lives in a map
---@field narrow? boolean only its low 32 bits count
---@field holds? perfbpf.compiler.Variable[] the buffers that a pointer may point into
---@field of_member? boolean a pointer at a constant distance from another, unless it is set again
---@field length? perfbpf.compiler.Length if it is that of a string of any size
---@field size integer of a buffer
---@field indexed? boolean a buffer read at a variable offset, which old kernels refuse on the stack
---@field fixed? boolean its register is reserved for it
---@field register? integer where it lives, or else at `offset` from the register `base`
---@field base integer
---@field offset integer

---@alias perfbpf.compiler.Operand integer|perfbpf.compiler.Variable
---@alias perfbpf.compiler.Place { base: perfbpf.compiler.Variable, offset: integer }
---@alias perfbpf.compiler.Site { source: string, line: integer }

--- Its operands are its list items. The last of a block is a "jump", a "branch" or an "exit".
---@class perfbpf.compiler.Instruction
---@field [integer] perfbpf.compiler.Operand
---@field op string
---@field site perfbpf.compiler.Site
---@field to? perfbpf.compiler.Variable
---@field effect? boolean kept even if its result is unused
---@field offset integer
---@field size integer bytes accessed, or between elements
---@field count integer of elements
---@field helper string
---@field map perfbpf.compiler.Map
---@field condition string
---@field yes perfbpf.compiler.Block
---@field no perfbpf.compiler.Block

---@class perfbpf.compiler.Block
---@field [integer] perfbpf.compiler.Instruction
---@field dead? boolean no run reaches it, and what is added to it is dropped
---@field dominator? perfbpf.compiler.Block
---@field depth integer in the tree of dominators
---@field weight integer how often one run may pass through it
---@field in_body? boolean it follows the filter
---@field rare? boolean few runs come here, so it goes out of line
---@field gate? boolean it leads from the filter to the body, and stays although it is empty
---@field skipped? boolean it needs no instructions
---@field loop? boolean it is the head of a loop
---@field branch? perfbpf.compiler.Instruction the only way into it, if that is a branch
---@field joined? perfbpf.compiler.Block[] the ways into it, if it joins several

---@class perfbpf.compiler.Graph
---@field entry perfbpf.compiler.Block
---@field block perfbpf.compiler.Block where instructions are being added
---@field site perfbpf.compiler.Site the Lua line that they come from
---@field weight integer
---@field in_body? boolean
---@field effects integer how many instructions have an effect, and so stay whatever is simplified
---@field markers integer how many instructions are markers on objects (objects/init.lua)
---@field additions integer|false how many assignments may add an item to a table; false if none may
---@field remembered table<string, { block: perfbpf.compiler.Block, value: any }>
local Graph = {}
Graph.__index = Graph

local MIN, MAX = math.mininteger, math.maxinteger
local WRITES = { store = true, atomic_add = true }

--- Jumps reach 32,767 instructions, and the verifier makes some instructions into several.
Graph.MOST_INSTRUCTIONS = 20000

---@param site perfbpf.compiler.Site
---@return perfbpf.compiler.Graph
function Graph.new(site)
  local entry = { depth = 0, weight = 1 }
  local graph = {
    entry = entry, block = entry, site = site, weight = 1, effects = 0, markers = 0, additions = 0,
    remembered = {},
  }
  return setmetatable(graph, Graph)
end

---@param operand perfbpf.compiler.Operand
---@return integer min
---@return integer max
local function range(operand)
  if type(operand) == "number" then
    return operand, operand
  end
  return operand.min, operand.max
end
Graph.range = range

---@param kind "int"|"pointer"|"buffer"
---@param min? integer
---@param max? integer
---@return perfbpf.compiler.Variable
function Graph.variable(kind, min, max)
  return { kind = kind, min = min or MIN, max = max or MAX, definitions = {} }
end

---@return perfbpf.compiler.Block
function Graph.dead_block()
  return { dead = true, depth = 0, weight = 0 }
end

---@param dominator perfbpf.compiler.Block
---@return perfbpf.compiler.Block
function Graph:new_block(dominator)
  return {
    dominator = dominator, depth = dominator.depth + 1, weight = self.weight, in_body = self.in_body,
  }
end

---@param instruction table
---@param block? perfbpf.compiler.Block
---@return perfbpf.compiler.Instruction
function Graph:emit(instruction, block)
  block = block or self.block
  instruction.site = self.site
  block[#block + 1] = instruction
  if (instruction.effect or WRITES[instruction.op]) and not block.dead then
    self.effects = self.effects + 1
  end
  if instruction.to then
    table.insert(instruction.to.definitions, instruction)
  end
  return instruction
end

--- Adds an instruction that gives an integer.
---@param instruction table
---@param min? integer
---@param max? integer
---@return perfbpf.compiler.Variable
function Graph:integer(instruction, min, max)
  instruction.to = Graph.variable("int", min, max)
  return self:emit(instruction).to
end

--- Adds an instruction that gives a pointer, which may be derived from its first operand.
---@param instruction table
---@return perfbpf.compiler.Variable
function Graph:pointer(instruction)
  instruction.to = Graph.variable("pointer")
  local from = instruction[1]
  if from and instruction.op ~= "call" then
    instruction.to.holds = from.kind == "buffer" and { from } or from.holds
  end
  return self:emit(instruction).to
end

--- Calls a helper for its effect, and gives the integer that it returns.
---@param helper string
---@param ... perfbpf.compiler.Operand
---@return perfbpf.compiler.Variable
function Graph:call(helper, ...)
  return self:integer { op = "call", helper = helper, effect = true, ... }
end

--- Calls a helper that returns a C `int`, whose upper half some kernels leave undefined. The result
--- serves only to be compared with constants, which the branch then does in 32 bits.
---@param helper string
---@param ... perfbpf.compiler.Operand
---@return perfbpf.compiler.Variable
function Graph:status(helper, ...)
  local status = self:call(helper, ...)
  status.narrow = true
  return status
end

--- Fresh memory, on the stack or in scratch space, that lasts until its last use.
---@param size integer
---@return perfbpf.compiler.Place
function Graph:buffer(size)
  local buffer = Graph.variable("buffer")
  buffer.size = size
  self:emit { op = "allocate", to = buffer }
  return { base = buffer, offset = 0 }
end

---@param place perfbpf.compiler.Place
---@return perfbpf.compiler.Variable
function Graph:address(place)
  if place.offset == 0 and place.base.kind == "pointer" then
    return place.base
  end
  return self:pointer { op = "address", offset = place.offset, place.base }
end

--- Only such a range keeps its order when its values are taken as unsigned.
---@param min integer
---@param max integer
---@return boolean
local function has_one_sign(min, max)
  return (min < 0) == (max < 0)
end

--- Whether a condition is settled by its operands' ranges: true, false or nil.
---@param condition string
---@param x perfbpf.compiler.Operand
---@param y perfbpf.compiler.Operand
---@return boolean?
local function settled(condition, x, y)
  local x_min, x_max = range(x)
  local y_min, y_max = range(y)
  local holds, fails
  if condition == "==" or condition == "~=" then
    holds, fails = x == y, x_max < y_min or y_max < x_min
    if condition == "~=" then
      holds, fails = fails, holds
    end
  elseif condition == "<=" then
    holds, fails = x_max <= y_min or x == y, x_min > y_max
  elseif condition == "<" then
    holds, fails = x_max < y_min, x_min >= y_max or x == y
  elseif has_one_sign(x_min, x_max) and has_one_sign(y_min, y_max) then
    holds, fails = math.ult(x_max, y_min), not math.ult(x_min, y_max) or x == y
  end
  if holds or fails then
    return holds
  end
  return nil
end

--- Goes on where a condition holds, and gives the block where it does not.
---@param x perfbpf.compiler.Operand
---@param condition "=="|"~="|"<"|"<="|"ult"
---@param y perfbpf.compiler.Operand
---@return perfbpf.compiler.Block otherwise
function Graph:assume(x, condition, y)
  local block, outcome = self.block, settled(condition, x, y)
  if outcome or block.dead then
    return Graph.dead_block()
  elseif outcome == false then
    self.block = Graph.dead_block()
    return block
  end
  local yes, no = self:new_block(block), self:new_block(block)
  yes.branch = self:emit { op = "branch", condition = condition, yes = yes, no = no, x, y }
  no.branch = yes.branch
  self.block = yes
  return no
end

--- Takes back a test that has turned out to be needless, so that every run goes to one of its two blocks.
---@param block perfbpf.compiler.Block
function Graph.always_enter(block)
  local branch = block.branch
  if branch then
    branch.op, branch.yes, branch.no, branch[1], branch[2] = "jump", block, nil, nil, nil
  end
end

--- Ends the current block with a jump.
---@param target perfbpf.compiler.Block
function Graph:jump(target)
  self:emit { op = "jump", yes = target }
  self.block = Graph.dead_block()
end

--- Ends the run.
---@param result integer
function Graph:exit(result)
  self:emit { op = "exit", result }
  self.block = Graph.dead_block()
end

--- The value that is `operands[i]` when the run comes from `blocks[i]`. Call it before `join`.
--- It does the work of a phi node, but the graph is not in SSA form: each block moves into one variable.
---@param blocks perfbpf.compiler.Block[]
---@param operands perfbpf.compiler.Operand[]
---@return perfbpf.compiler.Operand
function Graph:choose(blocks, operands)
  local only, differs = nil, false
  local min, max = MAX, MIN
  for index, block in ipairs(blocks) do
    if not block.dead then
      local low, high = range(operands[index])
      min, max = math.min(min, low), math.max(max, high)
      if only ~= nil and only ~= operands[index] then
        differs = true
      end
      only = operands[index]
    end
  end
  if not differs then
    return only or operands[1]
  end
  local chosen = Graph.variable(type(only) == "table" and only.kind or "int", min, max)
  for index, block in ipairs(blocks) do
    if not block.dead then
      self:emit({ op = "move", to = chosen, operands[index] }, block)
    end
  end
  return chosen
end

---@param a perfbpf.compiler.Block
---@param b perfbpf.compiler.Block
---@return perfbpf.compiler.Block
local function common_dominator(a, b)
  while a ~= b do
    if a.depth < b.depth then
      a, b = b, a
    end
    a = a.dominator --[[@as perfbpf.compiler.Block]]
  end
  return a
end

--- Whether every run that reaches `block` has passed through `earlier`.
---@param earlier perfbpf.compiler.Block
---@param block perfbpf.compiler.Block
---@return boolean
function Graph.dominates(earlier, block)
  return common_dominator(earlier, block) == earlier
end

--- The blocks that a run can reach, each after those that dominate it. The graph must be complete.
---@return perfbpf.compiler.Block[]
function Graph:reachable()
  local blocks, seen = { self.entry }, { [self.entry] = true }
  for _, block in ipairs(blocks) do
    for _, following in ipairs { block[#block].yes, block[#block].no } do
      if not seen[following] then
        blocks[#blocks + 1], seen[following] = following, true
      end
    end
  end
  return blocks
end

--- Goes on in one block after all of these.
---@param blocks perfbpf.compiler.Block[]
---@param operands? perfbpf.compiler.Operand[] as for `choose`
---@return perfbpf.compiler.Operand chosen
function Graph:join(blocks, operands)
  local chosen = operands and self:choose(blocks, operands) or 0
  local live, dominator = {}, nil
  for _, block in ipairs(blocks) do
    if not block.dead then
      live[#live + 1] = block
      dominator = common_dominator(dominator or block, block)
    end
  end
  if #live < 2 then
    self.block = live[1] or Graph.dead_block()
    return chosen
  end
  self.block = self:new_block(assert(dominator))
  self.block.joined = live
  for _, block in ipairs(live) do
    self:emit({ op = "jump", yes = self.block }, block)
  end
  return chosen
end

--- Common subexpression elimination for something that cannot change during a run: an earlier result
--- is reused if its block dominates the current one.
---@generic T
---@param name string
---@param compute fun(): T
---@return T
function Graph:once(name, compute)
  if self.block.dead then
    return compute()
  end
  local known = self.remembered[name]
  if known and Graph.dominates(known.block, self.block) then
    return known.value
  end
  local value = compute()
  if self.block.dead then
    self.remembered[name] = nil
  else
    self.remembered[name] = { value = value, block = self.block }
  end
  return value
end

return Graph
