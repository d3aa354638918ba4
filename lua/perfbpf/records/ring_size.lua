-- How large perf rings are, and what to say when they do not fit in locked memory.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local linux = require "perfbpf.system.linux"
local numbers = require "perfbpf.util.numbers"

local ring_size = {}

local KIB, MIB = 1 << 10, 1 << 20

--- The rule for the option `pages`.
ring_size.check_pages = check.range(1, (1 << 30) // core.page_size())

--- Sizes are chosen in bytes, as a page may have 4 KiB or 64.
---@param bytes integer
---@return integer
function ring_size.pages_for(bytes)
  return math.max(bytes // core.page_size(), 1)
end

--- The default never shrinks below this without a note.
ring_size.SMALL_BYTES = 256 * KIB

--- What the kernel lets any user lock for each CPU.
local MODEST_BYTES = 512 * KIB
ring_size.MODEST_BYTES = MODEST_BYTES

-- An event that fires on every hit can fill that in two milliseconds, which is less than a reader
-- may have to wait for a CPU.
local GENEROUS_BYTES, GENEROUS_TOTAL = 8 * MIB, 64 * MIB

local LARGEST_WATERMARK = 128 * KIB

--- The kernel maps rings only in a power of two of pages.
ring_size.round_up = numbers.round_up_to_power_of_two

--- The size of a BPF ring buffer that holds so many bytes.
---@param bytes integer
---@return integer
function ring_size.of_ring_buffer(bytes)
  return ring_size.round_up(math.max(bytes, core.page_size()))
end

---@param ring_count integer
---@param unbounded boolean whether the workload alone sets the rate of records
---@return integer pages
function ring_size.default(ring_count, unbounded)
  local bytes = unbounded and core.geteuid() == 0 and GENEROUS_BYTES or MODEST_BYTES
  while bytes > MODEST_BYTES and bytes * ring_count > GENEROUS_TOTAL do
    bytes = bytes // 2
  end
  return ring_size.pages_for(bytes)
end

--- The bytes after which a ring wakes its reader. It is fixed before the ring's size is.
---@param pages integer? nil for the default
---@return integer
function ring_size.watermark(pages)
  local bytes = pages and ring_size.round_up(pages) * core.page_size() or ring_size.SMALL_BYTES
  return math.min(bytes // 4, LARGEST_WATERMARK)
end

--- The limits on locked memory, as they stand.
---@return string
function ring_size.limits()
  local per_cpu = linux.sysctl("perf_event_mlock_kb")
  return ("kernel.perf_event_mlock_kb (%s KiB for each CPU, shared by all of this user's rings) plus "
    .. "RLIMIT_MEMLOCK (ulimit -l, %d KiB)"):format(per_cpu or "unknown", core.limit("memlock") // KIB)
end

local CANNOT_MAP = "cannot map "

local CAUSES = {
  [errno.EPERM] = function()
    return "that is past the locked-memory limit, which is " .. ring_size.limits()
      .. "; ask for fewer pages, raise either limit, or grant CAP_IPC_LOCK"
  end,
  [errno.ENOMEM] = function()
    return "the kernel has no memory for that; ask for fewer pages"
  end,
  [errno.EINVAL] = function()
    return "the kernel maps neither an event that has inherit set and cpu = -1 (open one for each "
      .. "CPU), nor one whose records go to another ring, nor one ring at two sizes"
  end,
}

---@param name string
---@param ring_count integer
---@param pages integer
---@param code integer
---@return string
function ring_size.explain(name, ring_count, pages, code)
  return CANNOT_MAP .. ("%d ring%s of %d pages (%d KiB in all) for %s: %s"):format(
    ring_count, ring_count == 1 and "" or "s", pages,
    ring_count * (pages + 1) * core.page_size() // KIB, name,
    CAUSES[code] and CAUSES[code]() or core.strerror(code))
end

--- Whether a refusal to open some events came from `explain`, and smaller rings may cure it.
---@param message string?
---@param code integer?
---@return boolean
function ring_size.was_too_large(message, code)
  return (code == errno.EPERM or code == errno.ENOMEM) and assert(message):find(CANNOT_MAP, 1, true) ~= nil
end

return ring_size
