-- Liveness analysis of the graph: each variable's live intervals, in which it holds something that will
-- be read. Time counts in "moments", two for each instruction: instruction n reads its operands up to
-- moment 2n - 1, overwrites registers at 2n if it is a call, and has its result from 2n + 1.
local lifetimes = {}

---@class perfbpf.compiler.Lifetime
---@field [integer] integer the first and last moment of each span, in no order
---@field variable perfbpf.compiler.Variable
---@field first integer
---@field last integer
---@field length integer
---@field uses number weighted by how often they run
---@field hints (integer|perfbpf.compiler.Variable)[] registers that would save a move
---@field rank integer breaks ties, so that the same function always gives the same code
---@field density number uses for each moment of its length
---@field in_filter? boolean
---@field written table<perfbpf.compiler.Block, integer> the last moment so far that each block sets it
---@field leaving table<perfbpf.compiler.Block, boolean> the blocks at whose end it is live (live-out)

---@class perfbpf.compiler.Extent
---@field first integer a block's first moment
---@field last integer
---@field predecessors perfbpf.compiler.Block[]

--- What a use in a rare block counts for, against 1 elsewhere.
local RARE_USE = 0.1
local NONE = {}

---@param lifetime perfbpf.compiler.Lifetime
---@param first integer
---@param last integer
local function add_span(lifetime, first, last)
  local count = #lifetime
  local latest_first, latest_last = lifetime[count - 1], lifetime[count]
  if latest_first == first then
    if last > latest_last then
      lifetime[count] = last
      lifetime.length = lifetime.length + last - latest_last
    end
  else
    lifetime[count + 1], lifetime[count + 2] = first, last
    lifetime.length = lifetime.length + last - first + 1
  end
  lifetime.first, lifetime.last = math.min(lifetime.first, first), math.max(lifetime.last, last)
end

--- Extends a lifetime from the start of a block back to wherever the variable is set.
---@param lifetime perfbpf.compiler.Lifetime
---@param block perfbpf.compiler.Block
---@param extents table<perfbpf.compiler.Block, perfbpf.compiler.Extent>
local function reach_back(lifetime, block, extents)
  local queue, leaving = { block }, lifetime.leaving
  for _, entered in ipairs(queue) do
    for _, earlier in ipairs(extents[entered].predecessors) do
      if not leaving[earlier] then
        local written, extent = lifetime.written[earlier], extents[earlier]
        leaving[earlier] = true
        if not written then
          queue[#queue + 1] = earlier
        end
        add_span(lifetime, written or extent.first, extent.last)
      end
    end
  end
end

---@param blocks perfbpf.compiler.Block[]
---@return table<perfbpf.compiler.Block, perfbpf.compiler.Extent>
local function measure_blocks(blocks)
  local extents, count = {}, 0
  for _, block in ipairs(blocks) do
    extents[block] = { first = 2 * count + 1, last = 2 * (count + #block), predecessors = {} }
    count = count + #block
  end
  for _, block in ipairs(blocks) do
    for _, following in ipairs { block[#block].yes, block[#block].no } do
      table.insert(extents[following].predecessors, block)
    end
  end
  return extents
end

---@param blocks perfbpf.compiler.Block[]
---@return perfbpf.compiler.Lifetime[]
---@return integer[] calls the moments at which R1 to R5 are lost
function lifetimes.of(blocks)
  local extents = measure_blocks(blocks)
  local all, by_variable, calls = {}, {}, {}
  local live_in = {} -- the reads of variables that are set in some other block, or in an earlier round
  local moment = 0
  local function touch(variable, block)
    local lifetime = by_variable[variable]
    if not lifetime then
      lifetime = {
        variable = variable, first = math.maxinteger, last = 0, length = 0, uses = 0, hints = {},
        written = {}, leaving = {}, in_filter = not block.in_body,
      }
      all[#all + 1] = lifetime
      by_variable[variable] = lifetime
    end
    lifetime.uses = lifetime.uses + (block.rare and RARE_USE or 1) * block.weight
    return lifetime
  end
  local function read(variable, block)
    local lifetime = touch(variable, block)
    add_span(lifetime, lifetime.written[block] or extents[block].first, moment - 1)
    if not lifetime.written[block] then
      live_in[#live_in + 1] = { lifetime = lifetime, block = block }
    end
    return lifetime
  end
  for _, block in ipairs(blocks) do
    for _, instruction in ipairs(block) do
      local to, is_call = instruction.to, instruction.op == "call"
      moment = moment + 2
      for position, operand in ipairs(instruction) do
        if type(operand) == "table" then
          local hints = read(operand, block).hints
          if is_call then
            hints[#hints + 1] = position -- argument n goes in Rn
          elseif position == 1 and to then
            hints[#hints + 1] = to -- BPF overwrites the first operand with the result
          end
          for _, buffer in ipairs(operand.holds or NONE) do
            read(buffer, block)
          end
        end
      end
      if to then
        local lifetime = touch(to, block)
        lifetime.written[block] = moment + 1
        add_span(lifetime, moment + 1, moment + 1)
        if not is_call and type(instruction[1]) == "table" then
          table.insert(lifetime.hints, instruction[1])
        end
        if instruction.op == "context" then
          table.insert(lifetime.hints, 1) -- the kernel passes ctx in R1
        end
      end
      if is_call then
        calls[#calls + 1] = moment
      end
    end
  end
  for _, use in ipairs(live_in) do
    reach_back(use.lifetime, use.block, extents)
  end
  return all, calls
end

return lifetimes
