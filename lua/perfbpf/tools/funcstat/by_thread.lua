-- Pairs entries with the kernel's return probes. A thread has one stack, and so its row can hold the one
-- outermost call that is in progress.
local k = require "perfbpf.compiler.k"
local kernel_side = require "perfbpf.tools.funcstat.kernel_side"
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

--- The functions for one measured function's entry and return.
---@param maps perfbpf.tools.FuncstatMaps
---@param number integer the function's, from 0
---@param in_kernel boolean
---@return function on_entry
---@return function on_return
function by_thread.probes(maps, number, in_kernel)
  local running, threads, rows, machine = maps.running, maps.threads, maps.rows, linux.architecture()
  local ledger, is_nested = kernel_side.ledger(maps, number), IS_NESTED[in_kernel and "kernel" or machine]
  local popped_by_return = machine == "x86_64" and 8 or 0

  local function on_entry()
    local thread, row = ledger.open()
    if not thread or not row then
      return
    elseif row.stack ~= 0 and is_nested(row.stack, k.sp()) then
      row.recursive_calls = row.recursive_calls + 1
      return
    elseif row.stack ~= 0 then
      row.abandoned = row.abandoned + 1
    end
    row.stack, row.entered = k.sp(), k.time()
    ledger.read(thread, row.at_entry, row)
  end

  local function on_return()
    local thread = threads:get(k.task())
    local row = thread and rows:get(number << 32 | k.global_tid())
    if thread and row and row.stack ~= 0 and k.sp() - row.stack >= popped_by_return
      and running:get(0) ~= 0 then
      ledger.close(thread, row, row)
      row.stack = 0
    end
  end

  return on_entry, on_return
end

return by_thread
