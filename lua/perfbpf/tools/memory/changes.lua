-- Watches, in the kernel, the system calls that give addresses a new meaning. Samples from before
-- and after one must not be counted together. And the kernel's own records do not suffice: they
-- join an anonymous mapping to its neighbours, and of an mremap there is none.
local Map = require "perfbpf.bpf.map"
local REGISTERS = require "perfbpf.compiler.registers"
local compile = require "perfbpf.bpf.compile"
local core = require "perfbpf.native"
local family = require "perfbpf.bpf.family"
local filters = require "perfbpf.bpf.filter"
local k = require "perfbpf.compiler.k"
local linux = require "perfbpf.system.linux"
local proc = require "perfbpf.system.proc"

local changes = {}

--- An mremap, or an mmap of private anonymous data.
---@class perfbpf.memory.Call
---@field time integer
---@field pid integer
---@field start integer
---@field size integer
---@field from integer 0 for an mmap
---@field from_size integer
---@field is_fixed boolean
---@field is_reserved boolean

---@class perfbpf.memory.Changes
---@field generation fun(pid: integer): integer runs in the kernel; differs after each change
---@field calls perfbpf.Map a queue
---@field dropped fun(): integer

local x86, arm = REGISTERS.x86_64.offsets, REGISTERS.aarch64

-- Where the saved registers keep a call's number and its first four arguments, and the calls' numbers.
local ARCHITECTURES = {
  x86_64 = {
    number = x86.orig_rax, arguments = { x86.rdi, x86.rsi, x86.rdx, x86.r10 },
    mmap = 9, mremap = 25, shmat = 30, execve = 59, execveat = 322,
  },
  -- The result takes the place of x0. Its old value and the number follow the user's registers.
  aarch64 = {
    number = arm.size + 8, arguments = { arm.size, arm.offsets.x1, arm.offsets.x2, arm.offsets.x3 },
    mmap = 222, mremap = 216, shmat = 196, execve = 221, execveat = 281,
  },
}
-- In 32-bit programs. Mistaking a 64-bit call for one costs only some counts that could have been joined.
local MMAP2_32, EXECVE_32 = 192, 11

local MAP_SHARED, MAP_FIXED, MAP_ANONYMOUS, MAP_HUGETLB = 0x1, 0x10, 0x20, 0x40000

-- Processes may share a slot, at the same cost.
local SLOTS, MOST_CALLS = 1024, 1 << 15
local CALL = {
  { "time", "u64" }, { "start", "u64" }, { "size", "u64" }, { "from", "u64" }, { "from_size", "u64" },
  { "pid", "u32" }, { "is_fixed", "bool" }, { "is_reserved", "bool" },
}
local MAPS = {
  generations = { type = "array", value = "u32", max_entries = SLOTS },
  calls = { type = "queue", value = CALL, max_entries = MOST_CALLS },
}

---@param generations table a map, with the methods that it has in the kernel
---@param calls table the same
---@param is_watched? fun(): boolean
---@return function
local function on_system_call_exit(generations, calls, is_watched)
  local abi, page_bits = ARCHITECTURES[linux.architecture()], core.page_size() - 1
  local function argument(index)
    return k.read("u64", k.arg(1) + abi.arguments[index])
  end
  local function size_in(index)
    return (argument(index) + page_bits) & ~page_bits
  end
  local function is_private_data()
    return argument(4) & (MAP_ANONYMOUS | MAP_SHARED | MAP_HUGETLB) == MAP_ANONYMOUS
      and argument(3) & proc.PROT.exec == 0
  end
  return function()
    local number, result = k.read("s32", k.arg(1) + abi.number), k.arg(2)
    local is_change = number == abi.mmap or number == abi.mremap or number == abi.shmat
      or number == abi.execve or number == abi.execveat or number == MMAP2_32 or number == EXECVE_32
    if not is_change or result < 0 or is_watched and not is_watched() then
      return
    end
    generations:add(k.pid() % SLOTS, 1)
    if number == abi.mremap then
      calls:push {
        time = k.time(), pid = k.pid(), start = result, size = size_in(3), from = argument(1),
        from_size = size_in(2),
      }
    elseif number == abi.mmap and is_private_data() then
      calls:push {
        time = k.time(), pid = k.pid(), start = result, size = size_in(2),
        is_fixed = argument(4) & MAP_FIXED ~= 0, is_reserved = argument(3) == 0,
      }
    end
  end
end

--- Tells the tasks whose calls matter. Any thread on any CPU may map a process's memory.
---@param target perfbpf.system.Target
---@param guard perfbpf.Guard
---@return (fun(): boolean)? test nil for all
---@return string? message
---@return integer? errno
local function watched_tasks(target, guard)
  if target.kind == "self" then
    return (family.id_tests(core.getpid()))
  elseif target.kind ~= "child" and target.kind ~= "process" then
    return nil
  end
  local filter, message, code = guard:hold(filters.open(target))
  return filter and filter.membership.test, message, code
end

---@param target perfbpf.system.Target
---@param guard perfbpf.Guard
---@return perfbpf.memory.Changes?, string?, integer?
function changes.watch(target, guard)
  local is_watched, message, code = watched_tasks(target, guard)
  if message then
    return nil, message, code
  end
  local maps, reason, map_code = Map.open_all(MAPS, guard)
  if not maps then
    return nil, reason, map_code
  end
  local generations, calls = maps.generations, maps.calls
  local program, refusal, hook_code =
    guard:hold(compile.hook("sys_exit", on_system_call_exit(generations, calls, is_watched)))
  if not program then
    return nil, refusal, hook_code
  end
  return {
    generation = function(pid) return generations:get(pid % SLOTS) or 0 end,
    calls = calls,
    dropped = function() return program.statistics().dropped end,
  }
end

return changes
