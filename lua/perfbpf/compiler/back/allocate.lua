-- Priority-based register allocation: the most densely used variables choose first, and the rest are
-- spilled to memory. A variable keeps one place for its whole life. R0 and R5 stay free for the
-- emitter, and R9 points to the scratch space if there is one.
local lifetimes = require "perfbpf.compiler.back.lifetimes"

local allocate = {}

local FRAME_POINTER, STACK_SIZE = 10, 512
allocate.SCRATCH_POINTER = 9
--- Scratch space starts with the word that says whether a run is using it.
local SCRATCH_HEADER = 8
local PREFERENCE = { 1, 2, 3, 4, 6, 7, 8, 9 }
--- A helper call overwrites R1 to this one, of the registers that variables get.
local LAST_CALLER_SAVED = 4

--- Takes a register for a whole lifetime, if it is free at every moment of it.
---@param taken table<integer, boolean>? the moments at which it is in use; nil if no variable may have it
---@param lifetime perfbpf.compiler.Lifetime
---@return boolean
local function claim(taken, lifetime)
  if not taken then
    return false
  end
  for index = 1, #lifetime, 2 do
    for moment = lifetime[index], lifetime[index + 1] do
      if taken[moment] then
        return false
      end
    end
  end
  for index = 1, #lifetime, 2 do
    for moment = lifetime[index], lifetime[index + 1] do
      taken[moment] = true
    end
  end
  return true
end

---@param lifetime perfbpf.compiler.Lifetime
---@param taken table<integer, table>
---@return integer? register
local function pick_register(lifetime, taken)
  for _, hint in ipairs(lifetime.hints) do
    local register = type(hint) == "table" and hint.register or hint
    if claim(taken[register], lifetime) then
      return register --[[@as integer]]
    end
  end
  for _, register in ipairs(PREFERENCE) do
    if claim(taken[register], lifetime) then
      return register
    end
  end
  return nil
end

---@param all perfbpf.compiler.Lifetime[]
---@param calls integer[]
---@param with_scratch boolean
local function assign_registers(all, calls, with_scratch)
  local taken = {}
  for _, register in ipairs(PREFERENCE) do
    taken[register] = {}
  end
  if with_scratch then
    taken[allocate.SCRATCH_POINTER] = nil
  end
  for _, moment in ipairs(calls) do
    for register = 1, LAST_CALLER_SAVED do
      taken[register][moment] = true
    end
  end
  local order = {}
  for index, lifetime in ipairs(all) do
    local variable = lifetime.variable
    if variable.kind ~= "buffer" and not variable.fixed then
      variable.register = nil
      lifetime.rank = index
      lifetime.density = lifetime.uses / lifetime.length
      order[#order + 1] = lifetime
    end
  end
  table.sort(order, function(a, b)
    if a.density ~= b.density then
      return a.density > b.density
    end
    return a.rank > b.rank
  end)
  for _, lifetime in ipairs(order) do
    lifetime.variable.register = pick_register(lifetime, taken)
  end
end

--- First fit: takes the lowest offset at which `size` bytes are free. Lifetimes must come in the order
--- in which they start, since those that have ended are dropped from `placed`, as in a linear scan.
---@param placed { lifetime: perfbpf.compiler.Lifetime, start: integer, stop: integer }[] by `start`
---@param lifetime perfbpf.compiler.Lifetime
---@param size integer
---@param limit number
---@return integer? start
local function fit(placed, lifetime, size, limit)
  local start, position = 0, 1
  while placed[position] do
    local other = placed[position]
    if other.lifetime.last < lifetime.first then
      table.remove(placed, position)
    elseif other.start >= start + size then
      break
    else
      start = math.max(start, other.stop)
      position = position + 1
    end
  end
  if start + size > limit then
    return nil
  end
  table.insert(placed, position, { lifetime = lifetime, start = start, stop = start + size })
  return start
end

--- The lifetimes that have no register, in the order in which they start.
---@param all perfbpf.compiler.Lifetime[]
---@return perfbpf.compiler.Lifetime[]
local function spilled(all)
  local found = {}
  for index, lifetime in ipairs(all) do
    lifetime.rank = index
    if not lifetime.variable.register then
      found[#found + 1] = lifetime
    end
  end
  table.sort(found, function(a, b)
    if a.first ~= b.first then
      return a.first < b.first
    end
    return a.rank < b.rank
  end)
  return found
end

---@param lifetime perfbpf.compiler.Lifetime
---@return boolean
local function suits_scratch(lifetime)
  -- Scratch space is claimed only after the filter.
  if lifetime.in_filter then
    return false
  end
  -- It is a map, and the verifier forgets what it knew of a value that passes through a map.
  return lifetime.variable.kind ~= "pointer" and not lifetime.variable.tracked
end

--- Lays out what has no register. What does not fit on the stack goes to scratch space, if it may.
---@param all perfbpf.compiler.Lifetime[]
---@param with_scratch boolean
---@param stack_share integer the bytes of stack that are open to what could also live in scratch space
---@return integer? scratch_size nil if that fails
local function assign_memory(all, with_scratch, stack_share)
  local stack, scratch = {}, {}
  local scratch_size = SCRATCH_HEADER
  for _, lifetime in ipairs(spilled(all)) do
    local variable = lifetime.variable
    local size = ((variable.size or 8) + 7) // 8 * 8
    local may_move = with_scratch and suits_scratch(lifetime)
    local start
    if not variable.indexed then
      start = fit(stack, lifetime, size, may_move and stack_share or STACK_SIZE)
    end
    if start then
      variable.base, variable.offset = FRAME_POINTER, -start - size
    elseif may_move then
      variable.base = allocate.SCRATCH_POINTER
      variable.offset = SCRATCH_HEADER + fit(scratch, lifetime, size, math.huge)
      scratch_size = math.max(scratch_size, variable.offset + size)
    else
      return nil
    end
  end
  return scratch_size
end

--- Gives the bytes of scratch space that are needed, or nil if the variables do not fit.
---@param blocks perfbpf.compiler.Block[]
---@param with_scratch boolean
---@return integer?
function allocate.all(blocks, with_scratch)
  local all, calls = lifetimes.of(blocks)
  assign_registers(all, calls, with_scratch)
  local scratch_size = assign_memory(all, with_scratch, STACK_SIZE // 2)
  if scratch_size or not with_scratch then
    return scratch_size
  end
  -- Try again, leaving the whole stack to the variables that can live nowhere else.
  return assign_memory(all, true, 0)
end

return allocate
