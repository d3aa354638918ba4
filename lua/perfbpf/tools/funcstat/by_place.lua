-- Pairs entries with returns that are probed in place. Coroutines and goroutines overlap on a thread, and
-- may move to another, so a call is known by its place: its stack pointer, or in Go, whose stacks move, its
-- goroutine and its depth.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local Map = require "perfbpf.bpf.map"
local k = require "perfbpf.compiler.k"
local kernel_side = require "perfbpf.tools.funcstat.kernel_side"
local linux = require "perfbpf.system.linux"

local by_place = {}

local CALLS_PER_THREAD = 8
local STACK_TOP = 8 -- where a goroutine's struct has it
-- Coroutines' stacks can lie side by side, so only the distance tells a recursive call from another's.
-- This is more than a frame that holds a path, and less than the smallest stack in common use.
local NEAR, REGION_BITS = 6144, 13
local MOST_WORDS, MOST_FRAMES, ADDRESS_BITS = 128, 32, (1 << 48) - 1

--- Adds the maps that only this way of pairing needs.
---@param maps perfbpf.tools.FuncstatMaps
---@param guard perfbpf.Guard takes them
---@return true?, string?, integer?
function by_place.add_maps(maps, guard)
  local most = maps.threads.max_entries * CALLS_PER_THREAD
  local added, message, code = Map.open_all({
    calls = {
      type = "hash", name = "pb_calls", max_entries = most,
      key = { { "group", "u64" }, { "goroutine", "u64" }, { "depth", "s64" } },
      value = {
        { "row", "u64" }, { "task", "u64" }, { "start", "u64" }, { "return_address", "u64" },
        { "entered", "u64" }, { "at_entry", { array = "s64", count = #maps.counters } },
      },
    },
    regions = {
      type = "lru_hash", name = "pb_regions", max_entries = most,
      key = { { "group", "u64" }, { "region", "u64" } },
      value = { { "latest", "s64" }, { "outermost", "s64" } },
    },
  }, guard)
  if not added then
    return nil, message, code
  end
  maps.calls, maps.regions = added.calls, added.regions
  return true
end

---@param address integer
---@return integer
local function word_at(address)
  return k.user_read("u64", address) or 0
end

--- How a machine keeps return addresses. An exception or a longjmp leaves a call with no sign, so whether
--- one still runs is read from the stack: something that it called has to return into it.
---@class perfbpf.tools.CallFrames
---@field pushed integer the bytes that a call puts on the stack
---@field return_address fun(): integer at an entry
---@field still_runs fun(call: table, stack: integer, size: integer): boolean `size` is its function's

---@type table<string, perfbpf.tools.CallFrames>
local FRAMES = {
  x86_64 = {
    pushed = 8,
    return_address = function() return word_at(k.sp()) end,
    still_runs = function(call, stack, size)
      if word_at(stack) ~= call.return_address then
        return false
      end
      for index = 1, MOST_WORDS do
        if stack - 8 * index < k.sp() then
          return false
        elseif math.ult(word_at(stack - 8 * index) - call.start - 1, size) then
          return true
        end
      end
      return true
    end,
  },
  aarch64 = {
    pushed = 0,
    return_address = function() return k.register("x30") end,
    still_runs = function(call, stack, size)
      local frame, link = k.register("x29"), k.register("x30")
      for _ = 1, MOST_FRAMES do
        if frame == 0 or frame >= stack then
          return false
        elseif math.ult((link & ADDRESS_BITS) - call.start - 1, size) then
          return true
        end
        frame, link = word_at(frame), word_at(frame + 8)
      end
      return true
    end,
  },
}

--- Gives a kernel-side function from a stack pointer to a goroutine, or 0, and a depth.
---@param is_go boolean
---@return fun(stack: integer): integer, integer
local function locator(is_go)
  local register = ARCHITECTURES[linux.architecture()].goroutine
  return function(stack)
    if not is_go then
      return 0, -stack
    end
    local goroutine = k.register(register)
    return goroutine, (k.user_read("u64", goroutine + STACK_TOP) or 0) - stack
  end
end

--- The functions for one measured function's entry and return.
---@param maps perfbpf.tools.FuncstatMaps
---@param number integer the function's, from 0
---@param pairing perfbpf.tools.Pairing
---@return function on_entry
---@return function on_return
function by_place.probes(maps, number, pairing)
  local calls, regions, stacks, size = assert(maps.calls), assert(maps.regions), pairing.stacks, pairing.size
  local ledger, frames = kernel_side.ledger(maps, number), FRAMES[linux.architecture()]
  local locate, has_many = locator(stacks == "go"), stacks == "many"

  local function region_of(goroutine)
    if has_many then
      return k.sp() >> REGION_BITS
    end
    return stacks == "go" and goroutine or k.task()
  end

  --- The depth of the outermost call that this one is inside. An exception may have left that since.
  local function enclosing(group, goroutine, depth, region)
    local seen = regions:get({ group = group, region = region })
    if not seen or seen.outermost >= depth or has_many and depth - seen.latest > NEAR then
      return nil
    end
    local outermost = seen.outermost
    local call = calls:get({ group = group, goroutine = goroutine, depth = outermost })
    return call and frames.still_runs(call, k.sp() + depth - outermost, size) and outermost or nil
  end

  local function on_entry()
    local thread, row = ledger.open()
    if not thread or not row then
      return
    end
    local group, goroutine, depth = number << 32 | k.global_pid(), locate(k.sp())
    local place, region = { group = group, goroutine = goroutine, depth = depth }, region_of(goroutine)
    if calls:get(place) then
      calls:delete(place)
      row.abandoned = row.abandoned + 1
    end
    local outermost = enclosing(group, goroutine, depth, region)
    if has_many and not outermost then
      outermost = enclosing(group, goroutine, depth, region + 1)
    end
    regions:set({ group = group, region = region }, { latest = depth, outermost = outermost or depth })
    if outermost then
      row.recursive_calls = row.recursive_calls + 1
      return
    end
    local call = calls:ensure(place)
    if call then
      call.row, call.task = number << 32 | k.global_tid(), k.task()
      call.start, call.return_address = k.ip(), frames.return_address()
      call.entered = k.time()
      row.latest = call.entered
      ledger.read(thread, call.at_entry, row)
    end
  end

  local function on_return()
    local goroutine, depth = locate(k.sp() - frames.pushed)
    local place = { group = number << 32 | k.global_pid(), goroutine = goroutine, depth = depth }
    local call = calls:get(place)
    if not call then
      return
    end
    local thread, row = ledger.open()
    if not thread or not row then
      return
    elseif call.task ~= k.task() then
      ledger.close(nil, row, call)
      row.moved = row.moved + 1
    else
      ledger.close(thread, row, call)
      row.overlapped = row.overlapped + (row.latest ~= call.entered and 1 or 0)
    end
    calls:delete(place)
  end

  return on_entry, on_return
end

return by_place
