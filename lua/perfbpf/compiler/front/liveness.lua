-- Liveness analysis of the bytecode: which of a Lua function's registers may still be read at each
-- operation. Paths that differ only in dead registers can join.
local liveness = {}

---@param operation perfbpf.compiler.Operation
---@param register integer
---@return boolean
local function overwrites(operation, register)
  local to, results = operation.to, operation.results or 1
  if not to or register < to then
    return false
  end
  return results < 0 or register < to + results
end

---@param prototype perfbpf.compiler.Prototype
---@param pc integer
---@return perfbpf.compiler.Input[]
local function sources(prototype, pc)
  local operation = prototype.code[pc]
  local read = { operation.x, operation.y, operation.z }
  if operation.first then
    -- An open list ends with the results of the operation before, a call or `...`.
    local is_open = operation.count < 0
    local last = is_open and prototype.code[pc - 1].to or operation.first + operation.count - 1
    for register = operation.first, last do
      read[#read + 1] = register
    end
  elseif operation.name == "closure" then
    for _, upvalue in ipairs(prototype.children[operation.index].upvalues) do
      if upvalue.in_stack then
        read[#read + 1] = upvalue.index
      end
    end
  end
  return read
end

---@param code perfbpf.compiler.Operation[]
---@return integer[][]
local function predecessors(code)
  local before = {}
  for pc = 1, #code + 2 do
    before[pc] = {}
  end
  for pc, operation in ipairs(code) do
    if operation.next then
      table.insert(before[operation.next], pc)
    end
    if operation.target then
      table.insert(before[operation.target], pc)
    end
  end
  return before
end

---@param prototype perfbpf.compiler.Prototype
---@return table<integer, boolean>[]
local function analyse(prototype)
  local code, live = prototype.code, {}
  local before = predecessors(code)
  for pc = 1, #code do
    live[pc] = {}
  end
  -- Walks backwards from a read, as far as the operations that write the register.
  local function mark(pc, register)
    if live[pc][register] then
      return
    end
    live[pc][register] = true
    for _, earlier in ipairs(before[pc]) do
      local operation = code[earlier]
      -- A test that copies its operand writes the copy only on the way to the jump that follows it.
      local copied = operation.copy == register and pc == earlier + 1
      if not copied and not overwrites(operation, register) then
        mark(earlier, register)
      end
    end
  end
  for pc = 1, #code do
    for _, source in ipairs(sources(prototype, pc)) do
      if type(source) == "number" then
        mark(pc, source)
      end
    end
  end
  return live
end

---@param prototype perfbpf.compiler.Prototype
---@param pc integer
---@return table<integer, boolean> registers
function liveness.at(prototype, pc)
  prototype.live = prototype.live or analyse(prototype)
  return prototype.live[pc]
end

return liveness
