-- pb.symbols: names for the addresses of a process or of the kernel.
local binaries = require "perfbpf.symbols.binaries"
local check = require "perfbpf.util.check"
local children = require "perfbpf.system.child"
local core = require "perfbpf.native"
local demangle = require "perfbpf.symbols.demangle"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local notes = require "perfbpf.util.notes"
local proc = require "perfbpf.system.proc"
local processes = require "perfbpf.symbols.processes"
local resolver = require "perfbpf.symbols.resolver"
local text = require "perfbpf.util.text"

local symbols = {}

local EXPECTED = 'a pid, a child, "self" or "kernel"'
local STALE_AFTER_NS = 1000000000

--- Where `pb.symbols` looks.
---@class perfbpf.SymbolsOptions
---@field debug_directories string[]? directories that are searched for debug files before /usr/lib/debug

--- Resolves addresses to names: those of the kernel, or those of one process, even after it has exited.
---@class perfbpf.Symbols: perfbpf.Handle
---@field pid integer? nil for the kernel
---@field package resolver perfbpf.symbols.Resolver
---@field package processes perfbpf.symbols.Processes the resolver's
---@field package started_at integer? tells the process from a later one with its pid
---@field package read_at integer
---@field package set perfbpf.Handle?
---@field package reader perfbpf.Reader?
local Symbols = {}
local check_open = handle.define(Symbols, "symbols")

---@package
function Symbols:release()
  self.resolver:close()
  if self.set then
    self.set:close()
  end
end

---@package
---@return string
function Symbols:describe()
  if not self.pid then
    return ("symbols of the kernel (%d functions)"):format(self.resolver.kernel.symbols:count())
  end
  local count = self.processes:get(self.pid).space:count()
  return ("symbols of process %d (%d code mappings)"):format(self.pid, count)
end

---@param pid integer
---@return integer?
local function start_of(pid)
  local stat = proc.stat(pid)
  return stat and stat.started_at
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
  elseif start_of(self.pid) == self.started_at then
    self.processes:read_maps(self.pid, true)
  end
end

---@param self perfbpf.Symbols
---@param address integer
---@param pid integer?
---@return perfbpf.symbols.Code?
local function code_at(self, address, pid)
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
  return self.resolver:anything_at(self.processes:get(pid), address)
end

--- Resolves an address to a name, an offset and a module. The name is that of the function that holds the
--- address or, in a process, of the global variable. The module is a path, `[vdso]`, `[jit]`, `[kernel]`,
--- `[bpf]` or a kernel module. If no symbol holds the address, the name is nil and the offset is into the
--- module's file. Outside any module, all three are nil.
---@param address integer
---@param pid? integer with the symbols of a `Child`: the descendant that the address is in
---@return string? name
---@return integer? offset
---@return string? module
function Symbols:resolve(address, pid)
  check_open(self)
  address = check.integer(address, "address")
  if not self.pid then
    local name, start, module = self.resolver:kernel_function_at(address)
    return name, start and address - start, module
  end
  local code = code_at(self, address, pid)
  if not code then
    return nil
  elseif code.problem then
    notes.add(self.notes, "no symbols for " .. code.problem)
  end
  local name, start = resolver.function_of(code)
  if not start then
    name, start = resolver.variable_of(code)
  end
  local unused = not name and code.binary and code.binary.elf.debug_problem
  if unused then
    notes.add(self.notes, text.printable(("%s lacks names, as %s"):format(code.module, unused)))
  end
  local unread = not name and code.perf_map and code.perf_map.file.problem
  if unread then
    notes.add(self.notes, "generated code has no names, as " .. unread)
  end
  local mangled = name and demangle.why_mangled(name)
  if mangled then
    notes.add(self.notes, mangled)
  end
  return name, name and code.address - start or code.offset, code.module
end

--- An address as text that is safe to print, such as "malloc+0x1c (libc.so.6)".
---@param address integer
---@param pid? integer as for `symbols:resolve`
---@return string
function Symbols:format(address, pid)
  local name, offset, module = check_open(self):resolve(address, pid)
  if not module then
    return ("0x%x"):format(address)
  end
  local base = text.base_name(module)
  return text.printable(name and ("%s+0x%x (%s)"):format(name, offset, base) or ("%s+0x%x"):format(base,
    offset))
end

--- Gives the source file and line of an address in a process. It needs libdw, and DWARF in the
--- program or in its debug file.
---@param address integer
---@param pid? integer as for `symbols:resolve`
---@return string? file
---@return integer|string line or the message of a refusal
---@return integer? errno
function Symbols:source(address, pid)
  check_open(self)
  address = check.integer(address, "address")
  local available, reason = core.has_libdw()
  if not available or not self.pid then
    return nil, reason or "source lines are known for processes only", errno.EOPNOTSUPP
  end
  local code = code_at(self, address, pid)
  local file = code and code.binary and binaries.file_of(code.binary)
  if code and file then
    local path, line = file:source_line(code.address)
    if path and line then
      return path, line
    end
  end
  return nil, ("no source line for %s; build with -g, or install the debug file")
    :format(self:format(address, pid)), errno.ENODATA
end
handle.enclose(Symbols, "source")

---@param self perfbpf.Symbols
---@return true?, string?, integer?
local function read_process(self)
  self.started_at = start_of(self.pid)
  local done, message, code = self.processes:read_maps(self.pid, true)
  if code == errno.EACCES or code == errno.EPERM then
    return nil, message .. "; run as root, with CAP_SYS_PTRACE, or as the user that owns the process", code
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
  local set, message, code = require("perfbpf.tools.open").open({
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

---@param self perfbpf.Symbols
---@param subject any
---@return any done
---@return string? message
---@return integer? errno
local function read_subject(self, subject)
  if subject == "kernel" then
    return self.resolver:load_kernel()
  elseif subject == nil or subject == "self" then
    self.pid = core.getpid()
  elseif type(subject) == "number" then
    self.pid = check.integer(subject, "pid", 0)
  elseif children.is_child(subject) then
    self.pid = subject.pid
    if subject:is_held() then
      return record_child(self, subject)
    end
  else
    check.wrong_type(subject, "symbols: the subject", EXPECTED)
  end
  return read_process(self)
end

--- Opens the symbols of a process or of the kernel, to resolve addresses. Call it while the process runs, or
--- before a `Child` starts. The symbols stay valid after the process has exited.
---@param subject? integer|perfbpf.Child|"self"|"kernel" a pid, a child or the kernel; this process if nil
---@param options? perfbpf.SymbolsOptions
---@return perfbpf.Symbols?, string?, integer?
function symbols.open(subject, options)
  options = check.options(options, "symbols", { debug_directories = binaries.check_directories })
  local guard <close> = handle.guard()
  local own = resolver.new(options.debug_directories)
  local self = guard:hold(setmetatable({
    resolver = own, processes = own.processes, notes = {}, read_at = core.now(),
  }, Symbols))
  local done, message, code = read_subject(self, subject)
  if not done then
    return nil, message, code
  end
  guard:release()
  return self
end

return symbols
