-- Finds running processes: those of one name, and the descendants of others.
local core = require "perfbpf.native"
local proc = require "perfbpf.system.proc"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local lineage = {}

local LONGEST_COMM = 15

--- The kernel cuts a name short, so a long one is confirmed by the program's or the script's path.
---@param pid integer
---@param name string
---@return boolean
local function is_named(pid, name)
  local comm = proc.comm(pid)
  if comm == name or comm ~= name:sub(1, LONGEST_COMM) then
    return comm == name
  end
  local arguments = proc.arguments(pid)
  for _, path in ipairs { proc.program(pid) or "", table.unpack(arguments, 1, 3) } do
    if text.base_name(proc.unmarked(path)) == name then
      return true
    end
  end
  return false
end

---@param name string that no process has
---@return string
local function refusal(name)
  local names, own = {}, core.getpid()
  for _, pid in ipairs(proc.processes()) do
    names[#names + 1] = pid ~= own and proc.is_running(pid) and proc.comm(pid) or nil
  end
  local hint = suggest.hint(text.base_name(name), names)
  return text.printable(("no such process: none%s is named '%s'%s"):format(
    is_named(own, name) and " but this one" or "", name, hint ~= "" and hint or "; ps -e lists the names"))
end

--- The running processes of that name. As with pgrep, the caller is not among them.
---@param name string
---@return integer[] pids
---@return string? message if there are none
function lineage.named(name)
  local pids, own = {}, core.getpid()
  for _, pid in ipairs(proc.processes()) do
    if pid ~= own and is_named(pid, name) and proc.is_running(pid) then
      pids[#pids + 1] = pid
    end
  end
  return pids, not pids[1] and refusal(name) or nil
end

--- The children of a process. The caller is left out, or it would wait for its own end.
---@param pid integer
---@param name? string only those of this name
---@return integer[] pids
function lineage.children(pid, name)
  local pids, own = {}, core.getpid()
  for _, child in ipairs(proc.children(pid)) do
    if child ~= own and (not name or is_named(child, name)) then
      pids[#pids + 1] = child
    end
  end
  return pids
end

--- The running children of some processes, other than those processes.
---@param pids integer[]
---@return integer[] others sorted
function lineage.children_beyond(pids)
  local is_given, others = {}, {}
  for _, pid in ipairs(pids) do
    is_given[pid] = true
  end
  for _, pid in ipairs(pids) do
    for _, child in ipairs(lineage.children(pid)) do
      if not is_given[child] and proc.is_running(child) then
        others[#others + 1] = child
      end
    end
  end
  table.sort(others)
  return others
end

--- Gives a test of whether all of some processes have ended.
---@param pids integer[]
---@return fun(): boolean
function lineage.watch(pids)
  local waiting = {}
  for _, pid in ipairs(pids) do
    local stat = proc.stat(pid, pid)
    waiting[#waiting + 1] = stat and { pid = pid, started_at = stat.started_at }
  end
  return function()
    for index = #waiting, 1, -1 do
      local pid = waiting[index].pid
      local stat = proc.stat(pid, pid)
      if stat and stat.started_at == waiting[index].started_at and proc.is_running(pid) then
        return false
      end
      waiting[index] = nil
    end
    return true
  end
end

--- Visits each process once, and then those that its visit gives.
---@param first integer[]
---@param visit fun(pid: integer): integer[]? nil ends the walk
---@return integer[] visited
function lineage.walk(first, visit)
  local queue, is_queued = {}, {}
  local function enqueue(pids)
    for _, pid in ipairs(pids) do
      if not is_queued[pid] then
        queue[#queue + 1], is_queued[pid] = pid, true
      end
    end
  end
  enqueue(first)
  for _, pid in ipairs(queue) do
    local more = visit(pid)
    if not more then
      break
    end
    enqueue(more)
  end
  return queue
end

return lineage
