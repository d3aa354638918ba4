-- Counts samples in the kernel. An entry covers one thread, one instruction, one slice of time, and
-- one offset in each of 16 pages in a row, so it loses nothing that any row needs. Samples that find
-- the map full or paused go to the ring instead.
local Map = require "perfbpf.bpf.map"
local core = require "perfbpf.native"
local k = require "perfbpf.kernel.k"
local timeline = require "perfbpf.tools.memory.timeline"

local counter = {}

local PAGE_SHIFT, PAGES = 12, 16
local PAGE_BITS = (PAGES - 1) << PAGE_SHIFT
local MOST_ENTRIES = 1 << 14

---@class perfbpf.memory.Entry
---@field time integer of its last sample
---@field key { address: integer, ip: integer, pid: integer, tid: integer }
---@field counts integer[] at `address`, and at each `counter.STRIDE` above

counter.STRIDE = 1 << PAGE_SHIFT

local MAPS = {
  entries = {
    type = "hash", name = "pb_memory", max_entries = MOST_ENTRIES,
    key = {
      { "address", "u64" }, { "ip", "u64" }, { "slice", "u64" }, { "pid", "u32" }, { "tid", "u32" },
      { "generation", "u64" },
    },
    value = { { "time", "u64" }, { "counts", ("u32[%d]"):format(PAGES) } },
  },
  -- When the run began; 0 while counting is paused.
  origin = { type = "array", value = "u64", max_entries = 1 },
  -- 1 while a CPU is in the program.
  busy = { type = "percpu_array", value = "u64", max_entries = 1 },
}

---@class perfbpf.memory.Counter
---@field program perfbpf.Program
---@field private maps table<string, perfbpf.Map>
local Counter = {}
Counter.__index = Counter

---@param maps table<string, perfbpf.Map>
---@param generation fun(pid: integer): integer
---@return fun(ctx: table): boolean
local function on_sample(maps, generation)
  local entries, origin, busy, slice_of = maps.entries, maps.origin, maps.busy, timeline.slice_of
  local function count(ctx)
    local began, now, pid = origin:get(0), k.time(), k.pid()
    -- Every CPU's idle thread has the id 0, as have the tasks of other namespaces.
    if began == 0 or pid == 0 or ctx.addr == 0 then
      return false
    end
    local entry = entries:ensure {
      address = ctx.addr & ~PAGE_BITS, ip = ctx.ip, slice = slice_of(now - began), pid = pid,
      tid = k.tid(), generation = generation(pid),
    }
    if not entry then
      return false
    end
    entry.time = now
    k.add(entry.counts, ((ctx.addr & PAGE_BITS) >> PAGE_SHIFT) + 1, 1)
    return true
  end
  return function(ctx)
    busy:add(0, 1)
    local is_counted = count(ctx)
    busy:add(0, -1)
    return not is_counted
  end
end

--- It starts out paused.
---@param changes perfbpf.memory.Changes
---@param guard perfbpf.Guard
---@return perfbpf.memory.Counter?, string?, integer?
function counter.open(changes, guard)
  local maps = {}
  for name, options in pairs(MAPS) do
    local map, message, code = guard:hold(Map.open(options))
    if not map then
      return nil, message, code
    end
    maps[name] = map
  end
  local program, message, code = guard:hold(require("perfbpf.probe.compile").load("perf_event",
    on_sample(maps, changes.generation), { name = "pb_memory" }))
  if not program then
    return nil, message, code
  end
  return (setmetatable({ program = program, maps = maps }, Counter))
end

---@param began integer when the run did
function Counter:resume(began)
  assert(self.maps.origin:set(0, began))
end

--- Pauses counting, and takes every entry out.
---@return perfbpf.memory.Entry[]
function Counter:take()
  local maps, entries = self.maps, {}
  assert(maps.origin:set(0, 0))
  -- An increment that raced with the deletion of its entry would be lost.
  for cpu, is_busy in pairs(maps.busy:get(0)) do
    while is_busy ~= 0 do
      core.wait({}, 1000)
      is_busy = maps.busy:get(0)[cpu]
    end
  end
  for key, entry in maps.entries:drain() do
    entries[#entries + 1], entry.key = entry, key
  end
  return entries
end

return counter
