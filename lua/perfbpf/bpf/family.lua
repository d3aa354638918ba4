-- Follows a thread or a process, and what the process starts, in the kernel.
--
-- Tasks are marked by the address of their task_struct, which every hook is given as it is: reading
-- a new task's pid would need the kernel's BTF, which is slow to parse and may be absent. Tasks
-- that are older than the hooks have no mark, and are known by the root's id.
local Map = require "perfbpf.bpf.map"
local compile = require "perfbpf.bpf.compile"
local k = require "perfbpf.compiler.k"
local namespace = require "perfbpf.system.namespace"
local targets = require "perfbpf.system.target"

local family = {}

local MOST_TASKS = 32768
local MEMBER, STRANGER = 1, 2

local MAPS = {
  marks = { type = "hash", name = "pb_tasks", key = "u64", value = "u32", max_entries = MOST_TASKS },
  root_exited = { type = "array", name = "pb_root_exited", value = "u32", max_entries = 1 },
}

--- Kernel-side tests of the current task.
---@param id integer
---@return fun(): boolean in_process it belongs to the process with this id
---@return fun(): boolean is_thread it is the thread with this id
function family.id_tests(id)
  local inner_id, space = namespace.locate(id)
  if not space then
    return function() return k.global_pid() == inner_id end,
      function() return k.global_tid() == inner_id end
  end
  local dev, ino = space.dev, space.ino
  return function() return k.ids_in(dev, ino) >> 32 == inner_id end,
    function() return k.ids_in(dev, ino) & 0xffffffff == inner_id end
end

---@param target perfbpf.system.Target
---@param marks table a map from task to MEMBER or STRANGER
---@param root_exited table a map that holds one flag
---@return fun(): boolean is_member
---@return { [1]: string, [2]: function }[] hooks in the order of attaching
local function kernel_side(target, marks, root_exited)
  local inherits, held = target.kind ~= "thread", targets.is_held(target)
  local in_process, is_root_thread = family.id_tests(target.tid or target.pid --[[@as integer]])
  local is_root = inherits and in_process or is_root_thread

  local function is_member()
    local mark = marks:get(k.task())
    if mark then
      return mark == MEMBER
    end
    return not held and is_root()
  end

  local function on_new_task()
    if inherits and is_member() then
      marks:set(k.arg(1), MEMBER)
    elseif root_exited:get(0) ~= 0 then -- it may have been given the root's id
      marks:set(k.arg(1), STRANGER)
    else -- the hook for the address's last owner may not have run
      marks:delete(k.arg(1))
    end
  end

  local function on_exit()
    if is_root_thread() then
      root_exited:set(0, 1)
    end
  end

  -- exec renames the task at the point where it enables perf events, before its own tracepoint.
  local function on_rename()
    if is_root() and not marks:get(k.task()) then
      marks:set(k.task(), MEMBER)
    end
  end

  return is_member, {
    -- Later than exit, so that a task's last events still count.
    { "sched_process_free", function() marks:delete(k.arg(1)) end },
    { "task_newtask", on_new_task },
    { "sched_process_exit", on_exit },
    held and { "task_rename", on_rename } or nil,
  }
end

--- Starts following. The guard takes what must be closed to stop.
---@param target perfbpf.system.Target of a thread, a process or a child
---@param guard perfbpf.Guard
---@return perfbpf.bpf.Membership?, string?, integer?
function family.follow(target, guard)
  local maps, message, code = Map.open_all(MAPS, guard)
  if not maps then
    return nil, message, code
  end
  local is_member, hooks = kernel_side(target, maps.marks, maps.root_exited)
  local programs = {}
  for _, hook in ipairs(hooks) do
    programs[hook[1]], message, code = guard:hold(compile.hook(hook[1], hook[2]))
    if message then
      return nil, message, code
    end
  end
  return {
    test = is_member,
    untracked = function() return programs.task_newtask.statistics().dropped end,
  }
end

return family
