-- Pairs entries with the kernel's return probes. A thread has one stack, and so its row can hold the one
-- outermost call that is in progress.
local k = require "perfbpf.compiler.k"
local ledger = require "perfbpf.tools.funcstat.ledger"
local linux = require "perfbpf.system.linux"

local by_thread = {}

--- A return probe swaps the return address for its trampoline, which starts a page.
---@param address integer?
---@return boolean
local function is_trampoline(address)
  return address ~= nil and address ~= 0 and address & 0xfff == 0
end

-- Whether a call is inside the one in progress, by their stack pointers: the kernel drops returns
-- past 64 deep, so counting depth would fail. If it is not, longjmp left the earlier one. A tail
-- call has the same stack pointer, and already returns to the trampoline.
local IS_NESTED = {
  x86_64 = function(outer, stack)
    return outer - stack >= 0 and is_trampoline(k.user_read("u64", outer))
  end,
  aarch64 = function(outer, stack)
    return outer - stack > 0 or outer == stack and is_trampoline(k.register("x30"))
  end,
  kernel = function(outer, stack) return outer - stack > 0 end,
}

--- The functions for the entries and the returns of some measured functions.
---@param maps perfbpf.tools.FuncstatMaps
---@param batch perfbpf.tools.Batch
---@return function on_entry
---@return function on_return
function by_thread.probes(maps, batch)
  local running, threads, rows, events = maps.running, maps.threads, maps.rows, #maps.counters
  local steps, sizes, in_kernel = ledger.of(maps), batch.sizes, batch.in_kernel
  local is_nested = IS_NESTED[in_kernel and "kernel" or linux.architecture()]

  local function on_entry()
    local thread, row = steps.open()
    if not thread or not row then
      return
    elseif row.stack ~= 0 and is_nested(row.stack, k.sp()) then
      local is_certain = in_kernel or ledger.is_own_caller(sizes) or is_trampoline(ledger.return_address())
      return steps.enter_inner(thread, row, row.call, k.sp(), is_certain)
    elseif row.stack ~= 0 then
      ledger.abandon(row, row.call, events)
    end
    row.stack = k.sp()
    steps.enter(thread, row, row.call)
  end

  local function on_return()
    local thread, stack = threads:get(k.task()), k.sp() - ledger.PUSHED
    local row = thread and rows:get(ledger.key_for(k.global_tid()))
    if not thread or not row or row.stack == 0 or running:get(0) == 0 then
      return
    elseif stack - row.stack < 0 then
      steps.leave_inner(thread, row, row.call, stack)
    else
      steps.leave(thread, row, row.call)
      row.stack = 0
    end
  end

  return on_entry, on_return
end

return by_thread
