-- The builtins of kernel-side Lua. The compiler recognises these functions; it never calls them.
local check = require "perfbpf.util.check"
local numbers = require "perfbpf.util.numbers"
local suggest = require "perfbpf.util.suggest"

--- In these builtins, "the thread" is the one that was running when the event fired.
---@class perfbpf.Kernel
---@field pid fun(): integer The process id, in the script's pid namespace.
---@field tid fun(): integer The thread id, in the script's pid namespace.
---@field global_pid fun(): integer The process id in the initial pid namespace.
---@field global_tid fun(): integer The thread id in the initial pid namespace.
---@field ids_in fun(device: integer, inode: integer): integer `pid << 32 | tid` in the pid namespace that has
--- this device and inode number; 0 for a thread in another namespace.
---@field uid fun(): integer The real user id.
---@field gid fun(): integer The real group id.
---@field cpu fun(): integer The CPU's number.
---@field comm fun(): string The thread's name.
---@field time fun(): integer Nanoseconds on CLOCK_MONOTONIC.
---@field random fun(): integer 32 pseudo-random bits.
---@field task fun(): integer The address of the thread's `struct task_struct`.
---@field cgroup fun(): integer The id of the thread's control group.
---@field in_cgroup fun(map: perfbpf.Map, slot: integer?): boolean Whether the thread is in or below the
--- control group at `slot` (0 by default) of a "cgroup_array" map.
---@field in_target fun(): boolean Whether the thread belongs to the probe's target.
---@field arg fun(n: integer): integer The nth argument of the probed call, counted from 1.
---@field retval fun(): integer The result of the function or system call that is returning.
---@field ip fun(): integer The instruction pointer.
---@field sp fun(): integer The stack pointer.
---@field register fun(name: string): integer A register, such as "rbx" or "x30".
---@field stack fun(map: perfbpf.Map?): any The kernel stack, for a key or for `print`. Given a "stack_trace"
--- map, it stores the stack there and gives its key, which is negative if no stack was stored.
---@field user_stack fun(map: perfbpf.Map?): any The user stack, in the same two forms as `stack`.
---@field counter fun(map: perfbpf.Map): integer The count of this CPU's event in a map that
--- `map:open_perf_event` has filled; nil if it cannot be read.
---@field counter_times fun(map: perfbpf.Map): integer, integer, integer As `counter`, followed by the event's
--- time enabled and time running.
---@field string fun(address: integer, size: integer?): string The NUL-terminated string at a kernel address,
--- cut to `size - 1` bytes; "" if it cannot be read.
---@field user_string fun(address: integer, size: integer?): string As `string`, at a user address.
---@field read fun(type: perfbpf.TypeSpec, address: integer): any The value of that type at a kernel address;
--- nil if it cannot be read.
---@field user_read fun(type: perfbpf.TypeSpec, address: integer): any As `read`, at a user address.
---@field bytes fun(address: integer, n: integer): string The `n` bytes at a kernel address, which may include
--- NULs. `n` need not be a constant.
---@field user_bytes fun(address: integer, n: integer): string As `bytes`, at a user address.
---@field current fun(): table A typed pointer to the thread's `struct task_struct`; see docs/structs.md.
---@field cast fun(type: string, address: integer, member: string?): any A typed pointer to one of the
--- kernel's types, as in `k.cast("struct sock", p)`. With `member`, the address is that of this member of the
--- struct, as for `container_of`.
---@field user_cast fun(type: string, address: integer, member: string?): any As `cast`, for a user address
--- and one of the probed program's types.
---@field address fun(symbol: string): integer The address of a kernel symbol.
---@field name fun(kind: string, value: integer): string The name of a value, as `pb.name` gives it, for a key
--- or for `print`.
---@field probe fun(): string The full name of the event that fired.
---@field duration fun(): integer In a return probe, the nanoseconds since the call's entry.
---@field add fun(record: table, key: string|integer, n: integer) Adds `n` atomically to one field of a map's
--- entry.
local k = {}

local ONLY_IN_KERNEL = [[
  pid tid global_pid global_tid ids_in uid gid cpu comm time random task cgroup in_cgroup in_target
  arg retval ip sp register stack user_stack counter counter_times string user_string read user_read add
  current cast user_cast bytes user_bytes probe duration name address
]]

for name in ONLY_IN_KERNEL:gmatch("%S+") do
  k[name] = function()
    check.raise("k.%s runs only in the kernel: call it from a function that you give to pb.probe or "
      .. "pb.program; pb.count takes k.%s itself, without the parentheses", name, name)
  end
end

--- The position of the highest set bit, and 0 for anything below 2. The script can call it too.
---@param n integer
---@return integer
function k.log2(n)
  return numbers.log2(check.integer(n, "k.log2: n"))
end

--- Sign-extends the low `bits` of a value, as for a C `int` in a 64-bit register. The script can call it too.
---@param n integer
---@param bits? integer 32 by default.
---@return integer
function k.signed(n, bits)
  local sign_bit = 1 << (check.integer(bits or 32, "k.signed: bits", 1, 64) - 1)
  local low_bits = check.integer(n, "k.signed: n") & (sign_bit * 2 - 1)
  return (low_bits ~ sign_bit) - sign_bit
end

--- Converts a 16-bit number, such as a port, from network to host byte order. The script can call it too.
---@param n integer
---@return integer
function k.ntohs(n)
  n = check.integer(n, "k.ntohs: n")
  return (n & 0xff) << 8 | n >> 8 & 0xff
end

return setmetatable(k, {
  __tostring = function()
    return "kernel-side builtins: " .. table.concat(suggest.keys(k), ", ")
  end,
})
