-- Merges the kernel's counts, the ring's records and the system calls, so that each sample is charged
-- to what lay at its address just then. Samples need no order among themselves: each must only come
-- after the changes to mappings that preceded it, and before those that followed.
local STOP = require "perfbpf.records.stop"
local STRIDE = require("perfbpf.tools.memory.counter").STRIDE
local core = require "perfbpf.native"
local processes = require "perfbpf.symbols.processes"
local regions = require "perfbpf.tools.memory.regions"

local collector = {}

---@class perfbpf.memory.Inputs
---@field reader perfbpf.Reader
---@field counter perfbpf.memory.Counter?
---@field changes perfbpf.memory.Changes?

---@class perfbpf.memory.Collector: perfbpf.memory.Inputs
---@field unaddressed integer samples that had no data address
---@field private chosen perfbpf.memory.Choice
---@field private tally perfbpf.memory.Tally
---@field private known perfbpf.symbols.Processes
---@field private horizon number all of the kernel's counts up to this time are at hand
---@field private held_back function? deals with the first record that lay beyond the horizon
---@field private unsorted function? iterates over the counts that are not yet in `entries`
---@field private entries perfbpf.memory.Entry[] the earliest last
---@field private calls perfbpf.memory.Call[] the earliest last
---@field private calls_taken_at number all the earlier ones are in `calls`, or done with
local Collector = {}
Collector.__index = Collector

---@param a { time: integer }
---@param b { time: integer }
---@return boolean
local function is_later(a, b)
  return a.time > b.time
end

---@private
---@param key perfbpf.memory.Key
---@param entry perfbpf.memory.Entry
function Collector:add_entry(key, entry)
  local tally = self.tally
  local totals = tally:enter(key.pid, entry.time)
  tally:add_code(totals, key.tid, key.ip, tally:add_pages(totals, key.address, STRIDE, entry.counts))
end

--- Adds the kernel's counts up to a time. Only here, before a change, must they be sorted.
---@private
---@param time number
function Collector:count_until(time)
  local entries = self.entries
  if self.unsorted then
    for key, entry in self.unsorted do
      entry.key = key
      entries[#entries + 1] = entry
    end
    table.sort(entries, is_later)
    self.unsorted = nil
  end
  while entries[1] and entries[#entries].time <= time do
    local entry = table.remove(entries)
    self:add_entry(entry.key, entry)
  end
end

---@private
---@param process perfbpf.symbols.Process
---@param call perfbpf.memory.Call
function Collector:add_call(process, call)
  self:count_until(call.time)
  if call.from == 0 then
    return regions.allocate(self.known, process, call)
  end
  local old, new = regions.move(self.known, process, call)
  if old and new then
    self.tally:carry_over(process, old, new)
  end
end

--- Follows the system calls up to a time.
---@private
---@param time number
function Collector:follow_until(time)
  local calls = self.calls
  if time > self.calls_taken_at then
    self.calls_taken_at = core.now()
    for _, call in self.changes.calls:drain() do
      calls[#calls + 1] = call
    end
    table.sort(calls, is_later)
  end
  while calls[1] and calls[#calls].time <= time do
    local call = table.remove(calls)
    if self.known.by_pid[call.pid] then
      self:add_call(self.known.by_pid[call.pid], call)
    end
  end
end

---@private
---@param record table of a change to a process or its mappings
---@return any
function Collector:add_change(record)
  local time = record.sample_id and record.sample_id.time or 0 -- an old recording may not say
  if time > self.horizon then
    self.held_back = function() self:add_change(record) end
    return STOP
  end
  self:follow_until(time)
  self:count_until(time)
  if self.changes and record.kind == "mmap2" then
    regions.add_unjoined(self.known, record)
  else
    self.known:apply(record)
  end
  return nil
end

--- Adds one sample from the ring. Its last two fields are there only if the event has levels.
---@private
---@param time integer
---@param pid integer
---@param tid integer
---@param ip integer
---@param address integer
---@param source integer?
---@param cycles integer?
function Collector:add_sample(time, pid, tid, ip, address, source, cycles)
  local tally = self.tally
  local level = source and tally:level(source)
  if address == 0 then
    self.unaddressed = self.unaddressed + 1
  elseif not (level and level.is_hit and self.chosen.only_misses) then
    self:follow_until(time)
    local totals = tally:enter(pid, time)
    tally:add_data(totals, address, 1)
    tally:add_code(totals, tid, ip, 1)
    if level then
      tally:add_level(level, cycles or 0)
    end
  end
end

local FIELDS = { "time", "pid", "tid", "ip", "addr", "data_src.val", "weight" }

---@param chosen perfbpf.memory.Choice
---@return string ...
local function fields_of(chosen)
  if not chosen.has_levels then
    return table.unpack(FIELDS, 1, #FIELDS - 2)
  end
  return table.unpack(FIELDS, 1, chosen.lacks_latency and #FIELDS - 1 or #FIELDS)
end

---@private
function Collector:read_ring()
  local held_back, horizon = self.held_back, self.horizon
  self.held_back = nil
  if held_back then
    held_back()
  end
  local samples = self.reader:fields(fields_of(self.chosen))
  for time, pid, tid, ip, address, source, cycles in samples do
    if time and time > horizon then
      self.held_back = function() self:add_sample(time, pid, tid, ip, address, source, cycles) end
      break
    elseif time then -- a damaged sample has no fields, and the reader tells of it
      self:add_sample(time, pid, tid, ip, address, source, cycles)
    end
  end
end

--- Adds the rest of the counts, after the last change before the horizon.
---@private
function Collector:count_the_rest()
  local unsorted = self.unsorted
  self.unsorted = nil
  self:count_until(self.horizon)
  if unsorted then
    for key, entry in unsorted do
      if entry.time <= self.horizon then
        self:add_entry(key, entry)
      else
        entry.key = key
        self.entries[#self.entries + 1] = entry
      end
    end
  end
end

--- Adds up all that has happened so far.
function Collector:collect()
  local now = core.now()
  if self.counter then
    self.horizon, self.unsorted = now, self.counter:take()
  end
  self:read_ring()
  self:follow_until(now)
  self:count_the_rest()
end

---@param inputs perfbpf.memory.Inputs
---@param chosen perfbpf.memory.Choice
---@param tally perfbpf.memory.Tally
---@param known perfbpf.symbols.Processes
---@return perfbpf.memory.Collector
function collector.new(inputs, chosen, tally, known)
  local self = setmetatable({
    reader = inputs.reader, counter = inputs.counter, changes = inputs.changes, chosen = chosen,
    tally = tally, known = known, entries = {}, calls = {}, unaddressed = 0, horizon = math.huge,
    calls_taken_at = inputs.changes and 0 or math.huge,
  }, Collector)
  for _, kind in ipairs(processes.KINDS) do
    self.reader:on(kind, function(record) return self:add_change(record) end)
  end
  -- What already runs: a file that only its process can reach must be opened before that may exit.
  self:read_ring()
  return self
end

return collector
