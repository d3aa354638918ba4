-- What code each process has mapped, from /proc or from the kernel's records. It is remembered
-- after the process has exited.
local binaries = require "perfbpf.symbols.binaries"
local budget = require "perfbpf.symbols.budget"
local file = require "perfbpf.util.file"
local perf_map = require "perfbpf.symbols.perf_map"

local processes = {}

local PROT_EXEC = 4
local ANONYMOUS = { "^$", "^//anon", "^%[anon", "^%[heap", "^%[stack", "^/dev/zero",
  "^/anon_hugepage", "^/SYSV" }

---@class perfbpf.symbols.Mapping
---@field start integer
---@field size integer
---@field offset integer
---@field inode integer
---@field path string "[jit]" for code that is in no file
---@field binary perfbpf.symbols.Binary?

---@class perfbpf.symbols.Process
---@field pid integer
---@field parent perfbpf.symbols.Process?
---@field mappings perfbpf.symbols.Mapping[] the newest last
---@field memo table<integer, any> the caller's, by address; emptied when addresses change meaning
---@field perf_map perfbpf.symbols.PerfMap?

---@class perfbpf.symbols.Processes
---@field by_pid table<integer, perfbpf.symbols.Process>
---@field thread_names table<integer, string>
---@field binaries perfbpf.symbols.Binaries
---@field ration fun(work: function)
---@field perf_maps perfbpf.symbols.PerfMap[]
local Processes = {}
Processes.__index = Processes

---@param debug_directories string[]?
---@return perfbpf.symbols.Processes
function processes.new(debug_directories)
  return setmetatable({
    by_pid = {}, thread_names = {}, perf_maps = {}, binaries = binaries.new(debug_directories),
    ration = budget(),
  }, Processes)
end

---@param pid integer
---@return perfbpf.symbols.Process
function Processes:get(pid)
  local process = self.by_pid[pid] or { pid = pid, mappings = {}, memo = {} }
  self.by_pid[pid] = process
  return process
end

---@param path string
---@return string
local function normal_path(path)
  for _, pattern in ipairs(ANONYMOUS) do
    if path:find(pattern) then
      return "[jit]"
    end
  end
  return (path:gsub(" %(deleted%)$", ""))
end

---@param outer perfbpf.symbols.Mapping
---@param address integer
---@return boolean
local function holds(outer, address)
  return math.ult(address - outer.start, outer.size)
end

--- Adds a mapping, which hides what lay there before.
---@param process perfbpf.symbols.Process
---@param new perfbpf.symbols.Mapping
---@return boolean is_new
local function add_mapping(process, new)
  local mappings = process.mappings
  for index = #mappings, 1, -1 do
    local old = mappings[index]
    if holds(old, new.start) or holds(new, old.start) then
      local is_same = old.path == new.path and old.inode == new.inode
      if is_same and holds(old, new.start) and holds(old, new.start + new.size - 1)
        and (new.path == "[jit]" or old.start - old.offset == new.start - new.offset) then
        return false
      elseif holds(new, old.start) and holds(new, old.start + old.size - 1) then
        table.remove(mappings, index)
      end
      process.memo = is_same and new.path == "[jit]" and process.memo or {}
    end
  end
  mappings[#mappings + 1] = new
  return true
end

---@param process perfbpf.symbols.Process
---@param mapping perfbpf.symbols.Mapping
---@param always_hold boolean?
function Processes:map(process, mapping, always_hold)
  mapping.path = normal_path(mapping.path)
  if not add_mapping(process, mapping) then
    return
  elseif mapping.path:find("^/") then
    self.binaries:hold(mapping, process, always_hold)
  elseif mapping.path == "[jit]" and always_hold then
    self:perf_map(process)
  end
end

--- Reads a live process's mappings.
---@param pid integer
---@param always_hold boolean? whether to open all their files now
---@return true?, string?, integer?
function Processes:read_maps(pid, always_hold)
  local maps, message, code = file.read(("/proc/%d/maps"):format(pid))
  if not maps then
    return nil, message, code
  end
  local process = self:get(pid)
  for line in maps:gmatch("[^\n]+") do
    local first, last, offset, inode, path = line:match("^(%x+)%-(%x+) ..x. (%x+) %S+ (%d+) *(.*)")
    if first then
      local start = tonumber(first, 16)
      self:map(process, {
        start = start, size = tonumber(last, 16) - start, offset = tonumber(offset, 16),
        inode = math.tointeger(tonumber(inode)) or 0, path = path:gsub("\\012", "\n"),
      }, always_hold)
    end
  end
  return true
end

---@param tid integer
function Processes:name_thread(tid)
  local comm = file.read(("/proc/%d/comm"):format(tid))
  self.thread_names[tid] = comm and comm:sub(1, -2) or self.thread_names[tid]
    or tid == 0 and "swapper" or "[unknown]"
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

---@type table<string, fun(known: perfbpf.symbols.Processes, record: table)>
local HANDLERS = {}

function HANDLERS.mmap2(known, record)
  if record.prot & PROT_EXEC ~= 0 then
    known:map(known:get(record.pid), {
      start = record.addr, size = record.len, offset = record.pgoff, inode = record.ino or 0,
      path = record.filename,
    })
  end
end

function HANDLERS.comm(known, record)
  known.thread_names[record.tid] = record.comm
  if record.exec then
    local parent = known:get(record.pid).parent
    known.by_pid[record.pid] = { pid = record.pid, parent = parent, mappings = {}, memo = {} }
  end
end

function HANDLERS.fork(known, record)
  known.thread_names[record.tid] = known.thread_names[record.ptid]
  if record.pid ~= record.ppid then
    local parent = known:get(record.ppid)
    local mappings = record.existing and {} or table.move(parent.mappings, 1, #parent.mappings, 1, {})
    known.by_pid[record.pid] = { pid = record.pid, parent = parent, mappings = mappings, memo = {} }
  end
end

-- The mappings stay: other threads may run on, and the report is still to come.
function HANDLERS.exit(known, record)
  if record.pid == record.tid and known.by_pid[record.pid] then
    known.by_pid[record.pid].memo = {}
  end
end

--- Keeps up with a reader's records, which must come in order.
---@param reader perfbpf.Reader
function Processes:follow(reader)
  for kind, handler in pairs(HANDLERS) do
    reader:on(kind, function(record) handler(self, record) end)
  end
end

---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.symbols.Mapping?
function processes.mapping_at(process, address)
  for index = #process.mappings, 1, -1 do
    if holds(process.mappings[index], address) then
      return process.mappings[index]
    end
  end
  return nil
end

--- The ELF file behind a mapping and the address in it, if there is one.
---@param process perfbpf.symbols.Process
---@param mapping perfbpf.symbols.Mapping
---@param address integer
---@return perfbpf.symbols.Binary?
---@return integer? address as the file's symbols have it
function Processes:in_binary(process, mapping, address)
  if not mapping.path:find("^/") and mapping.path ~= "[vdso]" then
    return nil
  end
  local binary = self.binaries:get(mapping, process)
  return binary, binary.elf and binary.elf:address_of(address - mapping.start + mapping.offset)
end

--- Whether a mapping's names, if any, are in a perf map. Some JITs put their code in a memfd.
---@param mapping perfbpf.symbols.Mapping
---@return boolean
function processes.is_jit(mapping)
  return mapping.path == "[jit]"
    or mapping.path:find("^/memfd:") ~= nil and not (mapping.binary and mapping.binary.elf)
end

---@param process perfbpf.symbols.Process
---@return perfbpf.symbols.PerfMap
function Processes:perf_map(process)
  if not process.perf_map then
    process.perf_map = perf_map.new(process.pid)
    self.perf_maps[#self.perf_maps + 1] = process.perf_map
  end
  process.perf_map:find()
  return process.perf_map
end

function Processes:close()
  self.binaries:close()
  require("perfbpf.util.handle").close_all(self.perf_maps)
end

return processes
