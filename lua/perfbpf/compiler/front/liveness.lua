-- Which of a Lua function's registers will still be read. Paths that differ only in the others join.
local liveness = {}

---@param operation perfbpf.compiler.Operation
---@param register integer
---@return boolean
local function overwrites(operation, register)
  local to, results = operation.to, operation.results or 1
  return to ~= nil and register >= to and (results < 0 or register < to + results)
end

---@param prototype perfbpf.compiler.Prototype
---@param pc integer
---@return perfbpf.compiler.Input[]
local function sources(prototype, pc)
  local operation = prototype.code[pc]
  local read = { operation.x, operation.y, operation.z }
  if operation.first then
    local is_open = operation.count < 0
    local last = is_open and prototype.code[pc - 1].to or operation.first + operation.count - 1
    for register = operation.first, last do
      read[#read + 1] = register
    end
  elseif operation.name == "closure" then
    for _, upvalue in ipairs(prototype.children[operation.index].upvalues) do
      read[#read + 1] = upvalue.in_stack and upvalue.index or nil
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
  local function mark(pc, register)
    if live[pc][register] then
      return
    end
    live[pc][register] = true
    for _, earlier in ipairs(before[pc]) do
      local operation = code[earlier]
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
