-- Folds samples into a tree of stacks as they arrive, so that memory follows the number of distinct
-- stacks and little is left to do at the end. The folder, in C, does that, and asks here about each
-- address and thread that it meets for the first time.
local core = require "perfbpf.native"
local frame_rules = require "perfbpf.symbols.frame_rules"
local linux = require "perfbpf.system.linux"
local readers = require "perfbpf.records.reader"
local synthetic_sample = require "perfbpf.tools.profile.synthetic_sample"
local thread_starts = require "perfbpf.symbols.thread_starts"

local collector = {}

local NO_WAY_OUT = {}

--- Hears of a sample in place of its being counted. `n` is its event's place in the set.
---@alias perfbpf.tools.OnStack fun(node: integer, tid: integer, time: integer, period: integer, n: integer)

---@class perfbpf.tools.Collector
---@field namer perfbpf.symbols.Namer
---@field unwinding perfbpf.tools.Unwinding
---@field deepest integer how many addresses the kernel's chain has at most
---@field entries table<perfbpf.symbols.Location, true> those at which a thread begins
---@field with_rules table<perfbpf.symbols.Location, true> those that an unwind table leads out of
---@field truncated perfbpf.symbols.Location marks where a stack was deeper than its copy
---@field unknown perfbpf.symbols.Location marks code in no mapping, or callers that the kernel did not copy
---@field package folder perfbpf.core.StackFolder
---@field package locations perfbpf.symbols.Location[] by spot
---@field package spots table<perfbpf.symbols.Location, integer>
---@field private cursor perfbpf.core.Cursor
local Collector = {}
Collector.__index = Collector

---@param namer perfbpf.symbols.Namer
---@param unwinding perfbpf.tools.Unwinding
---@param deepest integer
---@param fixed_period integer of the samples that do not say theirs
---@return perfbpf.tools.Collector
function collector.new(namer, unwinding, deepest, fixed_period)
  local unknown, truncated = namer:place("user"), namer:place("user", nil, "[truncated]")
  local folder = core.stack_folder(unwinding.machine or linux.architecture(), deepest, fixed_period)
  namer.processes.on_new_addresses = function(pid) folder:forget_addresses(pid) end
  namer.processes.on_new_name = function(tid) folder:forget_thread(tid) end
  return setmetatable({
    namer = namer, unwinding = unwinding, deepest = deepest, folder = folder, entries = {},
    with_rules = {}, unknown = unknown, truncated = truncated,
    locations = { unknown, truncated }, spots = { [unknown] = 1, [truncated] = 2 },
  }, Collector)
end

--- The folder's number for a location.
---@private
---@param location perfbpf.symbols.Location
---@return integer
function Collector:spot_of(location)
  if not self.spots[location] then
    local way_out = self.unwinding.stack_size and frame_rules.way_out_of(location) or NO_WAY_OUT
    local is_entry = way_out.kind == "outermost" or thread_starts.is_known(location)
    local spot = self.folder:add_spot(way_out.rule, is_entry, way_out.is_rule_for_leaves)
    if way_out.kind == "signal" then
      location.frame = self.namer:frame("user", location.frame.module, "[signal]")
    end
    self.spots[location], self.locations[spot], self.entries[location] = spot, location, is_entry or nil
    self.with_rules[location] = way_out.rule and not way_out.is_rule_for_leaves or nil
  end
  return self.spots[location]
end

---@private
---@param question "kernel"|"user"|"interrupted"|"caller"|"thread"
---@param address integer
---@param tid integer
---@param pid integer
---@return perfbpf.symbols.Location? location nil for a return address that is noise
---@return boolean is_lasting
function Collector:look_up(question, address, tid, pid)
  local namer = self.namer
  if question == "kernel" then
    return namer.in_kernel[address] or namer:kernel_location(address), true
  elseif question == "thread" then
    return namer:place("thread", nil, namer.processes:name_of(tid)), true
  end
  local process = namer.processes:get(pid)
  local location = namer:user_location(process, address)
  if location or question == "caller" then
    return location, true
  elseif question == "interrupted" and process.is_in_exec then
    -- The registers are still the old program's, and /proc may by now show a later one.
    return self.unknown, false
  end
  return namer:discover_location(process, tid, address), false
end

--- Answers the folder until it has found its sample's stack. Gives what `on_stack` takes, unless the
--- folder has counted the sample.
---@private
---@param question string?
---@param ... integer
---@return integer ...
function Collector:answer(question, ...)
  if not question or question == "node" then
    return ...
  end
  local location, is_lasting = self:look_up(question, ...)
  return self:answer(self.folder:answer(location and self:spot_of(location), is_lasting))
end

--- Takes all the records of an ordered reader.
---@param reader perfbpf.Reader
---@param on_stack? perfbpf.tools.OnStack
function Collector:follow(reader, on_stack)
  local folder, namer = self.folder, self.namer
  self.cursor = readers.read_in_bulk(reader, function(has_caught_up)
    self:leave_rings()
    namer:refresh(has_caught_up)
  end)
  namer:follow(reader, function() folder:forget_addresses() end)
  folder:follow(self.cursor, on_stack ~= nil)
  local deliver = on_stack or function() end
  reader:on("sample", function() deliver(self:answer(folder:pending())) end)
  if self.unwinding.stack_size then
    self.cursor:start_keeper()
  end
end

--- Lets the keeper's thread empty the rings until they are next read.
function Collector:leave_rings()
  self.cursor:leave()
end

--- Folds all that is in the rings, whose events must be disabled.
---@param reader perfbpf.Reader
function Collector:drain(reader)
  repeat
    local seen = self:seen()
  until reader:poll(0) == 0 and self:seen() == seen
end

--- How many samples have arrived.
---@return integer
function Collector:seen()
  return (self.folder:tally())
end

---@param node integer
---@param tid integer
---@param samples integer
---@param events integer
function Collector:add(node, tid, samples, events)
  self.folder:add(node, tid, samples, events)
end

---@param node integer 0 for the parent of the threads
---@param location perfbpf.symbols.Location
---@return integer node
function Collector:child(node, location)
  return self.folder:child(node, self:spot_of(location))
end

---@param node integer
---@return integer parent
---@return perfbpf.symbols.Location location the node's own
function Collector:parent(node)
  local parent, spot = self.folder:node(node)
  return parent, self.locations[spot]
end

--- The node of a stack that no sample brought.
---@param thread perfbpf.tools.Snapshot
---@return integer node
function Collector:unwind(thread)
  return (self:answer(self.folder:take(synthetic_sample.of(thread, self.unwinding.stack_size))))
end

--- What was counted.
---@class perfbpf.tools.Counted
---@field tree perfbpf.tools.SampleTree
---@field threads perfbpf.ProfiledThread[]
---@field samples integer
---@field events integer the sum of their periods
---@field period_varies boolean
---@field is_timed boolean? stacks weigh by their `events`, which are nanoseconds
---@field full_chains integer samples with no copy of the stack whose chain reached the kernel's limit

--- A thread that was renamed is listed once for each name.
---@private
---@return perfbpf.ProfiledThread[]
function Collector:threads()
  local threads = {}
  for number = 1, math.maxinteger do
    local pid, tid, root, samples, events = self.folder:thread(number)
    if not pid then
      break
    elseif samples > 0 or events > 0 then
      local name = select(2, self:parent(root)).frame.name
      threads[#threads + 1] = { pid = pid, tid = tid, name = name, samples = samples, events = events }
    end
  end
  return threads
end

---@return perfbpf.tools.Counted
function Collector:counted()
  local parent, location, samples, events = self.folder:tree(self.locations)
  local _, full_chains, period_varies = self.folder:tally()
  local counted = {
    tree = { size = #parent, parent = parent, location = location, samples = samples, events = events },
    threads = self:threads(), samples = 0, events = 0, period_varies = period_varies,
    full_chains = full_chains,
  }
  for node = 1, #parent do
    counted.samples, counted.events = counted.samples + samples[node], counted.events + events[node]
  end
  return counted
end

function Collector:close()
  self.folder:close()
end

return collector
