-- The kernel side of following a family of tasks.
--
-- Tasks are marked by the address of their task_struct, which every hook is given as it is: reading
-- a new task's pid would need the kernel's BTF, which is slow to parse and may be absent. Tasks
-- that are older than the hooks have no mark, and are known by the ids of the roots. What differs between
-- targets is read from a map, so that family_code.lua can compile the hooks before any is known.
local k = require "perfbpf.compiler.k"

local hooks = {}

local MEMBER, STRANGER = 1, 2
local CLONE_THREAD = 0x10000

--- `marks` goes from a task to MEMBER or STRANGER, and `state` has one entry.
---@alias perfbpf.bpf.FamilyMaps { marks: table, state: table }

---@type table<string, perfbpf.MapOptions>
hooks.MAPS = {
  marks = { type = "hash", name = "pb_tasks", key = "u64", value = "u32", max_entries = 32768 },
  state = {
    type = "array", name = "pb_family", key = "u32", max_entries = 1,
    value = {
      -- The root's pid namespace, or zeros for the initial one, and its id there.
      { "dev", "u64" }, { "ino", "u64" }, { "id", "u32" },
      { "is_held", "bool" }, { "takes_threads", "bool" }, { "takes_children", "bool" },
      { "root_exited", "bool" }, { "untracked", "u64" },
    },
  },
}

--- In the order of attaching. The last is only for a held child.
hooks.TRACEPOINTS = { "sched_process_free", "task_newtask", "sched_process_exit", "task_rename" }

--- Kernel-side tests of the current task against the tasks that a family starts from.
---@class perfbpf.bpf.Roots
---@field in_process fun(state: table?): boolean it belongs to one of them
---@field is_thread fun(state: table?): boolean it has the id of one of them
---@field enroll? fun(): true?, string?, integer? for the script to call once the hooks are attached

---@param state table
---@return integer ids the process's above the thread's
local function ids_for(state)
  return state.ino == 0 and k.global_pid() << 32 | k.global_tid() or k.ids_in(state.dev, state.ino)
end

--- The one root that the state names.
---@type perfbpf.bpf.Roots
hooks.ROOT_IN_STATE = {
  in_process = function(state) return ids_for(state) >> 32 == state.id end,
  is_thread = function(state) return ids_for(state) & 0xffffffff == state.id end,
}

--- In the kernel: whether the current task is a member.
---@param marks table
---@param is_root (fun(state: table?): boolean)|false false if the roots are marked too
---@param state table?
---@return boolean
function hooks.is_member(marks, is_root, state)
  local mark = marks:get(k.task())
  if mark then
    return mark == MEMBER
  end
  return is_root and is_root(state)
end

--- The functions for the raw tracepoints, by name.
---@param maps perfbpf.bpf.FamilyMaps
---@param roots perfbpf.bpf.Roots
---@return table<string, function>
function hooks.of(maps, roots)
  local marks, states = maps.marks, maps.state

  local function is_running_root(state)
    return not state.is_held and roots.in_process(state)
  end

  local function mark_new_task(mark)
    if not marks:set(k.arg(1), mark) then
      states:add(0, { untracked = 1 })
    end
  end

  local function on_new_task()
    local state = states:get(0)
    local is_wanted = state.takes_children or state.takes_threads and k.arg(2) & CLONE_THREAD ~= 0
    if is_wanted and hooks.is_member(marks, is_running_root, state) then
      mark_new_task(MEMBER)
    elseif state.root_exited then -- it may have been given the root's id
      mark_new_task(STRANGER)
    else -- the hook for the address's last owner may not have run
      marks:delete(k.arg(1))
    end
  end

  local function on_exit()
    local state = states:get(0)
    if roots.is_thread(state) then
      state.root_exited = true
    end
  end

  -- exec renames the task at the point where it enables perf events, before its own tracepoint.
  local function on_rename()
    if roots.in_process(states:get(0)) and not marks:get(k.task()) then
      marks:set(k.task(), MEMBER)
    end
  end

  return {
    -- Later than exit, so that a task's last events still count.
    sched_process_free = function() marks:delete(k.arg(1)) end,
    task_newtask = on_new_task, sched_process_exit = on_exit, task_rename = on_rename,
  }
end

return hooks
