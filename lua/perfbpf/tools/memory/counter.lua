-- Counts samples in the kernel. An entry covers one thread, one instruction, one slice of time, and
-- one offset in each of 16 pages in a row, so it loses nothing that any row needs. Two maps take
-- turns at being filled and emptied, and a sample that finds its map full goes to the ring instead.
local Map = require "perfbpf.bpf.map"
local compile = require "perfbpf.bpf.compile"
local core = require "perfbpf.native"
local k = require "perfbpf.compiler.k"
local timeline = require "perfbpf.tools.memory.timeline"

local counter = {}

local PAGE_SHIFT, PAGES = 12, 16
local PAGE_BITS = (PAGES - 1) << PAGE_SHIFT
local MOST_ENTRIES = 1 << 13

---@alias perfbpf.memory.Key { address: integer, ip: integer, pid: integer, tid: integer }

---@class perfbpf.memory.Entry
---@field time integer of its last sample
---@field counts integer[] at its key's address, and at each `counter.STRIDE` above
---@field key? perfbpf.memory.Key

counter.STRIDE = 1 << PAGE_SHIFT

local ENTRIES = {
  type = "hash", name = "pb_memory", max_entries = MOST_ENTRIES,
  key = {
    { "address", "u64" }, { "ip", "u64" }, { "slice", "u64" }, { "pid", "u32" }, { "tid", "u32" },
    { "generation", "u64" },
  },
  value = { { "time", "u64" }, { "counts", ("u32[%d]"):format(PAGES) } },
}

local MAPS = {
  ENTRIES, ENTRIES,
  -- When the run began, and which of the two maps is being filled.
  control = { type = "array", value = { { "began", "u64" }, { "turn", "u64" } }, max_entries = 1 },
  -- 1 while a CPU is in the program.
  busy = { type = "percpu_array", value = "u64", max_entries = 1 },
}

---@class perfbpf.memory.Counter
---@field program perfbpf.Program
---@field private maps table<string|integer, perfbpf.Map>
---@field private control { began: integer, turn: 1|2 }
local Counter = {}
Counter.__index = Counter

---@param maps table with the methods that they have in the kernel
---@param generation fun(pid: integer): integer
---@return fun(ctx: table): boolean
local function on_sample(maps, generation)
  local function count_in(entries, ctx, began)
    local now, pid = k.time(), k.pid()
    local entry = entries:ensure {
      address = ctx.addr & ~PAGE_BITS, ip = ctx.ip, slice = timeline.slice_of(now - began), pid = pid,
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
    -- Every CPU's idle thread has the id 0, as have the tasks of other namespaces.
    if ctx.addr == 0 or k.pid() == 0 then
      return true
    end
    maps.busy:add(0, 1)
    local control = maps.control:get(0)
    local is_counted
    if control.turn == 1 then
      is_counted = count_in(maps[1], ctx, control.began)
    else
      is_counted = count_in(maps[2], ctx, control.began)
    end
    maps.busy:add(0, -1)
    return not is_counted
  end
end

---@param changes perfbpf.memory.Changes
---@param guard perfbpf.Guard
---@return perfbpf.memory.Counter?, string?, integer?
function counter.open(changes, guard)
  local maps, message, code = Map.open_all(MAPS, guard)
  if not maps then
    return nil, message, code
  end
  local program
  program, message, code =
    guard:hold(compile.program("perf_event", on_sample(maps, changes.generation), { name = "pb_memory" }))
  if not program then
    return nil, message, code
  end
  return (setmetatable({ program = program, maps = maps }, Counter))
end

---@param began integer when the run does
function Counter:start(began)
  self.control = { began = began, turn = 1 }
  assert(self.maps.control:set(0, self.control))
end

--- Takes every entry out. Those of later samples go to the other map.
---@return fun(): perfbpf.memory.Key, perfbpf.memory.Entry
function Counter:take()
  local maps, filled = self.maps, self.maps[self.control.turn]
  self.control.turn = self.control.turn == 1 and 2 or 1
  assert(maps.control:set(0, self.control))
  -- An increment that raced with the deletion of its entry would be lost.
  for cpu, is_busy in pairs(maps.busy:get(0)) do
    while is_busy ~= 0 do
      core.wait({}, 1000)
      is_busy = maps.busy:get(0)[cpu]
    end
  end
  return filled:drain()
end

return counter
