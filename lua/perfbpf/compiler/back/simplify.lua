-- Dead-code elimination and jump threading. It also puts the blocks in the order in which they are emitted.
local simplify = {}

--- Where a jump to a block ends up, past blocks that only jump on.
---@param block perfbpf.compiler.Block
---@return perfbpf.compiler.Block
local function destination(block)
  while #block == 1 and block[1].op == "jump" and not block.gate do
    block = block[1].yes
  end
  return block
end

--- The reachable blocks in reverse postorder, with each branch's likelier side straight after it.
---@param entry perfbpf.compiler.Block
---@return perfbpf.compiler.Block[]
---@return boolean folded whether a branch turned out to have one destination
local function in_order(entry)
  local finished, seen, folded = {}, {}, false
  local function visit(block)
    seen[block] = true
    local last = block[#block]
    local yes = last.yes and destination(last.yes)
    local no = last.no and destination(last.no)
    if no and no == yes then
      last.op = "jump"
      last[1], last[2] = nil, nil
      no = nil
      folded = true
    end
    last.yes, last.no = yes, no
    -- The side that is visited last ends up first.
    if no and yes.rare and not no.rare then
      yes, no = no, yes
    end
    if no and not seen[no] then
      visit(no)
    end
    if yes and not seen[yes] then
      visit(yes)
    end
    finished[#finished + 1] = block
  end
  visit(entry)
  local blocks = {}
  for index = #finished, 1, -1 do
    blocks[#blocks + 1] = finished[index]
  end
  return blocks, folded
end

--- Marks the instructions that have an effect, and every variable and instruction that they depend on.
---@param blocks perfbpf.compiler.Block[]
---@return table<perfbpf.compiler.Instruction|perfbpf.compiler.Variable, boolean>
local function mark_needed(blocks)
  local needed, queue = {}, {}
  for _, block in ipairs(blocks) do
    for _, instruction in ipairs(block) do
      if instruction.effect or not instruction.to then
        needed[instruction] = true
        queue[#queue + 1] = instruction
      end
    end
  end
  for _, instruction in ipairs(queue) do
    for _, operand in ipairs(instruction) do
      if type(operand) == "table" and not needed[operand] then
        needed[operand] = true
        for _, definition in ipairs(operand.definitions) do
          needed[definition] = true
          queue[#queue + 1] = definition
        end
      end
    end
  end
  return needed
end

---@param blocks perfbpf.compiler.Block[]
---@return boolean emptied whether some block now only jumps
local function drop_unused(blocks)
  local needed = mark_needed(blocks)
  local emptied = false
  for _, block in ipairs(blocks) do
    local length, kept = #block, 0
    for index = 1, length do
      local instruction = block[index]
      block[index] = nil
      if needed[instruction] then
        if not needed[instruction.to] then
          instruction.to = nil
        end
        kept = kept + 1
        block[kept] = instruction
      end
    end
    if kept == 1 and length > 1 then
      emptied = true
    end
  end
  return emptied
end

--- Folds the branches that decide nothing. One whose result only the next one tests is free to go once
--- that has gone, so the sweep runs backwards, and a chain of any length takes only one.
---@param blocks perfbpf.compiler.Block[]
---@return boolean folded
local function fold_backwards(blocks)
  local uses, folded = {}, false
  local function count_uses(instruction, change)
    for _, operand in ipairs(instruction) do
      if type(operand) == "table" then
        uses[operand] = (uses[operand] or 0) + change
      end
    end
  end
  for _, block in ipairs(blocks) do
    for _, instruction in ipairs(block) do
      count_uses(instruction, 1)
    end
  end
  for position = #blocks, 1, -1 do
    local block = blocks[position]
    local last = block[#block]
    last.yes, last.no = last.yes and destination(last.yes), last.no and destination(last.no)
    if last.no and last.no == last.yes then
      count_uses(last, -1)
      last.op, last.no, last[1], last[2] = "jump", nil, nil, nil
      folded = true
    end
    local kept = {}
    for index = #block, 1, -1 do
      local instruction = table.remove(block, index)
      if instruction.to and not instruction.effect and (uses[instruction.to] or 0) == 0 then
        count_uses(instruction, -1)
      else
        kept[#kept + 1] = instruction
      end
    end
    for index = #kept, 1, -1 do
      block[#block + 1] = kept[index]
    end
  end
  return folded
end

---@param graph perfbpf.compiler.Graph
---@return perfbpf.compiler.Block[]
function simplify.blocks(graph)
  local blocks = in_order(graph.entry)
  -- An emptied block may fold a branch, and a folded branch may leave its operands unused.
  local changed = true
  while changed and drop_unused(blocks) do
    local folded = fold_backwards(blocks)
    blocks, changed = in_order(graph.entry)
    changed = changed or folded
  end
  return blocks
end

return simplify
