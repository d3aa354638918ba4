-- Folds samples into a tree of stacks as they arrive, so that memory follows the number of distinct
-- stacks and little is left to do at the end.
local abi = require "perfbpf.event.abi"

local collector = {}

local CONTEXT_KERNEL, CONTEXT_USER, CONTEXT_MAX = abi.CONTEXT.kernel, abi.CONTEXT.user, abi.CONTEXT.max
local CONTEXTS = { kernel = CONTEXT_KERNEL, user = CONTEXT_USER }
local SAMPLES, EVENTS = 1, 2

---@class perfbpf.tools.Trace
---@field locations perfbpf.symbols.Location[] the thread, then from the outermost call inwards
---@field samples integer
---@field events integer the sum of their periods

---@class perfbpf.tools.Collector
---@field namer perfbpf.symbols.Namer
---@field tree table by location, with each node's own samples and events at [1] and [2]
---@field samples integer
---@field events integer the sum of their periods
---@field period integer? that all samples share so far
---@field period_varies boolean?
---@field deepest integer how many addresses the kernel gives at most
---@field too_deep integer samples that had as many
---@field threads table<string, perfbpf.symbols.Location>
---@field by_tid table<integer, perfbpf.ProfiledThread>
---@field sampled_threads perfbpf.ProfiledThread[]
---@field scratch perfbpf.symbols.Location[]
local Collector = {}
Collector.__index = Collector

---@param namer perfbpf.symbols.Namer
---@param deepest integer
---@return perfbpf.tools.Collector
function collector.new(namer, deepest)
  return setmetatable({
    namer = namer, tree = {}, samples = 0, events = 0, deepest = deepest, too_deep = 0, threads = {},
    scratch = {}, by_tid = {}, sampled_threads = {},
  }, Collector)
end

--- A precise event's call chain starts where the interrupt came, some instructions past the cause.
--- Only `ip` is exact, so it takes the place of that address.
---@param record table a sample
local function start_chain_at_ip(record)
  local chain, context = record.callchain, CONTEXTS[record.cpumode]
  if not context or chain[1] == context and chain[2] == record.ip then
    return
  end
  -- From user space, the interrupt may have slipped into the kernel.
  while context == CONTEXT_USER and chain[1] and chain[1] ~= context do
    table.remove(chain, 1)
  end
  if chain[1] ~= context then
    table.move(chain, 1, #chain, 3)
  end
  chain[1], chain[2] = context, record.ip
end

--- Fills the scratch list from the innermost call outwards, and gives its length.
---@param record table a sample
---@return integer
function Collector:locate(record)
  local namer, found, chain = self.namer, self.scratch, record.callchain
  local process = namer.processes:get(record.pid)
  if record.ip then
    start_chain_at_ip(record)
  end
  local count, context, back = 0, nil, 0
  for index = 1, #chain do
    local address = chain[index]
    if address < 0 and address >= CONTEXT_MAX then
      context, back = address, 0
    else
      -- A return address may lie past the end of its caller, so step back into the call.
      address = address - back
      local location
      if context == CONTEXT_USER then
        location = process.memo[address] or namer:user_location(process, address)
        if not location and back == 1 then
          return count -- the frame pointer held something else, and the rest is noise
        elseif not location then
          location = namer:discover_location(process, record.tid, address)
        end
      elseif context == CONTEXT_KERNEL then
        location = namer.in_kernel[address] or namer:kernel_location(address)
      end
      count, back = count + 1, 1
      found[count] = location or namer:place("user")
    end
  end
  self.too_deep = self.too_deep + (count >= self.deepest and 1 or 0)
  return count
end

---@param record table a sample
---@return perfbpf.symbols.Location
function Collector:thread_of(record)
  local name = self.namer.processes:name_of(record.tid)
  self.threads[name] = self.threads[name] or self.namer:place("thread", nil, name)
  return self.threads[name]
end

--- Counts a sample whose stack is the first `count` locations of the scratch list.
---@param record table
---@param period integer
---@param count integer
function Collector:count(record, period, count)
  local node, found = self.tree, self.scratch
  if count == 0 then
    count, found[1] = 1, self.namer:place("user")
  end
  found[count + 1] = self:thread_of(record)
  for index = count + 1, 1, -1 do
    local child = node[found[index]]
    if not child then
      child = { 0, 0 }
      node[found[index]] = child
    end
    node = child
  end
  node[SAMPLES], node[EVENTS] = node[SAMPLES] + 1, node[EVENTS] + period
  local thread = self.by_tid[record.tid]
  if not thread then
    thread = { pid = record.pid, tid = record.tid, samples = 0, events = 0 }
    self.by_tid[record.tid], self.sampled_threads[#self.sampled_threads + 1] = thread, thread
  end
  thread.name = found[count + 1].frame.name
  thread.samples, thread.events = thread.samples + 1, thread.events + period
  if self.period and period ~= self.period then
    self.period_varies = true
  end
  self.period = period
  self.samples, self.events = self.samples + 1, self.events + period
end

---@param node table
---@param path perfbpf.symbols.Location[]
---@param depth integer
---@param traces perfbpf.tools.Trace[]
local function walk(node, path, depth, traces)
  if depth > 0 and node[SAMPLES] > 0 then
    local locations = table.move(path, 1, depth, 1, {})
    traces[#traces + 1] = { locations = locations, samples = node[SAMPLES], events = node[EVENTS] }
  end
  for location, child in next, node do
    if location ~= SAMPLES and location ~= EVENTS then
      path[depth + 1] = location
      walk(child, path, depth + 1, traces)
    end
  end
end

---@return perfbpf.tools.SampleTree
function Collector:flat_tree()
  local tree = { size = 0, parent = {}, location = {}, samples = {}, events = {} }
  local nodes, above = { [0] = self.tree }, 0
  while nodes[above] do
    for location, child in next, nodes[above] do
      if location ~= SAMPLES and location ~= EVENTS then
        local node = tree.size + 1
        tree.size, nodes[node], tree.parent[node], tree.location[node] = node, child, above, location
        tree.samples[node], tree.events[node] = child[SAMPLES], child[EVENTS]
      end
    end
    above = above + 1
  end
  return tree
end

---@return perfbpf.tools.Trace[]
function Collector:traces()
  local traces = {}
  walk(self.tree, {}, 0, traces)
  return traces
end

return collector
