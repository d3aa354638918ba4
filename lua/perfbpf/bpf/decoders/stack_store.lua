-- Receives the stacks that programs send, by their hashes (compiler/stack_record.lua). The maps are shared,
-- and last as long as a program uses them. The stacks last longer, in stack_cache.lua.
local Map = require "perfbpf.bpf.map"
local chores = require "perfbpf.util.chores"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local linux = require "perfbpf.system.linux"
local passes = require "perfbpf.records.passes"
local readers = require "perfbpf.records.reader"
local stack_cache = require "perfbpf.bpf.decoders.stack_cache"
local stack_record = require "perfbpf.compiler.stack_record"
local targets = require "perfbpf.system.target"
local types = require "perfbpf.types"

local stack_store = {}

--- It holds the new stacks until the script next waits or reads one.
stack_store.ring_bytes = 2 << 20

local WORD = 8
local SET = types.parse(stack_record.SET, "a set of hashes")
local WAY = "=i8i8"
-- A JIT's names change with no record to tell of it.
local STALE_AFTER_NS = 25000000
local WRITING_NS = 1000000

--- A record from the ring. Its items are the frames' addresses.
---@class perfbpf.bpf.StackRecord
---@field [integer] integer
---@field hash integer
---@field caller integer
---@field next_caller integer
---@field pid integer
---@field flags integer
---@field is_full boolean it has as many frames as the kernel gives

--- A kernel stack is kept as its record until it is named, and a user stack as its spots.
---@class perfbpf.bpf.StoredStack
---@field [integer] perfbpf.bpf.Spot
---@field record perfbpf.bpf.StackRecord?
---@field names string[]?
---@field remarks table<string, string>? the causes for which it is less than whole, and their places
---@field inlet perfbpf.bpf.StackInlet? by which a user stack came

--- The maps, and all that reads them.
---@class perfbpf.bpf.StackInlet
---@field closed boolean?
---@field ring perfbpf.Map
---@field seen perfbpf.Map
---@field state perfbpf.records.State
---@field reader perfbpf.Reader
---@field deepest integer
---@field read_at integer
---@field is_reading boolean?
---@field spaces perfbpf.bpf.UserSpaces?
---@field last_hits table<integer, integer>? what `seen` held in the end, if that can matter

---@type perfbpf.Share
local inlets

-- A process can load other code while no inlet watches it, so the user stacks of each have other hashes.
local inlets_closed = 0

--- Keeps the collector from closing the inlet while it is read.
---@return perfbpf.Lease?
local function hold_open()
  return inlets.subject and inlets.lease()
end

---@param bytes string a set
---@param last_hits table<integer, integer> gains its hashes
---@return table<integer, integer> last_hits
local function read_set(bytes, last_hits)
  for way = 0, stack_record.WAYS - 1 do
    local hash, last_hit = WAY:unpack(bytes, way * WAY:packsize() + 1)
    last_hits[hash] = last_hit
  end
  return last_hits
end

---@param inlet perfbpf.bpf.StackInlet
---@return table<integer, integer> last_hits by hash
local function read_seen(inlet)
  local last_hits = {}
  for _, bytes in pairs(inlet.seen) do
    read_set(bytes, last_hits)
  end
  return last_hits
end

---@param inlet perfbpf.bpf.StackInlet
---@param hash integer
---@param stack perfbpf.bpf.StoredStack
local function keep(inlet, hash, stack)
  if stack_cache.is_full() then
    stack_cache.age(read_seen(inlet)) -- what the kernel remembers, it will not send again
  end
  stack_cache.put(hash, stack)
end

---@return boolean
local function can_tell_programs()
  return require("perfbpf.types.kernel").task() ~= nil
end

---@param inlet perfbpf.bpf.StackInlet
---@return perfbpf.bpf.UserSpaces
local function spaces_of(inlet)
  inlet.spaces = inlet.spaces or require("perfbpf.bpf.decoders.user_spaces").new(can_tell_programs())
  return inlet.spaces
end

---@param inlet perfbpf.bpf.StackInlet
---@param bytes string
local function receive(inlet, bytes)
  local hash, time, caller, next_caller, pid, flags, size, at = stack_record.HEADER:unpack(bytes)
  local known = stack_cache.get(hash)
  if known then
    return keep(inlet, hash, known)
  end
  local record = { ("=" .. ("i8"):rep(size // WORD)):unpack(bytes, at) }
  record[#record] = nil -- the position that follows
  record.hash, record.caller, record.next_caller, record.pid = hash, caller, next_caller, pid
  record.flags, record.is_full = flags, #record >= inlet.deepest
  if flags & stack_record.USER == 0 then
    keep(inlet, hash, { record = record })
  else
    spaces_of(inlet):add(record, time)
  end
end

--- At the end of the script, the collector may have closed its parts first.
---@param inlet perfbpf.bpf.StackInlet
---@return boolean
local function has_stacks(inlet)
  return not inlet.state.cursor:is_closed() and (passes.has_records(inlet.state))
end

---@param inlet perfbpf.bpf.StackInlet
---@return integer? newest the time of the latest user stack or mapping so far
local function read_rings(inlet)
  if has_stacks(inlet) then
    for record in inlet.reader:records() do
      receive(inlet, record.raw)
    end
  end
  return inlet.spaces and inlet.spaces:read()
end

--- The rings are read one after another, so a first round may miss what led up to something that it finds.
--- A second round cannot.
---@param inlet perfbpf.bpf.StackInlet
local function catch_up(inlet)
  local _ <close> = hold_open()
  if inlet.is_reading or inlet.closed then
    return
  end
  local _ <close> = handle.finally(function() inlet.is_reading = false end)
  inlet.is_reading, inlet.read_at = true, core.now()
  local horizon = read_rings(inlet)
  if horizon then
    read_rings(inlet)
    inlet.spaces:advance(horizon, function(hash, stack)
      stack.inlet = inlet
      keep(inlet, hash, stack)
    end)
  end
end

---@return perfbpf.bpf.StackInlet?, string?, integer?
local function open_inlet()
  local guard <close> = handle.guard()
  local inlet, message, code = Map.open_all({
    ring = { type = "ringbuf", name = "pb_stacks", size = stack_store.ring_bytes },
    seen = { type = "array", name = "pb_stacks_seen", value = ("byte[%d]"):format(SET.size),
      max_entries = stack_record.SETS },
  }, guard)
  local reader
  if inlet then
    reader, message, code = inlet.ring:reader()
  end
  if not (inlet and reader) then
    return nil, message, code
  end
  ---@cast inlet table
  inlet.reader, inlet.state, inlet.read_at = reader, readers.state_of(reader), 0
  inlet.deepest = math.min(linux.sysctl("perf_event_max_stack") or math.maxinteger, stack_record.MOST_FRAMES)
  chores.enrol(inlet, catch_up)
  guard:release()
  return inlet
end

---@param inlet perfbpf.bpf.StackInlet
local function close_inlet(inlet)
  local _ <close> = handle.finally(function()
    local parts = { inlet.ring, inlet.seen, inlet.spaces }
    inlets_closed, inlet.closed = inlets_closed + 1, true
    inlet.ring, inlet.seen, inlet.spaces, inlet.reader, inlet.state = nil, nil, nil, nil, nil
    handle.close_all(parts)
  end)
  catch_up(inlet)
  if inlet.spaces and inlet.spaces.has_rivals and not inlet.seen.native:is_closed() then
    inlet.last_hits = read_seen(inlet)
  end
end

inlets = handle.shared(open_inlet, close_inlet)

--- Keeps the maps open for as long as what the guard holds.
---@param guard perfbpf.Guard
---@return perfbpf.bpf.StackInlet?, string?, integer?
local function lease(guard)
  local held, message, code = guard:hold(inlets.lease())
  return held and held.subject, message, code
end

---@param name "ring"|"seen"
---@return fun(guard: perfbpf.Guard): perfbpf.Map?, string?, integer?
local function opener(name)
  return function(guard)
    local inlet, message, code = lease(guard)
    return inlet and inlet[name], message, code
  end
end

---@type perfbpf.bpf.Preparation
local function follow_mappings(target, options, guard)
  local inlet, message, code = lease(guard)
  if not inlet then
    return nil, message, code
  end
  if options.filter == false then
    target = targets.everything()
  end
  return guard:hold(spaces_of(inlet):follow(target, function() catch_up(inlet) end))
end

local SEEN = {
  type = "array", name = "pb_stacks_seen", max_entries = stack_record.SETS, value_type = SET,
  open = opener("seen"),
}
local RING = { type = "ringbuf", name = "pb_stacks", max_entries = 0, open = opener("ring") }
local USER_RING = {
  type = "ringbuf", name = "pb_stacks", max_entries = 0, open = opener("ring"), prepare = follow_mappings,
}

--- What the compiler needs to send a stack.
---@param flags integer its record's
---@return { ring: perfbpf.compiler.Map, seen: perfbpf.compiler.Map, seed: integer, tells_programs: boolean? }
function stack_store.describe(flags)
  if flags & stack_record.USER == 0 then
    return { ring = RING, seen = SEEN, seed = 0 }
  end
  local seed = (inlets_closed + 1) << 32 -- clear of the flags
  return { ring = USER_RING, seen = SEEN, seed = seed, tells_programs = can_tell_programs() }
end

---@param inlet perfbpf.bpf.StackInlet
---@return boolean
local function is_behind(inlet)
  local spaces = inlet.spaces
  return spaces ~= nil and (spaces:has_news() or core.now() - inlet.read_at > STALE_AFTER_NS)
end

--- When a user stack was last met in the kernel; nil if that is forgotten.
---@param inlet perfbpf.bpf.StackInlet
---@param hash integer
---@return integer?
function stack_store.last_hit(inlet, hash)
  local _ <close> = hold_open()
  if inlet.closed or inlet.seen.native:is_closed() then
    return inlet.last_hits and inlet.last_hits[hash]
  end
  return read_set(assert(inlet.seen:get(hash & stack_record.SETS - 1)), {})[hash]
end

--- Reads what has come, for a stack that is missing or whose names may be out of date.
---@param hash integer
local function update(hash)
  local held <close> = hold_open()
  local inlet = held and held.subject
  if not inlet or stack_cache.get(hash) and not is_behind(inlet) then
    return
  end
  catch_up(inlet)
  -- A record that another CPU is still writing holds up those behind it.
  if not stack_cache.get(hash) and has_stacks(inlet) then
    core.wait({}, WRITING_NS)
    catch_up(inlet)
  end
end

---@param hash integer
---@return perfbpf.bpf.StoredStack? stack nil if it was lost
function stack_store.find(hash)
  local stack = stack_cache.get(hash)
  if not stack or stack.inlet then
    update(hash)
    stack = stack_cache.get(hash)
  end
  if stack then
    stack_cache.put(hash, stack) -- not by `keep`, which could drop the next row's stack
  end
  return stack
end

return stack_store
