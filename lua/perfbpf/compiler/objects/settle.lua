-- Acts on the notes that the front end left about objects, and takes them out of the graph.
local settle = {}

local THROUGH_POINTER = { load = true, store = true, atomic_add = true, address = true }

---@param blocks perfbpf.compiler.Block[]
---@return table<string, perfbpf.compiler.Note[]> notes by event
local function notes_in(blocks)
  local notes = { hold = {}, use = {}, change = {}, share = {}, replace = {}, replaced = {} }
  for _, block in ipairs(blocks) do
    for _, instruction in ipairs(block) do
      if instruction.op == "note" then
        ---@cast instruction perfbpf.compiler.Note
        table.insert(notes[instruction.event], instruction)
      end
    end
  end
  return notes
end

--- A member has a pointer of its own in case it has to move. One that never does is reached through its
--- parent's pointer, at no cost.
---@param instruction perfbpf.compiler.Instruction
local function skip_member_pointers(instruction)
  local base = instruction[1]
  while base.of_member and #base.definitions == 1 do
    local definition = base.definitions[1]
    base, instruction.offset = definition[1], instruction.offset + definition.offset
  end
  instruction[1] = base
end

---@param lowering perfbpf.compiler.Lowering
function settle.objects(lowering)
  local graph = lowering.graph
  if graph.notes == 0 then
    return
  end
  local blocks = graph:reachable()
  local notes = notes_in(blocks)
  if notes.share[1] and notes.change[1] then
    require("perfbpf.compiler.objects.sharing").check(lowering, blocks, notes)
  end
  if notes.replace[1] and notes.hold[1] then
    require("perfbpf.compiler.objects.detach").held_objects(lowering, blocks, notes)
    blocks = graph:reachable()
  end
  for _, block in ipairs(blocks) do
    local length, kept = #block, 0
    for index = 1, length do
      local instruction = block[index]
      block[index] = nil
      if instruction.op ~= "note" then
        kept = kept + 1
        block[kept] = instruction
      end
      if THROUGH_POINTER[instruction.op] then
        skip_member_pointers(instruction)
      end
    end
  end
end

return settle
