-- Where the parts of the running kernel's own image are.
local file = require "perfbpf.system.file"
local linux = require "perfbpf.system.linux"

local kernel_image = {}

-- PERCPU_MODULE_RESERVE and PERCPU_DYNAMIC_RESERVE together are at most this in distributions' kernels.
local EARLY_PERCPU_BYTES = 128 << 10

--- The first symbol is at the start of the code. Reading on would take the kernel tens of milliseconds.
---@return integer address 0 where it is hidden
local function code_address()
  local stream <close> = io.open("/proc/kallsyms")
  return tonumber(stream and stream:read(16) or "0", 16) or 0
end

---@alias perfbpf.AddressRange { start: integer, size: integer }

---@return perfbpf.AddressRange?
local function find_percpu_lookalikes()
  if linux.architecture() ~= "x86_64" or linux.is_older_than("6.15") then
    return nil
  end
  local memory = file.read("/proc/iomem") or ""
  local function physical(pattern) return tonumber(memory:match(pattern) or "0", 16) end
  local code, data_end = physical "(%x+)%-%x+ : Kernel code", physical "(%x+) : Kernel data"
  local bss, address = physical "(%x+)%-%x+ : Kernel bss", code_address()
  if code == 0 or data_end == 0 or bss == 0 or address == 0 then
    return nil
  end
  return { start = address + data_end + 1 - code, size = bss + EARLY_PERCPU_BYTES - (data_end + 1) }
end

local lookalikes ---@type perfbpf.AddressRange|false|nil

--- The readable addresses that a `__percpu` pointer may equal; nil if there are none, or the kernel hides
--- its layout. From Linux 6.15, x86-64 counts such pointers from the template of the per-CPU variables,
--- which lies between the data and the bss. What was allocated early follows on from its end.
---@return perfbpf.AddressRange?
function kernel_image.percpu_lookalikes()
  if lookalikes == nil then
    lookalikes = find_percpu_lookalikes() or false
  end
  return lookalikes or nil
end

return kernel_image
