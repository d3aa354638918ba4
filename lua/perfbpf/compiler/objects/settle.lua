-- Acts on the markers that the front end left about objects, and takes them out of the graph.
local settle = {}

local THROUGH_POINTER = { load = true, store = true, atomic_add = true, address = true }

---@param blocks perfbpf.compiler.Block[]
---@return table<string, perfbpf.compiler.Marker[]> markers by event
local function markers_in(blocks)
  local markers = { hold = {}, use = {}, change = {}, share = {}, replace = {}, replaced = {} }
  for _, block in ipairs(blocks) do
    for _, instruction in ipairs(block) do
      if instruction.op == "marker" then
        ---@cast instruction perfbpf.compiler.Marker
        table.insert(markers[instruction.event], instruction)
      end
    end
  end
  return markers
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
  if graph.markers == 0 then
    return
  end
  local blocks = graph:reachable()
  local markers = markers_in(blocks)
  if markers.share[1] and markers.change[1] then
    require("perfbpf.compiler.objects.sharing").check(lowering, blocks, markers)
  end
  if markers.replace[1] and markers.hold[1] then
    require("perfbpf.compiler.objects.detach").held_objects(lowering, blocks, markers)
    blocks = graph:reachable()
  end
  for _, block in ipairs(blocks) do
    local length, kept = #block, 0
    for index = 1, length do
      local instruction = block[index]
      block[index] = nil
      if instruction.op ~= "marker" then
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
