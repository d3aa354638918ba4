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
local BOUND, LEFT, OUTLIVED = 0, 1, 2

--- When a whole process ends, each thread but the one that ends it is sent SIGKILL. So if the bound thread
--- exits unkilled, and then another one does, that one has run on without the probe.
---@param tid integer
---@param pid integer
---@param guard perfbpf.Guard
---@return (fun(): boolean)? was_outlived
---@return string? message
---@return integer? errno
local function watch_thread(tid, pid, guard)
  local maps, message, code = Map.open_all({
    killed = { type = "hash", name = "pb_killed", key = "u64", value = "u32", max_entries = MOST_THREADS },
    state = { type = "array", name = "pb_binding", value = "u32", max_entries = 1 },
  }, guard)
  if not maps then
    return nil, message, code
  end
  ---@type table, table as the kernel side sees them
  local killed, state = maps.killed, maps.state
  local in_process, is_bound = family.id_tests(pid), select(2, family.id_tests(tid))

  local function on_signal()
    if k.arg(1) == SIGKILL and in_process() then
      killed:set(k.task(), 1)
    end
  end

  local function on_exit()
    if not in_process() or killed:delete(k.task()) then
      return
    elseif is_bound() then
      state:set(0, LEFT)
    elseif state:get(0) ~= BOUND then
      state:set(0, OUTLIVED)
    end
  end

  for tracepoint, fn in pairs { signal_deliver = on_signal, sched_process_exit = on_exit } do
    local hook, reason, hook_code = guard:hold(compile.hook(tracepoint, fn))
    if not hook then
      return nil, reason, hook_code
    end
  end
  return function()
    local now = not state.closed and state:get(0)
    return now == OUTLIVED or now == LEFT and proc.is_running(pid)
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
