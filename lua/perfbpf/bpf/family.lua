-- Follows a thread or some processes, and what the processes start, in the kernel.
--
-- Tasks are marked by the address of their task_struct, which every hook is given as it is: reading
-- a new task's pid would need the kernel's BTF, which is slow to parse and may be absent. Tasks
-- that are older than the hooks have no mark, and are known by the ids of the roots.
local Map = require "perfbpf.bpf.map"
local compile = require "perfbpf.bpf.compile"
local errno = require "perfbpf.util.errno"
local k = require "perfbpf.compiler.k"
local lineage = require "perfbpf.system.lineage"
local namespace = require "perfbpf.system.namespace"
local proc = require "perfbpf.system.proc"
local targets = require "perfbpf.system.target"

local family = {}

local MOST_TASKS, SPARE_ROOTS = 32768, 1024
local MEMBER, STRANGER = 1, 2
local CLONE_THREAD = 0x10000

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

--- The tasks that a family starts from.
---@class perfbpf.bpf.Roots
---@field in_process fun(): boolean in the kernel: the current task belongs to one of them
---@field is_thread fun(): boolean in the kernel: it has the id of one of them
---@field enroll? fun(): true?, string?, integer? to be called once the hooks are attached

--- Extends a kernel-side test to the ids of one more pid namespace.
---@param earlier (fun(): boolean)?
---@param ids table a map whose keys are a namespace's number and an id
---@param number integer
---@param space perfbpf.system.Namespace? nil for the initial one
---@param shift 0|32 of the id that is tested: the thread's or the process's
---@return fun(): boolean
local function or_listed(earlier, ids, number, space, shift)
  local dev, ino = space and space.dev, space and space.ino
  return function()
    local id
    if dev and ino then
      id = k.ids_in(dev, ino) >> shift & 0xffffffff
    else
      id = shift == 0 and k.global_tid() or k.global_pid()
    end
    return ids:get(number << 32 | id) ~= nil or earlier ~= nil and earlier()
  end
end

---@param target perfbpf.system.Target of several processes
---@param guard perfbpf.Guard
---@return perfbpf.bpf.Roots?, string?, integer?
local function several_roots(target, guard)
  local pids = targets.processes(target)
  local ids, message, code = guard:hold(Map.open {
    type = "hash", name = "pb_roots", key = "u64", value = "u32", max_entries = 2 * #pids + SPARE_ROOTS,
  })
  if not ids then
    return nil, message, code
  end
  local roots, numbers, count = {}, {}, 0
  for _, pid in ipairs(pids) do
    local _, space = namespace.locate(pid)
    if not numbers[space and space.ino or 0] then
      count = count + 1
      numbers[space and space.ino or 0] = count
      roots.in_process = or_listed(roots.in_process, ids, count, space, 32)
      roots.is_thread = or_listed(roots.is_thread, ids, count, space, 0)
    end
  end
  -- A process is entered before its children are listed, so each child is either listed or marked.
  function roots.enroll()
    local is_complete = true
    lineage.walk(pids, function(pid)
      local id, space = namespace.locate(pid)
      local number = numbers[space and space.ino or 0]
      is_complete = number and ids:set(number << 32 | id, 1) or not proc.is_running(pid)
      return is_complete and targets.children_of(target, pid) or nil
    end)
    if not is_complete then
      return nil, "it started a pid namespace, or too many processes, meanwhile; try again", errno.EAGAIN
    end
    return true
  end
  return roots
end

---@param target perfbpf.system.Target
---@param guard perfbpf.Guard
---@return perfbpf.bpf.Roots?, string?, integer?
local function roots_of(target, guard)
  local id = target.tid or target.pid
  if not id then
    return several_roots(target, guard)
  end
  local in_process, is_thread = family.id_tests(id)
  return { in_process = in_process, is_thread = is_thread }
end

---@param target perfbpf.system.Target
---@param roots perfbpf.bpf.Roots
---@param maps { marks: table, root_exited: table } from task to MEMBER or STRANGER, and one flag
---@param takes_children boolean
---@return fun(): boolean is_member
---@return { [1]: string, [2]: function }[] hooks in the order of attaching
local function kernel_side(target, roots, maps, takes_children)
  local marks, root_exited = maps.marks, maps.root_exited
  local inherits, held = target.kind ~= "thread", targets.is_held(target)
  local is_root_thread = roots.is_thread
  local is_root = inherits and roots.in_process or is_root_thread

  local function is_member()
    local mark = marks:get(k.task())
    if mark then
      return mark == MEMBER
    end
    return not held and is_root()
  end

  local function on_new_task()
    if inherits and is_member() and (takes_children or k.arg(2) & CLONE_THREAD ~= 0) then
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
---@param target perfbpf.system.Target of a thread, processes or a child
---@param guard perfbpf.Guard
---@param takes_children boolean besides the threads that it starts
---@return perfbpf.bpf.Membership?, string?, integer?
function family.follow(target, guard, takes_children)
  local maps, message, code = Map.open_all(MAPS, guard)
  if not maps then
    return nil, message, code
  end
  local roots
  roots, message, code = roots_of(target, guard)
  if not roots then
    return nil, message, code
  end
  local is_member, hooks = kernel_side(target, roots, maps, takes_children)
  local programs = {}
  for _, hook in ipairs(hooks) do
    programs[hook[1]], message, code = guard:hold(compile.hook(hook[1], hook[2]))
    if message then
      return nil, message, code
    end
  end
  if roots.enroll then
    local enrolled, reason, enroll_code = roots.enroll()
    if not enrolled then
      return nil, reason, enroll_code
    end
  end
  -- The hooks cannot have seen an earlier exit, and would take the next owner of its id for the target.
  local missing = targets.find_missing(target)
  if missing then
    return nil, missing, errno.ESRCH
  end
  return {
    test = is_member, notes = takes_children and targets.notes(target) or {},
    untracked = function() return programs.task_newtask.statistics().dropped end,
  }
end

return family
