-- Gives each variable a register or a place in memory, for its whole life. R0 and R5 stay free for
-- the emitter, and R9 points to the scratch space if there is one.
local lifetimes = require "perfbpf.compiler.back.lifetimes"

local allocate = {}

local FRAME_POINTER, STACK_SIZE = 10, 512
allocate.SCRATCH_POINTER = 9
--- Scratch space starts with the word that says whether a run is using it.
local SCRATCH_HEADER = 8
local PREFERENCE = { 1, 2, 3, 4, 6, 7, 8, 9 }

---@param taken table<integer, boolean>? moments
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
  local taken, order = {}, {}
  for _, register in ipairs(PREFERENCE) do
    taken[register] = not (with_scratch and register == allocate.SCRATCH_POINTER) and {} or nil
  end
  for _, moment in ipairs(calls) do
    taken[1][moment], taken[2][moment], taken[3][moment], taken[4][moment] = true, true, true, true
  end
  for index, lifetime in ipairs(all) do
    local variable = lifetime.variable
    if variable.kind ~= "buffer" and not variable.fixed then
      variable.register, order[#order + 1] = nil, lifetime
      lifetime.rank, lifetime.density = index, lifetime.uses / lifetime.length
    end
  end
  table.sort(order, function(a, b)
    return a.density > b.density or a.density == b.density and a.rank > b.rank
  end)
  for _, lifetime in ipairs(order) do
    lifetime.variable.register = pick_register(lifetime, taken)
  end
end

--- The lowest offset at which `size` bytes are free for a whole lifetime.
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
      start, position = math.max(start, other.stop), position + 1
    end
  end
  if start + size > limit then
    return nil
  end
  table.insert(placed, position, { lifetime = lifetime, start = start, stop = start + size })
  return start
end

--- Lays out what has no register. What does not fit on the stack goes to scratch space, if it may.
---@param all perfbpf.compiler.Lifetime[]
---@param with_scratch boolean
---@param stack_share integer of the stack, for what could as well live in scratch space
---@return integer? scratch_size nil if that fails
local function assign_memory(all, with_scratch, stack_share)
  local homeless, stack, scratch, scratch_size = {}, {}, {}, SCRATCH_HEADER
  for index, lifetime in ipairs(all) do
    lifetime.rank, homeless[#homeless + 1] = index, not lifetime.variable.register and lifetime or nil
  end
  table.sort(homeless, function(a, b) return a.first < b.first or a.first == b.first and a.rank < b.rank end)
  for _, lifetime in ipairs(homeless) do
    local variable = lifetime.variable
    local size = ((variable.size or 8) + 7) // 8 * 8
    -- The verifier forgets what it knew of a value that passes through a map.
    local may_move = with_scratch and not lifetime.in_filter and variable.kind ~= "pointer"
      and not variable.tracked
    local start = not variable.indexed and fit(stack, lifetime, size, may_move and stack_share or STACK_SIZE)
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
  return assign_memory(all, with_scratch, STACK_SIZE // 2)
    or with_scratch and assign_memory(all, true, 0) or nil
end

return allocate
