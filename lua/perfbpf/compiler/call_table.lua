-- The calls that are under way: an entry puts its words in, and the return takes them out.
--
-- Nothing tells when a call is left for good, as when its process dies. So once the hash is full, calls go to
-- a spare one that forgets its oldest. Such calls never use up the room, nor push out one that began earlier.
local integers = require "perfbpf.compiler.integers"
local memory = require "perfbpf.compiler.memory"
local pairings = require "perfbpf.compiler.pairings"
local task = require "perfbpf.compiler.builtins.task"

local call_table = {}

---@class perfbpf.compiler.CallTable
---@field plan perfbpf.compiler.EntryPlan
---@field calls perfbpf.compiler.Map a hash
---@field spare perfbpf.compiler.Map an LRU hash
---@field crowded perfbpf.compiler.Map one word, which is set once `calls` has been full
---@field companion function attaches the entries

local alu = integers.alu
local WORD, ANY = 8, 0
local NO_CALL = -1 -- the number of a system call that has replaced its registers, as rt_sigreturn does
local FORGOTTEN = "a return's entry was not found, after more than %d calls had been under way or left "
  .. "unfinished; raise max_calls"
local REFUSED = "the kernel had no room for a call's entry at that moment"

--- What starts the word that a pairing may keep after the plan's: a system call's number, the thread that
--- is to return, or the count of tail calls.
---@param pairing perfbpf.compiler.Pairing
---@return perfbpf.compiler.EntryReader?
local function last_reader(pairing)
  if pairing.assume_tail_call then
    return function() return 0 end
  end
  return pairing.unreturned and task.tid or pairing.call_number
end

---@param plan perfbpf.compiler.EntryPlan
---@return integer
function call_table.value_words(plan)
  return #plan.names + (last_reader(plan.pairing) and 1 or 0)
end

---@param calls perfbpf.compiler.CallTable
---@param value perfbpf.compiler.Variable
---@return perfbpf.compiler.Place
local function last_word(calls, value)
  return { base = value, offset = #calls.plan.names * WORD }
end

---@param graph perfbpf.compiler.Graph
---@param words perfbpf.compiler.Operand[]
---@return perfbpf.compiler.Place
local function in_memory(graph, words)
  local place = graph:buffer(#words * WORD)
  for index, word in ipairs(words) do
    memory.store(graph, memory.at(place, (index - 1) * WORD), WORD, word)
  end
  return place
end

---@param graph perfbpf.compiler.Graph
---@param map perfbpf.compiler.Map
---@return perfbpf.compiler.Variable
local function pointer_to(graph, map)
  return graph:pointer { op = "map", map = map }
end

---@param graph perfbpf.compiler.Graph
---@param calls perfbpf.compiler.CallTable
---@return perfbpf.compiler.Place
local function crowded_flag(graph, calls)
  return { base = graph:pointer { op = "map_value", map = calls.crowded }, offset = 0 }
end

--- Goes on where either map has the key, and gives the block where neither has.
---@param graph perfbpf.compiler.Graph
---@param calls perfbpf.compiler.CallTable
---@param key perfbpf.compiler.Place
---@return perfbpf.compiler.Variable value
---@return perfbpf.compiler.Block missing
local function find(graph, calls, key)
  local blocks, values = {}, {}
  for index, map in ipairs { calls.calls, calls.spare } do
    values[index] =
      graph:pointer { op = "call", helper = "map_lookup_elem", pointer_to(graph, map), graph:address(key) }
    local missing = graph:assume(values[index], "~=", 0)
    blocks[index], graph.block, missing.rare = graph.block, missing, true
  end
  local missing = graph.block
  return graph:join(blocks, values) --[[@as perfbpf.compiler.Variable]], missing
end

--- Calls a helper on the hash, and on the spare if that fails. Gives the block where both fail.
---@param graph perfbpf.compiler.Graph
---@param calls perfbpf.compiler.CallTable
---@param call fun(map: perfbpf.compiler.Variable, is_spare: boolean): perfbpf.compiler.Variable status
---@return perfbpf.compiler.Block failed
local function on_either(graph, calls, call)
  local done = {}
  for index, map in ipairs { calls.calls, calls.spare } do
    local failed = graph:assume(call(pointer_to(graph, map), map == calls.spare), "==", 0)
    done[index], graph.block, failed.rare = graph.block, failed, true
  end
  local failed = graph.block
  graph:join(done)
  return failed
end

--- A function that is reached again by tail calls has several calls at one place, which return last first.
--- The first counts the others, and they differ in the key's low byte.
---@param graph perfbpf.compiler.Graph
---@param key perfbpf.compiler.Place
---@param count perfbpf.compiler.Operand
local function move_to_tail_call(graph, key, count)
  local position = alu(graph, "add", alu(graph, "band", count, pairings.DEEPEST - 1), 1)
  memory.store(graph, key, WORD, alu(graph, "bor", memory.load(graph, key, WORD), position))
end

---@param lowering perfbpf.compiler.Lowering
---@param calls perfbpf.compiler.CallTable
---@param key perfbpf.compiler.Place
local function push_tail_call(lowering, calls, key)
  local graph = lowering.graph
  local ordinary = calls.plan.pairing.assume_tail_call(lowering)
  graph.block.rare = true
  local first, missing = find(graph, calls, key)
  local count = alu(graph, "add", memory.load(graph, last_word(calls, first), WORD), 1)
  memory.store(graph, last_word(calls, first), WORD, count)
  move_to_tail_call(graph, key, count)
  graph:join { ordinary, missing, graph.block }
end

---@param graph perfbpf.compiler.Graph
---@param calls perfbpf.compiler.CallTable
---@param key perfbpf.compiler.Place
---@param first perfbpf.compiler.Variable
---@return perfbpf.compiler.Variable value of the latest call at that place
---@return perfbpf.compiler.Block missing
local function pop_tail_call(graph, calls, key, first)
  local count = memory.load(graph, last_word(calls, first), WORD)
  local ordinary = graph:assume(count, "~=", 0)
  graph.block.rare = true
  memory.store(graph, last_word(calls, first), WORD, alu(graph, "add", count, -1))
  move_to_tail_call(graph, key, count)
  local latest, missing = find(graph, calls, key)
  return graph:join({ ordinary, graph.block }, { first, latest }) --[[@as perfbpf.compiler.Variable]], missing
end

--- Lowers an entry's saving of its words.
---@param lowering perfbpf.compiler.Lowering
---@param calls perfbpf.compiler.CallTable
---@param words perfbpf.compiler.Operand[]
function call_table.put(lowering, calls, words)
  local graph, pairing = lowering.graph, calls.plan.pairing
  if pairing.admit then
    pairing.admit(lowering)
  end
  local read_last = last_reader(pairing)
  words[#words + 1] = read_last and read_last(lowering)
  local key, value = in_memory(graph, pairing.key(lowering, false)), in_memory(graph, words)
  if pairing.assume_tail_call then
    push_tail_call(lowering, calls, key)
  elseif pairing.unreturned then
    local _, is_free = find(graph, calls, key)
    lowering:count_drop(pairing.unreturned)
    graph:join { is_free, graph.block }
  end
  pairings.drop(lowering, on_either(graph, calls, function(map, is_spare)
    if is_spare then
      memory.store(graph, crowded_flag(graph, calls), WORD, 1)
    end
    return graph:status("map_update_elem", map, graph:address(key), graph:address(value), ANY)
  end), REFUSED)
end

--- Goes on unless the entry was that of another system call.
---@param lowering perfbpf.compiler.Lowering
---@param entered perfbpf.compiler.Operand
---@param number perfbpf.compiler.Operand
local function skip_other_calls(lowering, entered, number)
  local graph = lowering.graph
  local same = graph:assume(number, "~=", entered)
  local unnumbered = graph:assume(number, "~=", NO_CALL)
  graph:exit(lowering.context.default_result)
  graph:join { same, unnumbered }
end

--- Lowers a return's fetching of its entry's words. A run that finds none ends.
---@param lowering perfbpf.compiler.Lowering
---@param calls perfbpf.compiler.CallTable
---@param into perfbpf.compiler.Place
function call_table.take(lowering, calls, into)
  local graph, pairing = lowering.graph, calls.plan.pairing
  local key = in_memory(graph, pairing.key(lowering, true))
  local value, absent = find(graph, calls, key)
  local missing = { absent }
  if pairing.assume_tail_call then
    value, missing[2] = pop_tail_call(graph, calls, key, value)
  end
  memory.copy(graph, into, { base = value, offset = 0 }, #calls.plan.names * WORD)
  local entered = pairing.call_number and memory.load(graph, last_word(calls, value), WORD)
  -- This fails if the spare has given the value to another call meanwhile.
  table.insert(missing, on_either(graph, calls, function(map)
    return graph:status("map_delete_elem", map, graph:address(key))
  end))
  local found = graph.block
  graph:join(missing)
  local is_crowded = graph:assume(memory.load(graph, crowded_flag(graph, calls), WORD), "==", 0)
  graph:exit(lowering.context.default_result)
  pairings.drop(lowering, is_crowded, FORGOTTEN:format(calls.calls.max_entries))
  graph.block = found
  if entered then
    skip_other_calls(lowering, entered, pairing.call_number(lowering))
  end
end

return call_table
