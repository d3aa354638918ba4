-- pb.symbols: names for the addresses of a process or of the kernel.
local binaries = require "perfbpf.symbols.binaries"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local processes = require "perfbpf.symbols.processes"

local symbols = {}

local EXPECTED = 'a pid, a child, "self" or "kernel"'
local STALE_AFTER_NS = 1000000000

--- Where `pb.symbols` looks.
---@class perfbpf.SymbolsOptions
---@field debug_directories string[]? that hold `.build-id/`; searched before /usr/lib/debug

--- Gives names to the addresses of one process, even after it has exited, or of the kernel.
---@class perfbpf.Symbols: perfbpf.Handle
---@field pid integer? nil for the kernel
---@field package kernel perfbpf.symbols.Kernel?
---@field package processes perfbpf.symbols.Processes
---@field package birth string? tells the process from a later one with its pid
---@field package read_at integer
---@field package set perfbpf.Handle?
---@field package reader perfbpf.Reader?
local Symbols = {}
local check_open = handle.define(Symbols, "symbols")

---@package
function Symbols:release()
  self.processes:close()
  if self.set then
    self.set:close()
  end
end

---@package
---@return string
function Symbols:describe()
  if self.kernel then
    return ("symbols of the kernel (%d functions)"):format(self.kernel.symbols:count())
  end
  local count = self.processes:get(self.pid).space:count()
  return ("symbols of process %d (%d code mappings)"):format(self.pid, count)
end

---@param pid integer
---@return string?
local function birth_of(pid)
  local status = file.read(("/proc/%d/stat"):format(pid))
  return status and status:match(".*%) " .. ("%S+ "):rep(19) .. "(%d+)")
end

--- Catches up with the process, if it is still there.
---@param self perfbpf.Symbols
local function refresh(self)
  self.read_at = core.now()
  if self.reader then
    repeat until self.reader:poll(0) == 0
    if self.reader:stats().lost > 0 then
      notes.add(self.notes, "some of the child's mappings were lost before they were read, so "
        .. "some addresses have no name; call resolve now and then while it runs")
    end
  elseif birth_of(self.pid) == self.birth then
    self.processes:read_maps(self.pid, true)
  end
end

---@param self perfbpf.Symbols
---@param address integer
---@param pid integer?
---@return perfbpf.symbols.Process
---@return perfbpf.symbols.Mapping?
local function find_mapping(self, address, pid)
  pid = pid == nil and self.pid or check.integer(pid, "pid", 0)
  if pid ~= self.pid and not self.reader then
    check.raise("these are the symbols of process %d, not %d; only those of a child that had not "
      .. "started cover its descendants", self.pid, pid)
  end
  if self.reader or core.now() - self.read_at > STALE_AFTER_NS then
    refresh(self)
  elseif not processes.mapping_at(self.processes:get(pid), address) then
    self.processes.ration(function() refresh(self) end)
  end
  local process = self.processes:get(pid)
  return process, processes.mapping_at(process, address)
end

--- Gives the function that holds an address, the offset into it, and its module: a path, `[vdso]`,
--- `[jit]`, `[kernel]`, `[bpf]` or a kernel module. Where no function is known the name is nil and
--- the offset is into the module's file; where nothing is mapped all three are nil.
---@param address integer
---@param pid? integer for the symbols of a child, one of its descendants
---@return string? name
---@return integer? offset
---@return string? module
function Symbols:resolve(address, pid)
  check_open(self)
  address = check.integer(address, "address")
  if self.kernel then
    local name, start, module = self.kernel:function_at(address)
    return name, start and address - start, module
  end
  local process, mapping = find_mapping(self, address, pid)
  if not mapping then
    return nil
  end
  local binary, inner = self.processes:in_binary(process, mapping, address)
  local name, start
  if binary and inner then
    name, start = binaries.function_at(binary, inner)
  elseif processes.is_jit(mapping) then
    inner, name, start = address, self.processes:perf_map(process):at(address)
  elseif binary and binary.problem then
    notes.add(self.notes, "no symbols for " .. binary.problem)
  end
  local offset = address - mapping.start + (binary and mapping.offset or 0)
  return name, name and inner - start or offset, mapping.path
end

--- An address as text that is safe to print, such as "malloc+0x1c (libc.so.6)".
---@param address integer
---@param pid? integer as for `resolve`
---@return string
function Symbols:format(address, pid)
  local name, offset, module = check_open(self):resolve(address, pid)
  local base = module and module:match("[^/]*$")
  return require("perfbpf.util.text").printable(
    name and ("%s+0x%x (%s)"):format(name, offset, base)
    or base and ("%s+0x%x"):format(base, offset) or ("0x%x"):format(address))
end

--- Gives the source file and line of an address in a process. It needs libdw, and DWARF in the
--- program or in its debug file.
---@param address integer
---@param pid? integer as for `resolve`
---@return string? file
---@return integer|string line or the message of a refusal
---@return integer? errno
function Symbols:source(address, pid)
  check_open(self)
  address = check.integer(address, "address")
  local available, reason = core.has_libdw()
  if not available or self.kernel then
    return nil, reason or "source lines are known for processes only", errno.EOPNOTSUPP
  end
  local process, mapping = find_mapping(self, address, pid)
  if mapping then
    local binary, inner = self.processes:in_binary(process, mapping, address)
    if binary and inner and not binary.elf.closed then
      local path, line = binary.elf:source_line(inner)
      if path and line then
        return path, line
      end
    end
  end
  return nil, ("no source line for %s; build with -g, or install the debug file")
    :format(self:format(address, pid)), errno.ENODATA
end

---@param self perfbpf.Symbols
---@return true?, string?, integer?
local function read_process(self)
  self.birth = birth_of(self.pid)
  local done, message, code = self.processes:read_maps(self.pid, true)
  if code == errno.EACCES or code == errno.EPERM then
    return nil, message .. "; run as root, or as the user that owns the process", code
  elseif not done or self.processes:get(self.pid).space:count() == 0 then
    return nil, ("process %d has exited, or is a kernel thread; call pb.symbols while it runs, or "
      .. "on a child before it starts"):format(self.pid), errno.ESRCH
  end
  return true
end

--- A held child has not mapped its program yet, and may be gone by the first `resolve`, so the
--- kernel is asked to record what it maps.
---@param self perfbpf.Symbols
---@param child perfbpf.Child
---@return true?, string?, integer?
local function record_child(self, child)
  local set, message, code = require("perfbpf.perf.set").open({
    "dummy:u", mmap = true, mmap2 = true, comm = true, comm_exec = true, task = true,
  }, child)
  if not set then
    return nil, message, code
  end
  self.set = set
  self.reader, message, code = set:reader { ordered = true }
  if not self.reader then
    return nil, message, code
  end
  self.processes:follow(self.reader)
  return true
end

--- The rule for the option `debug_directories`.
---@param value any
---@param what string
---@return string[]
function symbols.check_directories(value, what)
  local paths = {}
  for index, path in ipairs(check.list(value, what)) do
    paths[index] = check.text(path, what .. ": a path")
  end
  return paths
end

--- Opens the symbols of a process or of the kernel. Open a process's while it runs, or a child's
--- before it starts: they stay valid after it has exited.
---@param subject? integer|perfbpf.Child|"self"|"kernel" this process if nil
---@param options? perfbpf.SymbolsOptions
---@return perfbpf.Symbols?, string?, integer?
function symbols.open(subject, options)
  options = check.options(options, "symbols", { debug_directories = symbols.check_directories })
  local guard <close> = handle.guard()
  local self = guard:hold(setmetatable({
    processes = processes.new(options.debug_directories), notes = {}, read_at = core.now(),
  }, Symbols))
  local done, message, code
  if subject == "kernel" then
    self.kernel, message, code = require("perfbpf.symbols.kernel").open()
    done = self.kernel
  elseif subject == nil or subject == "self" or type(subject) == "number" then
    self.pid = type(subject) == "number" and check.integer(subject, "pid", 0) or core.getpid()
    done, message, code = read_process(self)
  elseif require("perfbpf.system.child").is_child(subject) then
    ---@cast subject perfbpf.Child
    self.pid = subject.pid
    done, message, code = (subject:is_held() and record_child or read_process)(self, subject)
  else
    check.wrong_type(subject, "symbols: the subject", EXPECTED)
  end
  if not done then
    return nil, message, code
  end
  guard:release()
  return self
end

return symbols
