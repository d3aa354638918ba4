-- What /proc says of processes and threads. Each of its formats is read here, and nowhere else.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"

local proc = {}

--- The bits of mmap's `prot`.
proc.PROT = { read = 1, write = 2, exec = 4 }

local PROT = proc.PROT
local TICK_NS = 10000000 -- /proc counts in hundredths of a second, whatever the kernel's HZ
local PF_FORKNOEXEC = 0x40

--- The numbers that name a directory's entries, in order.
---@param path string
---@return integer[]
local function numbered_entries(path)
  local ids = {}
  for _, name in ipairs(core.list_directory(path) or {}) do
    if name:find("^%d+$") then
      ids[#ids + 1] = tonumber(name, 10)
    end
  end
  table.sort(ids)
  return ids
end

---@return integer[] pids
function proc.processes()
  return numbered_entries("/proc")
end

---@param pid integer
---@return integer[] tids none if the process has gone
function proc.threads(pid)
  return numbered_entries(("/proc/%d/task"):format(pid))
end

--- Ids wrap round, but /proc lists threads in the order in which they were started.
---@param pid integer
---@return integer tid
function proc.newest_thread(pid)
  local names = core.list_directory(("/proc/%d/task"):format(pid)) or {}
  return tonumber(names[#names] or "", 10) or pid
end

--- The directory that shows a process's memory and files. Once its main thread has exited, only the
--- directories of its other threads do.
---@param pid integer
---@return string
function proc.directory_of(pid)
  if not core.stat(("/proc/%d/root"):format(pid)) then
    for _, tid in ipairs(proc.threads(pid)) do
      if core.stat(("/proc/%d/root"):format(tid)) then
        return "/proc/" .. tid
      end
    end
  end
  return "/proc/" .. pid
end

---@param tid integer
---@return string? name
function proc.comm(tid)
  local line = file.read(("/proc/%d/comm"):format(tid))
  return line and line:sub(1, -2)
end

---@param pid integer
---@param name string of a file that holds strings, each ended by a zero byte
---@return string[]
local function strings_in(pid, name)
  local strings = {}
  for item in (file.read(proc.directory_of(pid) .. "/" .. name) or ""):gmatch("([^\0]*)\0") do
    strings[#strings + 1] = item
  end
  return strings
end

---@param pid integer
---@return string[]
function proc.arguments(pid)
  return strings_in(pid, "cmdline")
end

--- The variables that a process was started with.
---@param pid integer
---@return string[] entries as NAME=value
function proc.environment(pid)
  return strings_in(pid, "environ")
end

--- The path of a process's program, as its mappings name it.
---@param pid integer
---@return string?
function proc.program(pid)
  return (core.read_link(proc.directory_of(pid) .. "/exe"))
end

--- /proc writes some characters of a path as a backslash and three octal digits.
---@param octal string
---@return string
local function unescaped(octal)
  return string.char(tonumber(octal, 8))
end

---@class perfbpf.system.Mapping
---@field start integer
---@field size integer
---@field offset integer in its file
---@field name string a path, which may end in " (deleted)"; a name such as "[heap]"; or empty
---@field prot integer
---@field inode integer
---@field major? integer of its file's device
---@field minor? integer
---@field is_shared? boolean

local MAPS_LINE = "(%x+)%-(%x+) (.)(.)(.)(.) (%x+) (%x+):(%x+) (%d+) *([^\n]*)"

--- What a process has mapped now.
---@param pid integer|"self"
---@param only_code? boolean
---@return perfbpf.system.Mapping[]?, string?, integer?
function proc.mappings(pid, only_code)
  local directory = pid == "self" and "/proc/thread-self" or proc.directory_of(pid --[[@as integer]])
  local maps, message, code = file.read(directory .. "/maps")
  if not maps then
    return nil, message, code
  end
  local mappings = {}
  for first, stop, r, w, x, sharing, offset, major, minor, inode, name in maps:gmatch(MAPS_LINE) do
    if x == "x" or not only_code then
      local start = tonumber(first, 16)
      mappings[#mappings + 1] = {
        start = start, size = tonumber(stop, 16) - start, offset = tonumber(offset, 16),
        name = name:gsub("\\(012)", unescaped), is_shared = sharing == "s",
        prot = (r == "r" and PROT.read or 0) | (w == "w" and PROT.write or 0) | (x == "x" and PROT.exec or 0),
        inode = tonumber(inode, 10), major = tonumber(major, 16), minor = tonumber(minor, 16),
      }
    end
  end
  return mappings
end

--- A path as /proc gives it, without the mark of a file that has been deleted.
---@param listed string
---@return string path
---@return boolean is_deleted
function proc.unmarked(listed)
  local path, marks = listed:gsub(" %(deleted%)$", "")
  return path, marks > 0
end

--- A quick test, for going through all processes, of whether one runs code whose file has been deleted.
---@param pid integer
---@return boolean
function proc.maps_deleted_code(pid)
  local maps = file.read(proc.directory_of(pid) .. "/maps") or ""
  return maps:find(" (deleted)\n", 1, true) ~= nil and maps:find("x[ps] [^\n]*%(deleted%)\n") ~= nil
end

--- A path that reaches a mapped file, even one that was deleted. Opening it takes privileges.
---@param pid integer
---@param mapping perfbpf.system.Mapping
---@return string
function proc.path_of_mapping(pid, mapping)
  return ("%s/map_files/%x-%x"):format(proc.directory_of(pid), mapping.start, mapping.start + mapping.size)
end

---@class perfbpf.system.Status
---@field pid integer the process that the thread belongs to
---@field parent integer
---@field user integer the effective one
---@field inner_pid integer? in its own pid namespace, if that lies below the one of /proc
---@field inner_tid integer? likewise
---@field capabilities integer the effective ones, as bits
---@field has_seccomp_filter boolean
---@field state string a letter: R if it runs or waits for a CPU, Z or X if it has ended
---@field switches integer how often it has left a CPU

--- A thread's status file; nil if the thread has gone.
---@param tid integer|"thread-self"
---@return perfbpf.system.Status?
function proc.status(tid)
  local status = file.read(("/proc/%s/status"):format(tid))
  if not status then
    return nil
  end
  local function number(pattern, base)
    local digits = status:match(pattern)
    return digits and tonumber(digits, base or 10)
  end
  return {
    pid = number("\nTgid:%s*(%d+)"), parent = number("\nPPid:%s*(%d+)"),
    user = number("\nUid:%s*%d+%s+(%d+)"),
    inner_pid = number("\nNStgid:[^\n]*%d\t(%d+)\n"), inner_tid = number("\nNSpid:[^\n]*%d\t(%d+)\n"),
    capabilities = number("\nCapEff:%s*(%x+)", 16) or 0,
    has_seccomp_filter = number("\nSeccomp:%s*(%d+)") == 2,
    state = status:match("\nState:%s*(.)"),
    switches = (number("\nvoluntary_ctxt_switches:%s*(%d+)") or 0)
      + (number("\nnonvoluntary_ctxt_switches:%s*(%d+)") or 0),
  }
end

--- Its times are in nanoseconds, rounded down to ticks.
---@class perfbpf.system.Stat
---@field has_ended boolean it is a zombie, or is being reaped
---@field is_fork boolean it has not called exec since it was forked
---@field parent integer
---@field threads integer in its process, a main thread that has exited among them
---@field started_at integer since the boot; it tells a task from a later one with the same id
---@field user_time integer
---@field system_time integer
---@field children_user_time integer of those that it has waited for
---@field children_system_time integer
---@field cpu integer on which it ran last

--- The stat file of a process, or of one of its threads; nil if that has gone.
---@param pid integer
---@param tid? integer
---@return perfbpf.system.Stat?
function proc.stat(pid, tid)
  local path = tid and ("/proc/%d/task/%d/stat"):format(pid, tid) or ("/proc/%d/stat"):format(pid)
  -- The second field is the task's name, in parentheses, which may hold spaces and parentheses too.
  local rest = (file.read(path) or ""):match("^.*%) (.*)")
  if not rest then
    return nil
  end
  -- Numbered as in proc_pid_stat(5).
  local fields = { "pid", "comm" }
  for field in rest:gmatch("%S+") do
    fields[#fields + 1] = field
  end
  local function time(number)
    return tonumber(fields[number], 10) * TICK_NS
  end
  return {
    has_ended = fields[3] == "Z" or fields[3] == "X", started_at = time(22),
    is_fork = tonumber(fields[9], 10) & PF_FORKNOEXEC ~= 0,
    parent = tonumber(fields[4], 10), threads = tonumber(fields[20], 10),
    user_time = time(14), system_time = time(15), children_user_time = time(16),
    children_system_time = time(17), cpu = tonumber(fields[39], 10),
  }
end

--- Whether any thread of a process has yet to exit.
---@param pid integer
---@return boolean
function proc.is_running(pid)
  local stat = proc.stat(pid, pid)
  return stat ~= nil and (not stat.has_ended or stat.threads > 1)
end

--- Whether a thread runs, waits for a CPU, or sleeps in the kernel where no signal wakes it.
---@param tid integer
---@return boolean
function proc.is_busy(tid)
  local state = (file.read(("/proc/%d/task/%d/stat"):format(tid, tid)) or ""):match("^.*%) (.)")
  return state == "R" or state == "D"
end

--- Where a blocked thread left user space. It takes the right to trace the thread.
---@param tid integer
---@return integer? pc nil if the thread runs, or is the kernel's own
---@return integer? sp
function proc.blocked_at(tid)
  local sp, pc = (file.read(("/proc/%d/syscall"):format(tid)) or ""):match("0x(%x+) 0x(%x+)\n$")
  if not pc or pc == "0" then
    return nil
  end
  return tonumber(pc, 16), tonumber(sp, 16)
end

--- The kernel's functions that a blocked thread is in, the innermost first. It takes CAP_SYS_ADMIN.
---@param tid integer
---@return { name: string, module: string? }[]
function proc.kernel_stack(tid)
  local calls = {}
  for name, rest in (file.read(("/proc/%d/stack"):format(tid)) or ""):gmatch("%] ([^%s+]+)%+([^\n]*)") do
    local module = rest:match("%[[^%s%]]+")
    calls[#calls + 1] = { name = name, module = module and module .. "]" }
  end
  return calls
end

--- Bytes of a process's memory, up to the first page that cannot be read.
---@param pid integer or the id of any of its threads
---@param address integer
---@param size integer
---@return string
function proc.memory(pid, address, size)
  local stream <close> = io.open(proc.directory_of(pid) .. "/mem", "rb")
  if not (stream and stream:setvbuf("no") and stream:seek("set", address)) then
    return ""
  end
  local pieces, page, stop = {}, core.page_size(), address + size
  while address < stop do
    local piece = stream:read(math.min(page - address % page, stop - address))
    if not piece then
      break
    end
    pieces[#pieces + 1], address = piece, address + #piece
  end
  return table.concat(pieces)
end

---@return integer nanoseconds since the boot, on the clock of a task's `started_at`
function proc.uptime()
  local seconds, hundredths = (file.read("/proc/uptime") or "0.00"):match("(%d+)%.(%d%d)")
  return (tonumber(seconds, 10) * 100 + tonumber(hundredths, 10)) * TICK_NS
end

---@return integer bytes of the machine's memory; 0 if /proc does not say
function proc.memory_size()
  return tonumber((file.read("/proc/meminfo") or ""):match("MemTotal:%s*(%d+)") or "0", 10) << 10
end

--- The id of the task that the machine started last.
---@return string?
function proc.last_id()
  return (file.read("/proc/loadavg") or ""):match("(%d+)%s*$")
end

--- The children of a process, those that have ended but are not yet reaped among them.
---@param pid integer
---@return integer[] pids
function proc.children(pid)
  local pids = {}
  if core.stat("/proc/thread-self/children") then
    for _, tid in ipairs(proc.threads(pid)) do
      for child in (file.read(("/proc/%d/task/%d/children"):format(pid, tid)) or ""):gmatch("%d+") do
        pids[#pids + 1] = tonumber(child, 10)
      end
    end
    return pids
  end
  for _, other in ipairs(proc.processes()) do -- a kernel without CONFIG_PROC_CHILDREN
    local stat = proc.stat(other, other)
    if stat and stat.parent == pid then
      pids[#pids + 1] = other
    end
  end
  return pids
end

--- The nanoseconds that CPUs have spent running tasks since the boot.
---@param cpus? integer[] all unless given
---@return integer user
---@return integer system
function proc.cpu_times(cpus)
  local is_chosen, user, system = { cpu = not cpus }, 0, 0
  for _, cpu in ipairs(cpus or {}) do
    is_chosen["cpu" .. cpu] = true
  end
  for name, plain, nice, kernel in (file.read("/proc/stat") or ""):gmatch("(cpu%d*) +(%d+) (%d+) (%d+)") do
    if is_chosen[name] then
      user, system = user + plain + nice, system + kernel
    end
  end
  return user * TICK_NS, system * TICK_NS
end

--- Where file systems of one type are mounted, as this process sees it.
---@param wanted_type string
---@param option? string one that the mount must have
---@return string[] paths
function proc.mounts(wanted_type, option)
  local paths = {}
  for path, type, options in (file.read("/proc/self/mounts") or ""):gmatch("%S+ (%S+) (%S+) (%S+).-\n") do
    local has_option = not option or ("," .. options .. ","):find("," .. option .. ",", 1, true)
    if type == wanted_type and has_option then
      paths[#paths + 1] = path:gsub("\\(%d%d%d)", unescaped)
    end
  end
  return paths
end

--- The type of the file system that holds a file.
---@param path string
---@param directory string in /proc, of a process that has it mounted
---@return string?
function proc.file_system_of(path, directory)
  local opened <close> = core.open_path(path)
  local id = opened and (file.read("/proc/self/fdinfo/" .. opened:fileno()) or ""):match("mnt_id:%s*(%d+)")
  local mounts = "\n" .. (file.read(directory .. "/mountinfo") or "")
    .. (file.read("/proc/self/mountinfo") or "")
  return id and mounts:match("\n" .. id .. " [^\n]- %- (%S+)")
end

return proc
