-- Watches, in the kernel, the system calls that give addresses a new meaning. Samples from before
-- and after one must not be counted together, and of an mremap the kernel writes no record.
local Map = require "perfbpf.bpf.map"
local core = require "perfbpf.native"
local k = require "perfbpf.kernel.k"

local changes = {}

---@class perfbpf.memory.Move
---@field time integer
---@field pid integer
---@field from integer
---@field to integer
---@field size integer

---@class perfbpf.memory.Changes
---@field generation fun(pid: integer): integer runs in the kernel; differs after each change
---@field moves perfbpf.Map a queue of every process's mremaps
---@field dropped fun(): integer

-- Where the saved registers keep a call's number and mremap's arguments, and the numbers of mmap,
-- shmat, execve and execveat. The last two numbers are mmap2 and execve in 32-bit programs.
local ARCHITECTURES = {
  x86_64 = { number = 120, from = 112, size = 96, mremap = 25, others = { 9, 30, 59, 322, 192, 11 } },
  aarch64 = { number = 280, from = 272, size = 16, mremap = 216, others = { 222, 196, 221, 281, 192, 11 } },
}

-- Processes may share a slot, which costs only some counts that could have been joined.
local SLOTS, MOST_MOVES = 1024, 1 << 14
local MOVE = { { "time", "u64" }, { "pid", "u64" }, { "from", "u64" }, { "to", "u64" }, { "size", "u64" } }

---@param generations table a map, with the methods that it has in the kernel
---@param moves table the same
---@return function
local function on_system_call_exit(generations, moves)
  local layout = ARCHITECTURES[select(2, core.uname())]
  return function()
    local registers, result = k.arg(1), k.arg(2)
    local number = result >= 0 and k.read("s32", registers + layout.number)
    if number == layout.mremap then
      generations:add(k.pid() % SLOTS, 1)
      moves:push {
        time = k.time(), pid = k.pid(), to = result,
        from = k.read("u64", registers + layout.from), size = k.read("u64", registers + layout.size),
      }
    end
    for _, other in ipairs(layout.others) do
      if number == other then
        generations:add(k.pid() % SLOTS, 1)
      end
    end
  end
end

---@param guard perfbpf.Guard
---@return perfbpf.memory.Changes?, string?, integer?
function changes.watch(guard)
  local generations, message, code =
    guard:hold(Map.open { type = "array", value = "u32", max_entries = SLOTS })
  if not generations then
    return nil, message, code
  end
  local moves, reason, number =
    guard:hold(Map.open { type = "queue", value = MOVE, max_entries = MOST_MOVES })
  if not moves then
    return nil, reason, number
  end
  local hook = require("perfbpf.probe.compile").hook
  local program, refusal, failure = guard:hold(hook("sys_exit", on_system_call_exit(generations, moves)))
  if not program then
    return nil, refusal, failure
  end
  return {
    generation = function(pid) return generations:get(pid % SLOTS) or 0 end,
    moves = moves,
    dropped = function() return program.statistics().dropped end,
  }
end

return changes
