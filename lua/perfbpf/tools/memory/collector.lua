-- Brings the kernel's counts, the ring's records and the mremaps into one order of time, so that
-- each sample is charged to what lay at its address just then.
local core = require "perfbpf.native"
local regions = require "perfbpf.tools.memory.regions"
local STRIDE = require("perfbpf.tools.memory.counter").STRIDE

local collector = {}

---@class perfbpf.memory.Sources
---@field reader perfbpf.Reader
---@field counter perfbpf.memory.Counter?
---@field changes perfbpf.memory.Changes?

---@class perfbpf.memory.Collector: perfbpf.memory.Sources
---@field unaddressed integer samples that had no data address
---@field private chosen perfbpf.memory.Choice
---@field private tally perfbpf.memory.Tally
---@field private known perfbpf.symbols.Processes
---@field private waiting (perfbpf.memory.Entry|perfbpf.memory.Move)[] the earliest last
---@field private moves_taken_at number all the earlier ones are waiting, or done with
local Collector = {}
Collector.__index = Collector

---@param sources perfbpf.memory.Sources
---@param chosen perfbpf.memory.Choice
---@param tally perfbpf.memory.Tally
---@param known perfbpf.symbols.Processes
---@return perfbpf.memory.Collector
function collector.new(sources, chosen, tally, known)
  local self = setmetatable({
    reader = sources.reader, counter = sources.counter, changes = sources.changes, chosen = chosen,
    tally = tally, known = known, waiting = {}, unaddressed = 0,
    moves_taken_at = sources.changes and 0 or math.huge,
  }, Collector)
  known:follow(self.reader, function(time) self:catch_up(time) end)
  return self
end

---@param a { time: integer }
---@param b { time: integer }
---@return boolean
local function is_later(a, b)
  return a.time > b.time
end

---@private
---@param items (perfbpf.memory.Entry|perfbpf.memory.Move)[]
function Collector:enqueue(items)
  if items[1] then
    table.sort(table.move(items, 1, #items, #self.waiting + 1, self.waiting), is_later)
  end
end

---@private
function Collector:take_moves()
  local moves = {}
  self.moves_taken_at = core.now()
  for _, move in self.changes.moves:drain() do
    moves[#moves + 1] = move
  end
  self:enqueue(moves)
end

---@private
---@param entry perfbpf.memory.Entry
function Collector:add_entry(entry)
  local tally, key, counts, sum = self.tally, entry.key, entry.counts, 0
  local totals = tally:enter(key.pid, entry.time)
  for page = 1, #counts do
    local count = counts[page]
    if count > 0 then
      tally:add_data(totals, key.address + (page - 1) * STRIDE, count)
      sum = sum + count
    end
  end
  tally:add_code(totals, key.tid, key.ip, sum)
end

--- Deals with what happened outside the ring, up to a time.
---@private
---@param time integer
function Collector:catch_up(time)
  if time > self.moves_taken_at then
    self:take_moves()
  end
  local waiting = self.waiting
  while waiting[1] and waiting[#waiting].time <= time do
    local item = table.remove(waiting)
    if item.key then
      self:add_entry(item)
    else
      regions.move(self.known, item)
    end
  end
end

---@private
function Collector:read_ring()
  local tally, only_misses, fields = self.tally, self.chosen.only_misses, { "time", "pid", "tid", "ip", "addr" }
  if self.chosen.has_levels then
    fields[6], fields[7] = "data_src.val", "weight"
  end
  for time, pid, tid, ip, address, source, cycles in self.reader:fields(table.unpack(fields)) do
    local level = source and tally:level(source)
    if address == 0 then
      self.unaddressed = self.unaddressed + 1
    elseif not (only_misses and level.is_hit) then
      self:catch_up(time)
      local totals = tally:enter(pid, time)
      tally:add_data(totals, address, 1)
      tally:add_code(totals, tid, ip, 1)
      if level then
        tally:add_level(level, cycles)
      end
    end
  end
end

--- Adds up all that has happened so far. Meanwhile the kernel counts nothing, or a count might be
--- left behind that is older than a record which has been read.
function Collector:collect()
  if self.counter then
    self:enqueue(self.counter:take())
  end
  local now = core.now()
  self:read_ring()
  self:catch_up(now)
  if self.counter then
    self.counter:resume(self.tally.began)
  end
end

--- Collects, unless the kernel's counts are all that is new.
function Collector:tend()
  if self.reader:wait(0) or self.changes and self.changes.moves:peek() then
    self:collect()
  end
end

return collector
