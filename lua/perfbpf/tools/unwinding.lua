-- Decides whether a profile's samples carry a copy of the stack, and how large that makes the rings.
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local linux = require "perfbpf.system.linux"
local traits = require "perfbpf.event.traits"

local unwinding = {}

local KIB, MIB, WORD = 1 << 10, 1 << 20, 8
local USUAL_STACK_SIZE = 32 * KIB

--- A record's size has 16 bits.
unwinding.LARGEST_STACK_SIZE = 64 * KIB - WORD

--- Each machine's bits of sample_regs_user. Any general register may hold a frame's address. The pointers
--- are those of the frame, the stack and the instruction.
---@type table<string, { general: integer, pointers: integer }?>
unwinding.REGISTERS_BY_MACHINE = {
  x86_64 = { general = 0xff01ff, pointers = 1 << 6 | 1 << 7 | 1 << 8 },
  aarch64 = { general = (1 << 33) - 1, pointers = 1 << 29 | 1 << 31 | 1 << 32 },
}
unwinding.REGISTERS = unwinding.REGISTERS_BY_MACHINE[linux.architecture()]

-- What the kernel lets any user lock holds this many samples of the usual size.
local FEWEST_IN_A_RING = 16

-- A ring lasts this long at a known rate. At the workload's own rate it is as large as may be.
local RING_SECONDS, LARGEST_RING, ALL_RINGS = 0.06, 32 * MIB, 256 * MIB

local METHODS = { auto = "auto", dwarf = "dwarf", fp = "fp" }

--- The rules for the options `unwind` and `stack_size`.
unwinding.RULES = {
  unwind = function(value) return check.choice(value, "way to unwind", METHODS) end,
  stack_size = check.range(KIB, 64 * KIB),
}

--- As the `machine` of samples whose copies of the stack are to be left alone.
unwinding.NO_MACHINE = ""

--- How a profile finds its user frames.
---@class perfbpf.tools.Unwinding
---@field stack_size integer? nil if the kernel's chain of frame pointers is all there is
---@field why_not string? what keeps stacks from being unwound, if it is not for want of asking
---@field is_recorded boolean? so that other stacks take another recording
---@field machine string? whose copies of the stack are unwound; this one's unless given
---@field is_without_pointers boolean? the samples have no user frames by frame pointers either

---@return string? why_not
local function why_not_possible()
  if not unwinding.REGISTERS then
    return "stacks are unwound only on x86-64 and arm64"
  end
  return (select(2, core.has_libdw()))
end

--- Settles the options `unwind` and `stack_size`.
---@param options { unwind: string?, stack_size: integer?, pages: integer? }
---@param is_worthwhile boolean whether "auto" copies stacks for this event
---@return perfbpf.tools.Unwinding?, string?, integer?
function unwinding.choose(options, is_worthwhile)
  if options.unwind == "fp" then
    if options.stack_size then
      check.raise('unwind = "fp" copies no stack, and so takes no stack_size')
    end
    return {}
  end
  local is_demanded = options.unwind == "dwarf" or options.stack_size ~= nil
  if not (is_demanded or is_worthwhile) then
    return {}
  end
  local size = math.min(options.stack_size or USUAL_STACK_SIZE, unwinding.LARGEST_STACK_SIZE) // WORD * WORD
  local fewest_pages = -(-FEWEST_IN_A_RING * size // core.page_size())
  local why_not = why_not_possible()
  if not why_not and options.pages and options.pages < fewest_pages then
    why_not = ("copies of the stack need pages = %d or more"):format(fewest_pages)
  end
  if why_not and is_demanded then
    return nil, "cannot unwind stacks: " .. why_not, errno.EINVAL
  end
  return why_not and { why_not = why_not } or { stack_size = size }
end

--- Has an event's samples carry the registers and the stack, if they are wanted.
---@param chosen perfbpf.tools.Unwinding
---@param attr perfbpf.Attr
function unwinding.configure(chosen, attr)
  if chosen.stack_size then
    attr.sample_type = attr.sample_type | abi.SAMPLE.regs_user | abi.SAMPLE.stack_user
    attr.sample_regs_user, attr.sample_stack_user = unwinding.REGISTERS.general, chosen.stack_size
  end
end

--- The size that each ring should have for the samples of an attr, once that has its stack.
---@param attr perfbpf.Attr
---@param ring_count integer
---@return integer bytes
function unwinding.ring_bytes(attr, ring_count)
  local frequency = attr.freq and attr.sample_freq or traits.is_clock(attr) and 1e9 / attr.sample_period
  local wanted = frequency and frequency * RING_SECONDS * attr.sample_stack_user or math.huge
  local bytes = 512 * KIB
  while bytes < math.min(wanted, LARGEST_RING) and 2 * bytes * ring_count <= ALL_RINGS do
    bytes = 2 * bytes
  end
  return bytes
end

return unwinding
