-- Follows a thread or some processes, and what the processes start, with the hooks of family_hooks.lua.
local Map = require "perfbpf.bpf.map"
local Program = require "perfbpf.bpf.program"
local compile = require "perfbpf.bpf.compile"
local errno = require "perfbpf.util.errno"
local family_code = require "perfbpf.bpf.family_code"
local hooks = require "perfbpf.bpf.family_hooks"
local k = require "perfbpf.compiler.k"
local lineage = require "perfbpf.system.lineage"
local linux = require "perfbpf.system.linux"
local namespace = require "perfbpf.system.namespace"
local proc = require "perfbpf.system.proc"
local targets = require "perfbpf.system.target"

local family = {}

local SPARE_ROOTS = 1024
local NO_PREALLOC = 1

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

--- Making all the entries at once takes a millisecond and 2 MiB, but a tracing program may allocate its
--- own only from Linux 6.1 on.
---@param target perfbpf.system.Target
---@param takes_children boolean
---@param guard perfbpf.Guard
---@return perfbpf.bpf.FamilyMaps?, string?, integer?
local function open_maps(target, takes_children, guard)
  local marks = { flags = not linux.is_older_than("6.1") and NO_PREALLOC or nil }
  for name, value in pairs(hooks.MAPS.marks) do
    marks[name] = value
  end
  local maps, message, code = Map.open_all({ marks = marks, state = hooks.MAPS.state }, guard)
  if not maps then
    return nil, message, code
  end
  local takes_threads = target.kind ~= "thread"
  local state = {
    is_held = targets.is_held(target), takes_threads = takes_threads,
    takes_children = takes_threads and takes_children,
  }
  local root = target.tid or target.pid
  if root then
    local id, space = namespace.locate(root)
    state.id, state.dev, state.ino = id, space and space.dev, space and space.ino
  end
  local stored, reason, store_code = maps.state:set(0, state)
  return stored and maps, reason, store_code
end

--- As `compile.hook`, for a hook that is compiled already.
---@param tracepoint string
---@param maps perfbpf.bpf.FamilyMaps
---@param guard perfbpf.Guard
---@return table? attached
---@return string? message
---@return integer? errno
local function attach_compiled(tracepoint, maps, guard)
  local hook = family_code[tracepoint]
  local counters, message, code
  if hook.counters then
    counters, message, code =
      guard:hold(Map.open { type = "array", name = "counters", value = hook.counters, max_entries = 1 })
    if not counters then
      return nil, message, code
    end
  end
  local bytes = compile.relocate(hook, { marks = maps.marks, state = maps.state, counters = counters })
  local program, refusal, load_code = guard:hold(Program.from_instructions {
    type = "raw_tracepoint", name = "pb_" .. tracepoint, instructions = bytes,
  })
  if not program then
    return nil, refusal, load_code
  end
  program.quiet = true
  return program:attach_raw_tracepoint(tracepoint)
end

---@param target perfbpf.system.Target
---@param maps perfbpf.bpf.FamilyMaps
---@param roots perfbpf.bpf.Roots? nil for the one that the state names
---@param guard perfbpf.Guard
---@return true?, string?, integer?
local function attach_hooks(target, maps, roots, guard)
  local functions = roots and hooks.of(maps, roots)
  for index = 1, #hooks.TRACEPOINTS - (targets.is_held(target) and 0 or 1) do
    local tracepoint = hooks.TRACEPOINTS[index]
    local attached, message, code
    if functions then
      attached, message, code = guard:hold(compile.hook(tracepoint, functions[tracepoint]))
    else
      attached, message, code = attach_compiled(tracepoint, maps, guard)
    end
    if not attached then
      return nil, message, code
    end
  end
  if roots then
    return roots.enroll()
  end
  return true
end

--- The test that runs on every event has its ids as constants.
---@param target perfbpf.system.Target
---@param marks table
---@param roots perfbpf.bpf.Roots?
---@return fun(): boolean
local function member_test(target, marks, roots)
  local is_root ---@type (fun(): boolean)|false
  if targets.is_held(target) then
    is_root = false
  elseif roots then
    is_root = roots.in_process
  else
    local in_process, is_thread = family.id_tests(assert(target.tid or target.pid))
    is_root = target.kind == "thread" and is_thread or in_process
  end
  return function() return hooks.is_member(marks, is_root) end
end

--- Starts following. The guard takes what must be closed to stop.
---@param target perfbpf.system.Target of a thread, processes or a child
---@param guard perfbpf.Guard
---@param takes_children boolean besides the threads that it starts
---@return perfbpf.bpf.Membership?, string?, integer?
function family.follow(target, guard, takes_children)
  local maps, message, code = open_maps(target, takes_children, guard)
  if not maps then
    return nil, message, code
  end
  local roots
  if not (target.tid or target.pid) then
    roots, message, code = several_roots(target, guard)
    if not roots then
      return nil, message, code
    end
  end
  local attached, reason, attach_code = attach_hooks(target, maps, roots, guard)
  if not attached then
    return nil, reason, attach_code
  end
  -- The hooks cannot have seen an earlier exit, and would take the next owner of its id for the target.
  local missing = targets.find_missing(target)
  if missing then
    return nil, missing, errno.ESRCH
  end
  return {
    test = member_test(target, maps.marks, roots), notes = takes_children and targets.notes(target) or {},
    untracked = function() return maps.state.closed and 0 or maps.state:get(0).untracked end,
  }
end

return family
