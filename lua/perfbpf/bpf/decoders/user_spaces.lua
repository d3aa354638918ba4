-- The followers that the open links need. Their records and the user stacks are taken in order of time, so
-- that each stack is named from what its process had mapped just then.
local core = require "perfbpf.native"
local followers = require "perfbpf.bpf.decoders.follower"
local handle = require "perfbpf.util.handle"
local mapping_records = require "perfbpf.bpf.decoders.mapping_records"
local proc = require "perfbpf.system.proc"
local targets = require "perfbpf.system.target"
local user_stacks = require "perfbpf.bpf.decoders.user_stacks"

local user_spaces = {}

local EVERYTHING = "everything"

--- A stack, or else a follower's record.
---@alias perfbpf.bpf.Happening { time: integer, serial: integer, record: table, follower: table? }

---@class perfbpf.bpf.UserSpaces
---@field has_rivals boolean? an address has come to mean other code
---@field private followers table<table|string, perfbpf.bpf.Follower> by held child, and one for all else
---@field private shares table<table|string, perfbpf.Share> of those
---@field private outsider perfbpf.bpf.Follower? asks /proc about the processes that none follows
---@field private queue perfbpf.bpf.Happening[]
---@field private serial integer
---@field private newest integer the latest time in the queue
---@field private tells_programs boolean
local Spaces = {}
Spaces.__index = Spaces

---@param tells_programs boolean
---@return perfbpf.bpf.UserSpaces
function user_spaces.new(tells_programs)
  return setmetatable({
    followers = {}, shares = {}, queue = {}, serial = 0, newest = 0, tells_programs = tells_programs,
  }, Spaces)
end

---@param target perfbpf.system.Target
---@return integer[]? pids nil if any process may belong to it
local function processes_of(target)
  if target.kind == "thread" then
    local status = proc.status(target.tid)
    return { status and status.pid }
  end
  return target.pids and targets.processes(target)
end

---@private
---@param key table|string
---@param followed perfbpf.system.Target
---@param catch_up fun()
---@return perfbpf.Share
function Spaces:share(key, followed, catch_up)
  local function open()
    local records, message, code = mapping_records.open(followed)
    self.followers[key] = records and followers.new(records, self.tells_programs)
    if not records then
      self.shares[key] = nil
    end
    return self.followers[key], message, code
  end
  local function close(follower)
    self.followers[key], self.shares[key] = nil, nil
    follower:close()
  end
  self.shares[key] = self.shares[key] or handle.shared(open, close, catch_up)
  return self.shares[key]
end

--- Follows a target until the result is closed. A held child gets events of its own. For what already
--- runs, one event on each CPU costs less than one for each thread and CPU, and misses no new thread.
---@param target perfbpf.system.Target
---@param catch_up fun()
---@return perfbpf.Lease?, string?, integer?
function Spaces:follow(target, catch_up)
  local is_held = targets.is_held(target)
  ---@type table|string, perfbpf.system.Target, integer[]?
  local key, followed, pids = EVERYTHING, targets.everything(), processes_of(target)
  if is_held then
    key, followed, pids = assert(target.child), targets.on_any_cpu(target), {}
  end
  local guard <close> = handle.guard()
  local lease, message, code = guard:hold(self:share(assert(key), followed, catch_up).lease())
  if not lease then
    return nil, message, code
  end
  catch_up()
  local follower = lease.subject
  follower.takes_all = follower.takes_all or is_held or not pids
  follower:include(pids or proc.processes())
  guard:release()
  return lease
end

---@param record table
---@param time integer
---@param follower perfbpf.bpf.Follower? nil for a stack
function Spaces:add(record, time, follower)
  self.serial, self.newest = self.serial + 1, math.max(self.newest, time)
  self.queue[#self.queue + 1] = { time = time, serial = self.serial, record = record, follower = follower }
end

---@return boolean
function Spaces:has_news()
  for _, follower in pairs(self.followers) do
    if follower.records:has_news() then
      return true
    end
  end
  return self.queue[1] ~= nil
end

--- Queues the followers' records.
---@return integer newest the time of the latest stack or record so far
function Spaces:read()
  for _, follower in pairs(self.followers) do
    if not follower.records:read(function(record, time) self:add(record, time, follower) end) then
      follower.has_lost = true
    end
  end
  return self.newest
end

---@private
---@param record perfbpf.bpf.StackRecord
---@param surveyed table<integer, true> the pids that the outsider has asked about in this batch
---@return perfbpf.bpf.StoredStack
function Spaces:locate(record, surveyed)
  local pid, chosen, doubt = record.pid, nil, "unfollowed"
  for _, follower in pairs(self.followers) do
    local process, has_ended = follower:process(pid)
    if process and not (chosen and has_ended) then
      chosen = follower
    end
    if follower.has_lost then
      doubt = "overrun"
    end
  end
  if chosen and pid ~= 0 then
    return user_stacks.locate(record, chosen, chosen.has_lost and "overrun" or nil)
  end
  self.outsider = self.outsider or followers.new(nil, true)
  if not surveyed[pid] then
    surveyed[pid] = true
    self.outsider:survey(pid)
  end
  if pid == core.getpid() then
    return user_stacks.locate(record, self.outsider, nil)
  end
  return user_stacks.locate(record, self.outsider, pid == 0 and "namespace" or doubt)
end

--- The last to happen comes first. Where the clock is coarse, a mapping precedes a stack of the same time.
---@param a perfbpf.bpf.Happening
---@param b perfbpf.bpf.Happening
---@return boolean
local function is_later(a, b)
  if a.time ~= b.time then
    return a.time > b.time
  elseif (a.follower == nil) ~= (b.follower == nil) then
    return a.follower == nil
  end
  return a.serial > b.serial
end

--- Works through the queue as far as a time.
---@param horizon integer all that led up to it has been read
---@param keep fun(hash: integer, stack: perfbpf.bpf.StoredStack)
function Spaces:advance(horizon, keep)
  local queue, surveyed = self.queue, {}
  table.sort(queue, is_later)
  for _, follower in pairs(self.followers) do
    follower:begin_batch()
  end
  while queue[1] and queue[#queue].time <= horizon do
    local next_one = queue[#queue]
    if not next_one.follower then
      keep(next_one.record.hash, self:locate(next_one.record, surveyed))
    elseif not next_one.follower.closed then
      next_one.follower:apply(next_one.record, next_one.time)
    end
    queue[#queue] = nil
  end
  for pid in pairs(surveyed) do
    self.outsider:remove(pid)
  end
  for key, follower in pairs(self.followers) do
    self.has_rivals = self.has_rivals or follower.has_rivals
    follower:end_batch()
    if follower.has_lost then
      follower:start_over()
      if key == EVERYTHING and follower.takes_all then
        follower:include(proc.processes())
      end
    end
  end
end

function Spaces:close()
  local all = { self.outsider }
  for _, follower in pairs(self.followers) do
    all[#all + 1] = follower
  end
  self.followers, self.shares, self.outsider, self.queue = {}, {}, nil, {}
  handle.close_all(all)
end

return user_spaces
