-- The builtins of kernel-side Lua. The compiler recognises these functions; it never calls them.
local check = require "perfbpf.util.check"
local numbers = require "perfbpf.util.numbers"
local suggest = require "perfbpf.util.suggest"

--- What a function that runs in the kernel may ask of it: `local k = pb.kernel`.
---@class perfbpf.Kernel
---@field pid fun(): integer The process id, as this process's pid namespace sees it.
---@field tid fun(): integer The thread id, likewise.
---@field global_pid fun(): integer The process id in the initial pid namespace.
---@field global_tid fun(): integer The thread id in the initial pid namespace.
---@field ids_in fun(device: integer, inode: integer): integer `pid << 32 | tid` in a pid namespace.
---@field uid fun(): integer The real user id.
---@field gid fun(): integer The real group id.
---@field cpu fun(): integer The CPU's number.
---@field comm fun(): string The thread's name.
---@field time fun(): integer Nanoseconds on CLOCK_MONOTONIC.
---@field random fun(): integer 32 pseudo-random bits.
---@field task fun(): integer The address of the thread's `struct task_struct`.
---@field cgroup fun(): integer The id of the thread's control group.
---@field in_cgroup fun(map: perfbpf.Map, slot: integer?): boolean Whether it is under that group.
---@field in_target fun(): boolean Whether the thread belongs to the probe's target.
---@field arg fun(n: integer): integer The nth argument, from 1.
---@field retval fun(): integer The result of the function or system call that is returning.
---@field ip fun(): integer The instruction pointer.
---@field sp fun(): integer The stack pointer.
---@field register fun(name: string): integer A register, such as "rbx" or "x30".
---@field stack fun(map: perfbpf.Map?): any The kernel stack; with a map, its key there, negative if none.
---@field user_stack fun(map: perfbpf.Map?): any The user stack, likewise.
---@field counter fun(map: perfbpf.Map): integer The count of this CPU's event in the map.
---@field counter_times fun(map: perfbpf.Map): integer, integer, integer Count, enabled, running.
---@field string fun(address: integer, size: integer?): string A string in kernel memory.
---@field user_string fun(address: integer, size: integer?): string A string in user memory.
---@field read fun(type: perfbpf.TypeSpec, address: integer): any A value in kernel memory.
---@field user_read fun(type: perfbpf.TypeSpec, address: integer): any A value in user memory.
---@field bytes fun(address: integer, n: integer): string n bytes of kernel memory; n may be a variable.
---@field user_bytes fun(address: integer, n: integer): string The same in user memory.
---@field current fun(): table The thread's `struct task_struct`.
---@field cast fun(type: string, address: integer, member: string?): any A pointer to a type of the kernel's.
---@field user_cast fun(type: string, address: integer, member: string?): any One to a type of the program's.
---@field address fun(symbol: string): integer The address of a kernel symbol.
---@field name fun(kind: string, value: integer): string `pb.name`, for a key or for `print`.
---@field probe fun(): string The full name of the event that fired.
---@field duration fun(): integer At a return, the nanoseconds since the entry.
---@field add fun(record: table, key: string|integer, n: integer) Adds to a field, atomically.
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

--- The position of the highest set bit, and 0 for anything below 2. It runs outside the kernel too.
---@param n integer
---@return integer
function k.log2(n)
  return numbers.log2(check.integer(n, "k.log2: n"))
end

--- The low bits of a value as a signed number, as for a C `int` in a 64-bit register. It runs
--- outside the kernel too.
---@param n integer
---@param bits? integer 32 by default.
---@return integer
function k.signed(n, bits)
  local sign_bit = 1 << (check.integer(bits or 32, "k.signed: bits", 1, 64) - 1)
  local low_bits = check.integer(n, "k.signed: n") & (sign_bit * 2 - 1)
  return (low_bits ~ sign_bit) - sign_bit
end

--- A 16-bit number in network order, such as a port, as an ordinary one. It runs outside the kernel too.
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
