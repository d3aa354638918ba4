-- The code that a target runs: for each of its processes, or for its command, a view and the files in use.
local cgroup = require "perfbpf.system.cgroup"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local launchers = require "perfbpf.system.launchers"
local loader = require "perfbpf.event.sites.loader"
local proc = require "perfbpf.system.proc"
local targets = require "perfbpf.system.target"
local text = require "perfbpf.util.text"
local view = require "perfbpf.system.view"

local runners = {}

--- A target lasts for one call, whose probes all ask what its command will load.
---@type table<perfbpf.system.Target, perfbpf.event.Runner>
local commands = setmetatable({}, { __mode = "k" })

--- A file that is mapped, or that a command will load.
---@class perfbpf.event.InUse
---@field seen_as string? its path in the view
---@field ours_as string? its path for this process, if that is known
---@field base_name string
---@field alias string? another name: the process's, or that by which a command asks for it
---@field is_deleted boolean?
---@field reach fun(): perfbpf.system.CodeFile?, string?, integer?

---@class perfbpf.event.Runner
---@field view perfbpf.system.View
---@field in_use perfbpf.event.InUse[] the program first

---@param seen perfbpf.system.View of a running process
---@param known table<string, true> the signatures of earlier ones, to which it adds
---@return perfbpf.event.Runner? nil if an earlier one stands for it, as among a server's workers
local function of_process(seen, known)
  local in_use, list, signature = {}, seen:mapped()
  if known[signature] then
    return nil
  end
  known[signature] = true
  for index, mapped in ipairs(list) do
    in_use[index] = {
      seen_as = mapped.seen_as, ours_as = seen:is_listed_as_ours() and mapped.listed_as or nil,
      base_name = text.base_name(mapped.listed_as), alias = mapped.is_program and proc.comm(seen.pid) or nil,
      is_deleted = mapped.is_deleted, reach = function() return seen:mapped_file(mapped) end,
    }
  end
  return { view = seen, in_use = in_use }
end

---@param command perfbpf.system.Command
---@return perfbpf.event.Runner
local function of_command(command)
  local in_use = {}
  for _, each in ipairs(launchers.commands_in(command)) do
    for _, loaded in ipairs(loader.files_of_command(view.own(each))) do
      local file = loaded.file
      file.is_program = #in_use == 0
      in_use[#in_use + 1] = {
        seen_as = file.seen_as, ours_as = file.seen_as, base_name = text.base_name(file.seen_as),
        alias = text.base_name(loaded.asked_as), reach = function() return file end,
      }
    end
  end
  return { view = view.own(command), in_use = in_use }
end

--- This process's view, with nothing in use.
---@return perfbpf.event.Runner
function runners.plain()
  return { view = view.own(), in_use = {} }
end

--- There are none for CPUs. A held child is still a copy of this process, so its command stands for it.
---@param target perfbpf.system.Target?
---@param notes string[] gains a sentence if a process's files are hidden from this user
---@return perfbpf.event.Runner[]?, string?, integer?
function runners.of(target, notes)
  if not target then
    return {}
  end
  local command = target.command or target.child and target.child.options
  if command and (target.command or targets.is_held(target)) then
    commands[target] = commands[target] or of_command(command)
    return { commands[target] }
  end
  local pids = target.cgroup and cgroup.processes(target.cgroup) or target.tid and { target.tid }
    or targets.processes(target)
  local list, known, hidden = {}, {}, nil
  for _, pid in ipairs(pids) do
    local seen, _, code = view.of_process(pid, command)
    list[#list + 1] = seen and of_process(seen, known)
    hidden = hidden or (code == errno.EACCES or code == errno.EPERM) and pid
  end
  if hidden then
    notes[#notes + 1] = ("this user may not see which files process %d runs, so names mean the script's own")
      :format(hidden)
    list[#list + 1] = runners.plain()
  elseif not list[1] and targets.follows_tasks(target) and core.stat("/proc/self") then
    return nil, targets.gone(target), errno.ESRCH
  end
  return list
end

--- The processes that see our own files, and run code whose file has been deleted or replaced.
---@return perfbpf.event.Runner[]
function runners.stale()
  local list, known = {}, {}
  for _, pid in ipairs(proc.processes()) do
    local seen = proc.maps_deleted_code(pid) and view.of_process(pid)
    list[#list + 1] = seen and seen:is_listed_as_ours() and of_process(seen, known) or nil
  end
  return list
end

return runners
