-- Dresses what /proc tells of a blocked thread as a sample, so that it is unwound like any other.
local abi = require "perfbpf.event.abi"
local core = require "perfbpf.native"
local unwinding = require "perfbpf.tools.unwinding"

local synthetic_sample = {}

local SAMPLE_RECORD, NO_REGISTERS, REGISTERS_OF_64_BITS = 9, 0, 2

-- With the rest of the sample, this fits in a record.
local LARGEST_STACK = 65000

---@class perfbpf.tools.Snapshot
---@field pid integer
---@field tid integer
---@field pc integer? nil if only the thread is known
---@field sp integer?
---@field fp integer? the frame pointer, if it is known
---@field stack string? its bytes from `sp` on

---@param thread perfbpf.tools.Snapshot
---@param stack_size integer? how many bytes of the stack were asked for
---@return perfbpf.core.Stream
---@return string sample
function synthetic_sample.of(thread, stack_size)
  local mask = unwinding.REGISTERS and unwinding.REGISTERS.pointers
  local registers = ("I8"):pack(NO_REGISTERS)
  if mask and thread.pc then
    registers = ("I8I8I8I8"):pack(REGISTERS_OF_64_BITS, thread.fp or 0, thread.sp, thread.pc)
  end
  local stack = (thread.stack or ""):sub(1, LARGEST_STACK)
  local room = math.max(#stack, math.min(stack_size or 1, LARGEST_STACK))
  local attr = {
    sample_type = abi.SAMPLE.tid | abi.SAMPLE.regs_user | abi.SAMPLE.stack_user, sample_regs_user = mask,
  }
  local stream = core.record_stream(nil, attr)
  return stream, ("I4I4i4i4"):pack(SAMPLE_RECORD, 0, thread.pid, thread.tid) .. registers
    .. ("I8c" .. room .. "I8"):pack(room, stack, #stack)
end

return synthetic_sample
