-- What a return's function uses of its call's entry. The uses are noted while it compiles. They make a plan,
-- which a program on the entry follows to save them, and a prologue to fetch them.
local Graph = require "perfbpf.compiler.graph"
local call_table = require "perfbpf.compiler.call_table"
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local task = require "perfbpf.compiler.builtins.task"

local entries = {}

--- Lowers one word, in the entry's program.
---@alias perfbpf.compiler.EntryReader fun(lowering: perfbpf.compiler.Lowering): any

--- What each entry saves.
---@class perfbpf.compiler.EntryPlan
---@field pairing perfbpf.compiler.Pairing
---@field names string[] of the words; plans with the same pairing and names are alike
---@field readers perfbpf.compiler.EntryReader[]
---@field site perfbpf.compiler.Site the script's first use, for the notes on losses

---@class perfbpf.compiler.EntrySource
---@field pairing fun(lowering: perfbpf.compiler.Lowering): perfbpf.compiler.Pairing
---@field table_for fun(plan: perfbpf.compiler.EntryPlan): perfbpf.compiler.CallTable

---@class perfbpf.compiler.EntryUse
---@field name string
---@field read perfbpf.compiler.EntryReader
---@field block perfbpf.compiler.Block
---@field load perfbpf.compiler.Instruction whose offset is set once the plan is known

---@class perfbpf.compiler.EntryUses
---@field [integer] perfbpf.compiler.EntryUse
---@field source perfbpf.compiler.EntrySource
---@field pairing perfbpf.compiler.Pairing
---@field saved perfbpf.compiler.Variable the buffer that the prologue fills

---@class perfbpf.compiler.Lowering
---@field entry_uses? perfbpf.compiler.EntryUses

local WORD, TIME = 8, "time"

--- Gives each word a place. A use in a loop's abandoned attempt needs none.
---@param lowering perfbpf.compiler.Lowering
---@param uses perfbpf.compiler.EntryUses
---@return perfbpf.compiler.EntryPlan? plan nil if nothing is used after all
---@return table<string, integer> offsets
local function plan_of(lowering, uses)
  local is_reachable, offsets = {}, {}
  local plan = { pairing = uses.pairing, names = {}, readers = {} }
  for _, block in ipairs(lowering.graph:reachable()) do
    is_reachable[block] = true
  end
  for _, use in ipairs(uses) do
    if is_reachable[use.block] and not offsets[use.name] then
      offsets[use.name], plan.site = #plan.names * WORD, plan.site or use.load.site
      table.insert(plan.names, use.name)
      table.insert(plan.readers, use.read)
    end
    use.load.offset = offsets[use.name] or 0
  end
  return plan.site and plan, offsets
end

---@param lowering perfbpf.compiler.Lowering
local function prologue(lowering)
  local graph, uses = lowering.graph, assert(lowering.entry_uses)
  local start = graph.block
  local plan, offsets = plan_of(lowering, uses)
  if not plan then
    return
  end
  graph.block, graph.site, uses.saved.size = start, plan.site, #plan.names * WORD
  graph:emit { op = "allocate", to = uses.saved }
  local now = offsets[TIME] and task.time(lowering)
  local calls = uses.source.table_for(plan)
  table.insert(lowering.companions, calls.companion)
  call_table.take(lowering, calls, { base = uses.saved, offset = 0 })
  if now then
    local time = { base = uses.saved, offset = offsets[TIME] }
    memory.store(graph, time, WORD, integers.alu(graph, "sub", now, memory.load(graph, time, WORD)))
  end
end

--- The word that `read` gave at the entry.
---@param lowering perfbpf.compiler.Lowering
---@param source perfbpf.compiler.EntrySource
---@param name string tells the word from others
---@param read perfbpf.compiler.EntryReader
---@return perfbpf.compiler.Variable
function entries.word(lowering, source, name, read)
  local graph = lowering.graph
  local uses = lowering.entry_uses
    or { source = source, pairing = source.pairing(lowering), saved = Graph.variable("buffer") }
  lowering.entry_uses, lowering.prologue = uses, prologue
  local load = { op = "load", size = WORD, offset = 0, uses.saved }
  table.insert(uses, { name = name, read = read, block = graph.block, load = load })
  return graph:integer(load)
end

--- The prologue turns the entry's time into this, so it is the same wherever the function asks.
---@param lowering perfbpf.compiler.Lowering
---@param source perfbpf.compiler.EntrySource
---@return perfbpf.compiler.Operand
function entries.duration(lowering, source)
  return (entries.word(lowering, source, TIME, task.time))
end

return entries
