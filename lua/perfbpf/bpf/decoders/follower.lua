-- Follows what some processes have mapped, and names their addresses as they stand at each moment.
local binaries = require "perfbpf.symbols.binaries"
local core = require "perfbpf.native"
local frame_rules = require "perfbpf.symbols.frame_rules"
local handle = require "perfbpf.util.handle"
local nameless = require "perfbpf.symbols.nameless"
local namers = require "perfbpf.symbols.namer"
local thread_starts = require "perfbpf.symbols.thread_starts"
local user_symbols = require "perfbpf.bpf.decoders.user_symbols"

local follower = {}

--- An address in one process. It outlasts the follower, and holds no file.
---@class perfbpf.bpf.Spot
---@field address integer
---@field frame perfbpf.Frame
---@field generated perfbpf.symbols.Location? of a JIT, whose name may come later
---@field cause string? why it has no name, as in symbols/nameless.lua
---@field place string? where that cause lies
---@field starts_thread boolean?
---@field hides_caller boolean?
---@field is_symbol boolean? it may be a variable's, and without a name its frame has none
---@field rivals table<string, integer>? the names of what lay there later, and from when

---@class perfbpf.bpf.Follower
---@field records perfbpf.bpf.MappingRecords? without them it knows only what /proc says
---@field takes_all boolean? every process that a record tells of
---@field has_lost boolean? records are missing, until `start_over`
---@field has_rivals boolean?
---@field closed boolean?
---@field private tells_programs boolean the stacks of two programs under one pid never share a value
---@field private namer perfbpf.symbols.Namer
---@field private processes perfbpf.symbols.Processes
---@field private spots table<integer, perfbpf.bpf.Spot[]> by pid, those that a later hit may still mean
---@field private ended table<integer, "exited"|"gone"> by pid
---@field private classes table<perfbpf.symbols.Location, table>
---@field private with_generated_code table<perfbpf.symbols.Process, true>
---@field private batch_since integer when the batch before this one was read
---@field private batch_until integer
local Follower = {}
Follower.__index = Follower

---@param records perfbpf.bpf.MappingRecords?
---@param tells_programs boolean
---@return perfbpf.bpf.Follower
function follower.new(records, tells_programs)
  local namer = namers.new()
  return setmetatable({
    records = records, tells_programs = tells_programs, namer = namer, processes = namer.processes,
    spots = {}, ended = {}, classes = {}, with_generated_code = {},
    batch_since = 0, batch_until = core.now(),
  }, Follower)
end

--- Begins a process with what it has mapped now.
---@param pid integer
function Follower:survey(pid)
  self.processes:begin(pid)
  self.spots[pid], self.ended[pid] = nil, nil
  if not self.processes:read_maps(pid) then
    self.ended[pid] = "exited"
  end
end

---@param pids integer[]
function Follower:include(pids)
  for _, pid in ipairs(pids) do
    if not self.processes.by_pid[pid] then
      self:survey(pid)
    end
  end
end

--- After records were lost, nothing that they could have changed is to be trusted.
function Follower:start_over()
  self.has_lost = nil
  for pid in pairs(self.processes.by_pid) do
    local spots = self.spots[pid]
    self:survey(pid)
    self.spots[pid] = spots
    self:find_rivals(self.processes:get(pid), self.batch_since, function() return true end)
  end
end

---@param pid integer
---@return perfbpf.symbols.Process? process
---@return boolean has_ended its main thread has, so the pid may be another's by now
function Follower:process(pid)
  return self.processes.by_pid[pid], self.ended[pid] ~= nil
end

---@private
---@param process perfbpf.symbols.Process
---@param spot perfbpf.bpf.Spot
---@return string?
function Follower:name_now(process, spot)
  if spot.is_symbol then
    return (user_symbols.at(self.namer.resolver, process, spot.address))
  end
  local location = self.namer:user_location(process, spot.address)
  return location and location.frame.name
end

--- A stack is sent once, so it must be remembered if its addresses come to mean other code.
---@private
---@param process perfbpf.symbols.Process
---@param time integer
---@param is_affected fun(spot: perfbpf.bpf.Spot): boolean?
function Follower:find_rivals(process, time, is_affected)
  for _, spot in ipairs(self.spots[process.pid] or {}) do
    local name = is_affected(spot) and self:name_now(process, spot)
    if name and name ~= (spot.generated or spot).frame.name then
      spot.rivals, self.has_rivals = spot.rivals or {}, true
      spot.rivals[name] = spot.rivals[name] or time
    end
  end
end

---@private
---@param record table an mmap2
---@param time integer
function Follower:map(record, time)
  local process = self.processes:get(record.pid)
  local memo = process.memo
  self.processes:apply(record)
  if process.memo ~= memo or not self.tells_programs then
    self:find_rivals(process, time, function(spot)
      return spot.is_symbol or math.ult(spot.address - record.addr, record.len)
    end)
  end
end

---@param record table records must come in order
---@param time integer
function Follower:apply(record, time)
  local pid, kind = record.pid, record.kind
  if not (self.takes_all or self.processes.by_pid[kind == "fork" and record.ppid or pid]) then
    self:remove(pid)
  elseif kind == "mmap2" then
    self:map(record, time)
  elseif kind == "exit" then
    self.ended[pid] = "exited"
  else
    self.processes:apply(record)
    self.ended[pid] = nil
    if self.tells_programs then
      self.spots[pid] = nil
    end
  end
end

---@param pid integer
function Follower:remove(pid)
  self.processes:remove(pid)
  self.spots[pid], self.ended[pid] = nil, nil
end

---@param spot perfbpf.bpf.Spot
---@return boolean
local function is_generated(spot)
  return spot.generated ~= nil
end

--- To be called before each batch of records and stacks, once the batch is fixed.
function Follower:begin_batch()
  local memos = {}
  self.batch_since, self.batch_until = self.batch_until, core.now()
  for process in pairs(self.with_generated_code) do
    memos[process] = process.memo
  end
  self.namer:refresh(true)
  for process, memo in pairs(memos) do
    if self.processes.by_pid[process.pid] ~= process then
      self.with_generated_code[process] = nil
    elseif process.memo ~= memo then
      self:find_rivals(process, self.batch_since, is_generated)
    end
  end
end

--- Drops the processes that were gone before this batch was read, as all their stacks have come.
function Follower:end_batch()
  for pid, state in pairs(self.ended) do
    if state == "gone" then
      self:remove(pid)
    elseif not core.stat("/proc/" .. pid) then
      self.ended[pid] = "gone"
    end
  end
end

---@private
---@param process perfbpf.symbols.Process
---@param spot perfbpf.bpf.Spot
---@return perfbpf.bpf.Spot
function Follower:watch(process, spot)
  self.spots[process.pid] = self.spots[process.pid] or {}
  table.insert(self.spots[process.pid], spot)
  return spot
end

--- The metatable of a location's spots. There is a spot for each process, so they share all they can.
---@param location perfbpf.symbols.Location
---@return table
local function class_of(location)
  local shared = {
    frame = location.frame, generated = location.process and location,
    starts_thread = thread_starts.is_known(location),
    hides_caller = core.has_libdw() and frame_rules.hides_caller(location),
  }
  if not shared.generated then
    shared.cause, shared.place = nameless.cause_of(location, {})
  end
  return { __index = shared }
end

--- Gives nil where no code is mapped.
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.bpf.Spot?
function Follower:code_at(process, address)
  local location = not process.memo[address] and self.namer:user_location(process, address)
  if location then
    self.classes[location] = self.classes[location] or class_of(location)
    process.memo[address] = self:watch(process, setmetatable({ address = address }, self.classes[location]))
    if location.process then
      self.with_generated_code[process] = true
    end
  end
  return process.memo[address]
end

--- The function or the variable at an address.
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.bpf.Spot
function Follower:symbol_at(process, address)
  local name, problem = user_symbols.at(self.namer.resolver, process, address)
  return self:watch(process, {
    address = address, is_symbol = true, frame = { kind = "user", name = name or ("0x%x"):format(address) },
    cause = problem and "unreadable", place = problem,
  })
end

--- The code's bytes in its file, where no breakpoint covers them.
---@param process perfbpf.symbols.Process
---@param address integer
---@param size integer
---@return string?
function Follower:bytes_at(process, address, size)
  local location = self.namer:user_location(process, address)
  local file = location and location.binary and binaries.file_of(location.binary)
  return location and file and file:read_at(location.address --[[@as integer]], size)
end

function Follower:close()
  if self.closed then
    return
  end
  self.closed = true
  local _ <close> = handle.finally(function() handle.close_all { self.namer, self.records } end)
  self.namer:finish()
end

return follower
