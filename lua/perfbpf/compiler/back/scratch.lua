-- Per-CPU scratch space, for what does not fit in the 512-byte stack. A run can be preempted or
-- interrupted by another on the same CPU, so there are several slots, and each run claims one.
local allocate = require "perfbpf.compiler.back.allocate"
local memory = require "perfbpf.compiler.memory"

local scratch = {}

local SLOTS = 4

--- The kernel's limit for a per-CPU value.
scratch.LARGEST = 32768

---@param graph perfbpf.compiler.Graph
---@param pointer perfbpf.compiler.Variable
---@param amount integer
---@return perfbpf.compiler.Instruction
local function change_users(graph, pointer, amount)
  return graph:emit { op = "atomic_add", size = 8, offset = 0, pointer, amount }
end

--- Makes the body claim a slot before it starts, and give it back wherever it ends. Linux 5.10 has
--- no atomic that returns a value: a run adds itself, and owns the slot if it then counts one user.
---@param lowering perfbpf.compiler.Lowering
---@param blocks perfbpf.compiler.Block[]
---@param gate perfbpf.compiler.Block leads from the filter to the body, and holds only that jump
---@return perfbpf.compiler.Map map whose `value` is to be set once its size is known
function scratch.claim(lowering, blocks, gate)
  local graph, jump = lowering.graph, table.remove(gate)
  local slots = { type = "percpu_array", name = "scratch", max_entries = SLOTS }
  local pointer = graph.variable("pointer")
  pointer.register, pointer.fixed = allocate.SCRATCH_POINTER, true
  for _, block in ipairs(blocks) do
    if block.in_body and block[#block].op == "exit" then
      local exit = table.remove(block)
      graph.block, graph.site = block, exit.site
      change_users(graph, pointer, -1)
      graph:emit(exit)
    end
  end
  graph.block, graph.site, graph.in_body = gate, jump.site, nil
  local unavailable = {}
  for slot = 0, SLOTS - 1 do
    local key = graph:buffer(4)
    memory.store(graph, key, 4, slot)
    local map = graph:pointer { op = "map", map = slots }
    graph:emit { op = "call", helper = "map_lookup_elem", to = pointer, map, graph:address(key) }
    unavailable[#unavailable + 1] = graph:assume(pointer, "~=", 0)
    change_users(graph, pointer, 1)
    local busy = graph:assume(memory.load(graph, { base = pointer, offset = 0 }, 8), "==", 1)
    graph:jump(jump.yes)
    graph.block, busy.rare = busy, true
    change_users(graph, pointer, -1)
  end
  graph:join { graph.block, table.unpack(unavailable) }
  lowering:count_drop(("it needs scratch space, and %d other runs on its CPU had all of it"):format(SLOTS))
  graph:exit(lowering.context.default_result)
  return slots
end

return scratch
