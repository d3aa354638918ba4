-- The kernel's records of forks, execs, exits and mappings of code.
local Set = require "perfbpf.perf.set"
local accounts = require "perfbpf.records.accounts"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local event = require "perfbpf.event"
local handle = require "perfbpf.util.handle"
local passes = require "perfbpf.records.passes"
local readers = require "perfbpf.records.reader"
local ring_size = require "perfbpf.records.ring_size"

local mapping_records = {}

local SIDE_BAND = { "dummy:u", mmap = true, mmap2 = true, comm = true, comm_exec = true, task = true }
local ALL_RINGS_BYTES = 16 << 20

--- The most for one CPU. A process takes about 1 KiB, and a script may be away for long, as at a prompt.
mapping_records.ring_bytes = 2 << 20

---@class perfbpf.bpf.MappingRecords
---@field private set perfbpf.Set
---@field private reader perfbpf.Reader
---@field private state perfbpf.records.State
---@field private losses integer grows when a ring has been full
local Records = {}
Records.__index = Records

--- Only root may lock more than the usual.
---@return integer? pages
local function pages()
  local share = math.max(ALL_RINGS_BYTES // ring_size.round_up(#cpus.online()), ring_size.MODEST_BYTES)
  return core.geteuid() == 0 and ring_size.pages_for(math.min(mapping_records.ring_bytes, share)) or nil
end

---@param target perfbpf.system.Target
---@return perfbpf.bpf.MappingRecords?, string?, integer?
function mapping_records.open(target)
  local specs = assert(event.parse(SIDE_BAND, { target = target }))
  local guard <close> = handle.guard()
  local set, message, code = guard:hold(Set.open(specs, target, { only_throttles = true, pages = pages() }))
  if not set and ring_size.was_too_large(message, code) then
    set, message, code = guard:hold(Set.open(specs, target, { only_throttles = true }))
  end
  local reader
  if set then
    reader, message, code = set:reader()
  end
  if not reader then
    return nil, "cannot follow the mappings by which user addresses are named: " .. message, code
  end
  local state = assert(readers.state_of(reader))
  accounts.leave_losses_unsaid(state)
  guard:release()
  return setmetatable({ set = set, reader = reader, state = state, losses = 0 }, Records)
end

---@return boolean
function Records:has_news()
  return not self.state.cursor:is_closed() and (passes.has_records(self.state))
end

--- Threads that come, go and change their names leave their process's addresses as they are.
---@type table<string, fun(record: table): boolean>
local MATTERS = {
  mmap2 = function() return true end,
  comm = function(record) return record.exec end,
  fork = function(record) return record.pid ~= record.ppid end,
  exit = function(record) return record.pid == record.tid end,
}

--- Takes what is in the rings, in no order.
---@param take fun(record: table, time: integer)
---@return boolean is_complete false if records may have been lost since the last call
function Records:read(take)
  if not self:has_news() then
    return true
  end
  for record in self.reader:records() do
    if MATTERS[record.kind] and MATTERS[record.kind](record) then
      take(record, record.sample_id.time)
    end
  end
  local before, losses = self.losses, 0
  for _, ring in ipairs(self.state.rings) do
    losses = losses + ring.native:tally().full_at
  end
  self.losses = losses
  return losses == before
end

function Records:close()
  self.set:close()
end

return mapping_records
