-- What each process has mapped, from /proc or from the kernel's records. It is remembered
-- after the process has exited.
local Space = require "perfbpf.symbols.space"
local binaries = require "perfbpf.symbols.binaries"
local budget = require "perfbpf.symbols.budget"
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local perf_map = require "perfbpf.symbols.perf_map"
local proc = require "perfbpf.system.proc"
local remapped = require "perfbpf.symbols.remapped"

local processes = {}

-- A process takes the names of generated code from no more ancestors than this.
local MOST_GENERATIONS = 100

local ANONYMOUS = { "^$", "^//anon", "^%[anon", "^%[heap", "^%[stack", "^/dev/zero",
  "^/anon_hugepage", "^/SYSV" }

---@class perfbpf.symbols.Mapping: perfbpf.system.Mapping
---@field path? string "[jit]" for memory that is in no file; `Processes:map` sets it
---@field mapped_at? integer nanoseconds since 1970; `Processes:map` takes the present if no record tells
---@field build_id? string
---@field is_code boolean
---@field is_reserved boolean? it may not be accessed at all
---@field binary perfbpf.symbols.Binary?

---@class perfbpf.symbols.Process
---@field pid integer
---@field parent perfbpf.symbols.Process?
---@field forked_at integer? nanoseconds since 1970, if a record has told
---@field is_fork boolean? a record has told that it runs its parent's program
---@field generation integer? how many forks lie between it and the exec of that program
---@field is_in_exec boolean? a record has told of its exec, and none of its new code has been met yet
---@field is_recorded boolean? it is not the process that has its pid here
---@field name string? of its main thread
---@field space perfbpf.symbols.Space
---@field first_file perfbpf.symbols.Mapping? the first code that it mapped from a file, which exec loaded
---@field memo table<integer, any> the caller's, by address; emptied when addresses change meaning
---@field perf_map perfbpf.symbols.PerfMap?

--- Hears of each mapping before it is added.
---@alias perfbpf.symbols.MappingListener fun(process: perfbpf.symbols.Process, new: perfbpf.symbols.Mapping)

---@class perfbpf.symbols.Processes
---@field by_pid table<integer, perfbpf.symbols.Process>
---@field thread_names table<integer, string>
---@field tasks_started integer how many forks the records have told of
---@field binaries perfbpf.symbols.Binaries
---@field ration fun(work: function) for all that asks /proc about an address
---@field perf_maps perfbpf.symbols.PerfMap[]
---@field on_new_addresses fun(pid: integer) hears that a process's addresses have changed their meaning
---@field on_new_name fun(tid: integer)
---@field recorded perfbpf.symbols.Recorded? takes the place of /proc and of this machine's files
---@field private on_mapping perfbpf.symbols.MappingListener?
local Processes = {}
Processes.__index = Processes

local function ignore() end

---@param debug_directories string[]?
---@param on_mapping perfbpf.symbols.MappingListener? only with it are mappings of data kept too
---@param recorded perfbpf.symbols.Recorded? for the processes of a recording
---@return perfbpf.symbols.Processes
function processes.new(debug_directories, on_mapping, recorded)
  return setmetatable({
    by_pid = {}, thread_names = {}, perf_maps = {}, recorded = recorded,
    binaries = recorded and recorded.binaries or binaries.new(debug_directories),
    tasks_started = 0, ration = recorded and ignore or budget(), on_mapping = on_mapping,
    on_new_addresses = ignore, on_new_name = ignore,
  }, Processes)
end

--- Begins a process, or the new program of one.
---@param pid integer
---@param parent perfbpf.symbols.Process?
---@param space perfbpf.symbols.Space?
---@return perfbpf.symbols.Process
function Processes:begin(pid, parent, space)
  self.by_pid[pid] = {
    pid = pid, parent = parent, name = self.thread_names[pid], space = space or Space.new(), memo = {},
    is_recorded = self.recorded and true,
  }
  self.on_new_addresses(pid)
  return self.by_pid[pid]
end

--- Drops what is remembered of a process's addresses, since they may now mean other code.
---@param process perfbpf.symbols.Process
function Processes:forget_addresses(process)
  process.memo = {}
  self.on_new_addresses(process.pid)
end

--- Drops a process that has gone, and of which nothing more will be asked.
---@param pid integer
function Processes:remove(pid)
  self.by_pid[pid], self.thread_names[pid] = nil, nil
end

---@param tid integer
---@param name string?
function Processes:set_name(tid, name)
  self.thread_names[tid] = name
  self.on_new_name(tid)
end

---@param pid integer
---@return perfbpf.symbols.Process
function Processes:get(pid)
  return self.by_pid[pid] or self:begin(pid)
end

---@param path string
---@return string
local function normal_path(path)
  for _, pattern in ipairs(ANONYMOUS) do
    if path:find(pattern) then
      return "[jit]"
    end
  end
  return (proc.unmarked(path))
end

--- Whether that code is already known to lie there. A file that is mapped anew may have new contents.
---@param process perfbpf.symbols.Process
---@param new perfbpf.symbols.Mapping
---@return boolean
local function is_known_code(process, new)
  local old, _, stop = process.space:at(new.start)
  return old ~= nil and old.is_code and new.start + new.size <= stop
    and old.path == new.path and old.inode == new.inode and old.build_id == new.build_id
    and (new.path == "[jit]" or old.start - old.offset == new.start - new.offset and not new.mapped_at
      and not (old.binary and binaries.is_overwritten(old.binary)))
end

--- For memory that was there before we came, and may hold a copy of a file's code.
---@private
---@param process perfbpf.symbols.Process
function Processes:survey(process)
  local mappings, now = {}, core.wall_time()
  for _, mapping in ipairs(processes.mappings_of(process.pid, false) or {}) do
    mapping.path, mapping.mapped_at = normal_path(mapping.name), now
    mappings[#mappings + 1] = not mapping.is_reserved and mapping or nil
  end
  process.is_surveyed = true
  remapped.survey(self.binaries, process, mappings)
end

---@param process perfbpf.symbols.Process
---@param mapping perfbpf.symbols.Mapping
---@param always_hold boolean?
function Processes:map(process, mapping, always_hold)
  mapping.path = normal_path(mapping.name)
  local is_wanted = mapping.is_code or self.on_mapping
  if not is_wanted or mapping.is_code and is_known_code(process, mapping) then
    return
  elseif self.on_mapping then
    self.on_mapping(process, mapping)
  end
  local needs_survey = not (mapping.mapped_at or process.is_surveyed or process.is_recorded)
  if mapping.is_code and needs_survey and remapped.may_be_copy(mapping) then
    self:survey(process)
  end
  mapping.mapped_at = mapping.mapped_at or mapping.is_code and core.wall_time() or nil
  for _, hidden in ipairs(process.space:put(mapping)) do
    if hidden.mapping.is_code and not (hidden.mapping.path == "[jit]" and mapping.path == "[jit]") then
      self:forget_addresses(process)
      remapped.cover(process, hidden.mapping)
    end
  end
  if mapping.is_code and mapping.path:find("^/") then
    process.first_file = process.first_file or mapping
    self.binaries:hold(mapping, process, always_hold)
  elseif mapping.is_code and mapping.path == "[jit]" and always_hold then
    self:perf_map(process)
  end
end

---@param mapping perfbpf.system.Mapping|table
---@return perfbpf.symbols.Mapping
local function classified(mapping)
  mapping.is_code, mapping.is_reserved = mapping.prot & proc.PROT.exec ~= 0, mapping.prot == 0
  return mapping --[[@as perfbpf.symbols.Mapping]]
end

--- What a live process has mapped now.
---@param pid integer
---@param only_code boolean
---@return perfbpf.symbols.Mapping[]?, string?, integer?
function processes.mappings_of(pid, only_code)
  local mappings, message, code = proc.mappings(pid, only_code)
  for _, mapping in ipairs(mappings or {}) do
    classified(mapping)
  end
  return mappings, message, code
end

--- Reads where a live process has code.
---@param pid integer
---@param always_hold boolean? whether to open all their files now
---@return true?, string?, integer?
function Processes:read_maps(pid, always_hold)
  local mappings, message, code = processes.mappings_of(pid, true)
  if not mappings then
    return nil, message, code
  end
  for _, mapping in ipairs(mappings) do
    self:map(self:get(pid), mapping, always_hold)
  end
  return true
end

---@param tid integer
function Processes:name_thread(tid)
  local unknown = tid == 0 and "swapper" or "[unknown]"
  self:set_name(tid, not self.recorded and proc.comm(tid) or self.thread_names[tid] or unknown)
end

--- A thread's name, from /proc if no record has given it.
---@param tid integer
---@return string
function Processes:name_of(tid)
  if not self.thread_names[tid] then
    self:name_thread(tid)
  end
  return self.thread_names[tid]
end

--- Asks /proc for what no record told: what happened on another CPU or thread, or was lost.
---@param pid integer
---@param tid integer
function Processes:discover(pid, tid)
  self.ration(function()
    self:read_maps(pid)
    self:name_thread(tid)
  end)
end

---@param record table
---@return integer nanoseconds since 1970
local function wall_time_of(record)
  return record.sample_id.time - core.now() + core.wall_time()
end

---@param record table an mmap2
---@return perfbpf.symbols.Mapping
function processes.mapping_in(record)
  local mapping = classified {
    start = record.addr, size = record.len, offset = record.pgoff, inode = record.ino or 0,
    major = record.maj, minor = record.min, name = record.filename, prot = record.prot,
    build_id = record.build_id,
  }
  if mapping.is_code and not record.existing then
    mapping.mapped_at = wall_time_of(record)
  end
  return mapping
end

---@type table<string, fun(known: perfbpf.symbols.Processes, record: table)>
local HANDLERS = {}

function HANDLERS.mmap2(known, record)
  known:map(known:get(record.pid), processes.mapping_in(record))
end

function HANDLERS.comm(known, record)
  known:set_name(record.tid, record.comm)
  if record.exec then
    local old = known:get(record.pid)
    local new = known:begin(record.pid, old.parent)
    new.forked_at, new.is_in_exec = old.forked_at, not record.existing
  elseif record.pid == record.tid then
    known:get(record.pid).name = record.comm
  end
end

function HANDLERS.fork(known, record)
  known:set_name(record.tid, known.thread_names[record.ptid])
  known.tasks_started = known.tasks_started + (record.existing and 0 or 1)
  if record.pid ~= record.ppid then
    local parent = known:get(record.ppid)
    local child = known:begin(record.pid, parent, not record.existing and parent.space:copy() or nil)
    if not record.existing then
      child.is_fork, child.forked_at = true, wall_time_of(record)
      child.generation = (parent.generation or 0) + 1
      child.first_file, child.covered = parent.first_file, parent.covered and parent.covered:copy()
    end
  end
end

-- The mappings stay: other threads may run on, and the report is still to come.
function HANDLERS.exit(known, record)
  if record.pid == record.tid and known.by_pid[record.pid] then
    known:forget_addresses(known.by_pid[record.pid])
  end
end

--- The kinds of record that `apply` takes. Only a recording has the first.
processes.KINDS = { "mmap", "mmap2", "comm", "fork", "exit" }

---@param record table records must come in order
function Processes:apply(record)
  local adapted = not self.recorded and record or self.recorded:adapt(record)
  if adapted then
    HANDLERS[adapted.kind](self, adapted)
  end
end

--- Keeps up with an ordered reader's records.
---@param reader perfbpf.Reader
function Processes:follow(reader)
  for _, kind in ipairs(processes.KINDS) do
    reader:on(kind, function(record) self:apply(record) end)
  end
end

--- The code that lies at an address.
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.symbols.Mapping?
function processes.mapping_at(process, address)
  local mapping = process.space:at(address)
  return mapping and mapping.is_code and mapping or nil
end

--- The mappings of files' code, with those that a copy has replaced.
---@param process perfbpf.symbols.Process
---@return perfbpf.symbols.Mapping[]
function processes.files_of(process)
  local files = {}
  for _, space in ipairs { process.space, process.covered } do
    for _, mapping in ipairs(space:mappings()) do
      local is_there = space == process.space or mapping.is_loaded or mapping == process.first_file
      files[#files + 1] = is_there and mapping.is_code and mapping.path:find("^/") and mapping or nil
    end
  end
  return files
end

---@param process perfbpf.symbols.Process
---@return perfbpf.symbols.PerfMap
function Processes:perf_map(process)
  if not process.perf_map then
    local map = self.recorded and perf_map.of_recording(process.pid, self.recorded:perf_map_of(process.pid))
      or perf_map.new(process.pid, process.forked_at)
    process.perf_map, self.perf_maps[#self.perf_maps + 1] = map, map
    local parent = process.is_fork and process.parent or map.forked_from and self:get(map.forked_from)
    map.parent = parent and (process.generation or 0) <= MOST_GENERATIONS and self:perf_map(parent) or nil
    map:find()
  end
  return process.perf_map
end

function Processes:close()
  self.binaries:close()
  handle.close_all(self.perf_maps)
end

return processes
