-- When each variable holds something that will be read. Instruction n reads its operands up to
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
---@field density number
---@field in_filter? boolean
---@field written table<perfbpf.compiler.Block, integer> the last moment so far that each block sets it
---@field leaving table<perfbpf.compiler.Block, boolean> the blocks at whose end it is live

---@param lifetime perfbpf.compiler.Lifetime
---@param first integer
---@param last integer
local function add_span(lifetime, first, last)
  local count = #lifetime
  if lifetime[count - 1] == first then
    lifetime.length, lifetime[count] = lifetime.length + math.max(last - lifetime[count], 0),
      math.max(last, lifetime[count])
  else
    lifetime[count + 1], lifetime[count + 2] = first, last
    lifetime.length = lifetime.length + last - first + 1
  end
  lifetime.first, lifetime.last = math.min(lifetime.first, first), math.max(lifetime.last, last)
end

--- Extends a lifetime from the start of a block back to wherever the variable is set.
---@param lifetime perfbpf.compiler.Lifetime
---@param block perfbpf.compiler.Block
---@param extents table<perfbpf.compiler.Block, table>
local function reach_back(lifetime, block, extents)
  local queue, leaving = { block }, lifetime.leaving
  for _, entered in ipairs(queue) do
    for _, earlier in ipairs(extents[entered]) do
      if not leaving[earlier] then
        local written, extent = lifetime.written[earlier], extents[earlier]
        leaving[earlier], queue[#queue + 1] = true, not written and earlier or nil
        add_span(lifetime, written or extent.first, extent.last)
      end
    end
  end
end

--- Each block's first and last moment, with the blocks that lead to it as list items.
---@param blocks perfbpf.compiler.Block[]
---@return table<perfbpf.compiler.Block, table>
local function measure_blocks(blocks)
  local extents, count = {}, 0
  for _, block in ipairs(blocks) do
    extents[block], count = { first = 2 * count + 1, last = 2 * (count + #block) }, count + #block
  end
  for _, block in ipairs(blocks) do
    for _, following in ipairs { block[#block].yes, block[#block].no } do
      table.insert(extents[following], block)
    end
  end
  return extents
end

---@param blocks perfbpf.compiler.Block[]
---@return perfbpf.compiler.Lifetime[]
---@return integer[] calls the moments at which R1 to R5 are lost
function lifetimes.of(blocks)
  local extents, all, by_variable, calls, open, moment = measure_blocks(blocks), {}, {}, {}, {}, 0
  local function touch(variable, block)
    local lifetime = by_variable[variable]
    if not lifetime then
      lifetime = {
        variable = variable, first = math.maxinteger, last = 0, length = 0, uses = 0, hints = {},
        written = {}, leaving = {}, in_filter = not block.in_body,
      }
      all[#all + 1], by_variable[variable] = lifetime, lifetime
    end
    lifetime.uses = lifetime.uses + (block.rare and 0.1 or 1) * block.weight
    return lifetime
  end
  local function read(variable, block)
    local lifetime = touch(variable, block)
    add_span(lifetime, lifetime.written[block] or extents[block].first, moment - 1)
    if not lifetime.written[block] then
      open[#open + 1] = { lifetime, block }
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
          hints[#hints + 1] = is_call and position or position == 1 and to or nil
          if operand.holds then
            read(operand.holds, block)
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
        lifetime.hints[#lifetime.hints + 1] = instruction.op == "context" and 1 or nil
      end
      calls[#calls + 1] = is_call and moment or nil
    end
  end
  for _, use in ipairs(open) do
    reach_back(use[1], use[2], extents)
  end
  return all, calls
end

return lifetimes
