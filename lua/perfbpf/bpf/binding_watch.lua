-- Tells when a probe has stopped early. The kernel ties a probe for one process to one of its threads, and
-- the others may outlive that one.
local Map = require "perfbpf.bpf.map"
local compile = require "perfbpf.bpf.compile"
local family = require "perfbpf.bpf.family"
local k = require "perfbpf.compiler.k"
local notes = require "perfbpf.util.notes"
local proc = require "perfbpf.system.proc"

local binding_watch = {}

local SIGKILL, MOST_THREADS = 9, 1024
local DELIVERY_NS = 100000000
local STATE = { { "left_at", "u64" }, { "is_outlived", "u64" } }

--- When a whole process ends, each thread but the one that ends it is sent SIGKILL. So if the bound thread
--- exits unkilled, and then another one does, or is killed much later, that one has run on without the probe.
---@param tid integer
---@param pid integer
---@param guard perfbpf.Guard
---@return (fun(): boolean)? was_outlived
---@return string? message
---@return integer? errno
local function watch_thread(tid, pid, guard)
  local maps, message, code = Map.open_all({
    killed = { type = "hash", name = "pb_killed", key = "u64", value = "u32", max_entries = MOST_THREADS },
    state = { type = "array", name = "pb_binding", value = STATE, max_entries = 1 },
  }, guard)
  if not maps then
    return nil, message, code
  end
  ---@type table, table as the kernel side sees them
  local killed, state = maps.killed, maps.state
  local in_process, is_bound = family.id_tests(pid), select(2, family.id_tests(tid))

  local function on_signal()
    if k.arg(1) == SIGKILL and in_process() then
      local binding = state:get(0)
      killed:set(k.task(), 1)
      if binding.left_at ~= 0 and k.time() - binding.left_at > DELIVERY_NS then
        binding.is_outlived = 1
      end
    end
  end

  local function on_exit()
    if not in_process() or killed:delete(k.task()) then
      return
    end
    local binding = state:get(0)
    if is_bound() then
      binding.left_at = k.time()
    elseif binding.left_at ~= 0 then
      binding.is_outlived = 1
    end
  end

  for tracepoint, fn in pairs { signal_deliver = on_signal, sched_process_exit = on_exit } do
    local hook, reason, hook_code = guard:hold(compile.hook(tracepoint, fn))
    if not hook then
      return nil, reason, hook_code
    end
  end
  return function()
    local binding = not state.closed and state:get(0)
    return binding and (binding.is_outlived == 1 or binding.left_at ~= 0 and proc.is_running(pid))
  end
end

--- Starts watching. The job's guard takes what must be closed to stop.
---@param job perfbpf.bpf.AttachJob whose probes are bound to threads
---@return fun()? review adds a note to the job's for each process that has lost the probes
---@return string? message
---@return integer? errno
function binding_watch.start(job)
  local tests = {}
  for _, tid in ipairs(job.tasks_of[job.specs[1]]) do
    local status = proc.status(tid)
    local test, message, code = watch_thread(tid, status and status.pid or tid, job.guard)
    if not test then
      return nil, message, code
    end
    tests[status and status.pid or tid] = test
  end
  return function()
    for pid, was_outlived in pairs(tests) do
      if was_outlived() then
        notes.add(job.notes, ("%s no longer fires in process %d, as the thread that it was bound to has "
          .. "exited; attach it again, or use a Lua function without inherit = false")
          :format(job.specs[1].name, pid))
      end
    end
  end
end

return binding_watch
