-- Pairs entries with returns that are probed in place. Coroutines and goroutines overlap on a thread, and
-- may move to another, so a call is known by its place: its stack pointer, or in Go, whose stacks move, its
-- goroutine and its depth.
local ARCHITECTURES = require "perfbpf.compiler.registers"
local Map = require "perfbpf.bpf.map"
local k = require "perfbpf.compiler.k"
local kernel_side = require "perfbpf.tools.funcstat.kernel_side"
local ledger = require "perfbpf.tools.funcstat.ledger"
local linux = require "perfbpf.system.linux"

local by_place = {}

local CALLS_PER_THREAD = 8
local STACK_TOP = 8 -- where a goroutine's struct has it
-- Coroutines' stacks can lie side by side, so only the distance tells a recursive call from another's.
-- This is more than a frame that holds a path, and less than the smallest stack in common use.
local NEAR, REGION_BITS = 6144, 13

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
        { "row", "u64" }, { "return_address", "u64" }, table.unpack(kernel_side.call_type(#maps.counters)),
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

--- The functions for the entries and the returns of some measured functions.
---@param maps perfbpf.tools.FuncstatMaps
---@param batch perfbpf.tools.Batch
---@return function on_entry
---@return function on_return
function by_place.probes(maps, batch)
  local calls, regions, events = assert(maps.calls), assert(maps.regions), #maps.counters
  local steps, stacks, sizes = ledger.of(maps), batch.stacks, batch.sizes
  local locate, has_many = locator(stacks == "go"), stacks == "many"

  --- The outermost call round the latest one in a region, and its depth, if this call is inside it too.
  local function outer_in(region, place, reach)
    local seen = regions:get({ group = place.group, region = region })
    if not seen or seen.outermost >= place.depth or reach and place.depth - seen.latest > reach then
      return nil, 0
    end
    local depth = seen.outermost
    return calls:get({ group = place.group, goroutine = place.goroutine, depth = depth }), depth
  end

  local function home_of(place)
    return stacks == "go" and place.goroutine or k.task()
  end

  local function outer_of(place, stack, is_certain)
    if not has_many then
      return outer_in(home_of(place), place)
    end
    for above = 0, 1 do
      local outer, depth = outer_in((stack >> REGION_BITS) + above, place, NEAR)
      if outer then
        return outer, depth
      end
    end
    if is_certain then
      return outer_in(home_of(place), place)
    end
    return nil, 0
  end

  --- Where a call pushes its return address, another word there shows that the call was left.
  local function may_run(call, stack)
    return ledger.PUSHED == 0 or k.user_read("u64", stack) == call.return_address
  end

  local function remember(place, outermost)
    local seen = { latest = place.depth, outermost = outermost }
    regions:set({ group = place.group, region = home_of(place) }, seen)
    if has_many then
      regions:set({ group = place.group, region = k.sp() >> REGION_BITS }, seen)
    end
  end

  local function place_at(stack)
    local goroutine, depth = locate(stack)
    return { group = ledger.key_for(k.global_pid()), goroutine = goroutine, depth = depth }
  end

  local function on_entry()
    local thread, row = steps.open()
    if not thread or not row then
      return
    end
    local place, is_certain = place_at(k.sp()), ledger.is_own_caller(sizes)
    local left = calls:get(place)
    if left then
      ledger.abandon(row, left, events)
      calls:delete(place)
    end
    local outer, outer_depth = outer_of(place, k.sp(), is_certain)
    if outer and may_run(outer, k.sp() + place.depth - outer_depth) then
      remember(place, outer_depth)
      return steps.enter_inner(thread, row, outer, place.depth, is_certain)
    end
    remember(place, place.depth)
    local call = calls:ensure(place)
    if call then
      call.row, call.return_address = ledger.key_for(k.global_tid()), ledger.return_address()
      steps.enter(thread, row, call)
      row.latest = call.start.time
    end
  end

  local function on_return()
    local stack = k.sp() - ledger.PUSHED
    local place = place_at(stack)
    local call = calls:get(place)
    local outer = not call and outer_of(place, stack, false)
    if not (call or outer) then
      return
    end
    local thread, row = steps.open()
    if thread and row and outer then
      steps.leave_inner(thread, row, outer, place.depth)
    elseif thread and row and call then
      steps.leave(thread, row, call)
      if call.start.task == k.task() and call.start.time ~= row.latest then
        row.overlapped = row.overlapped + 1
      end
      calls:delete(place)
    end
  end

  return on_entry, on_return
end

return by_place
