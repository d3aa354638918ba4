-- Remembers what the resolver says of sampled addresses: one location for each address, and one
-- frame for each function.
local core = require "perfbpf.native"
local jit_locations = require "perfbpf.symbols.jit_locations"
local resolver = require "perfbpf.symbols.resolver"
local text = require "perfbpf.util.text"

local namer = {}

-- An ordered reader holds the newest records back for less than this.
local HELD_BACK_NS = 10000000

--- A function in a profile's stack. A function with no known name is named after its module and its start in
--- that file: "[libz.so.1+0x3c40]".
---@class perfbpf.Frame
---@field name string
---@field kind "user"|"kernel"|"jit"|"lua"|"thread"|"state" "thread" is the thread's name at the root of a
--- stack, and "state" a marker such as `[blocked]` at its end
---@field module string? a path, `[kernel]`, `[bpf]`, `[vdso]`, `[jit]`, `[lua]` or a kernel module
---@field file string? the source file of a Lua function
---@field line integer? the line at which a Lua function is defined
---@field inlined boolean? true for a call that the compiler inlined
---@field unnamed boolean? true when no symbol names the function

---@class perfbpf.symbols.Location
---@field frame perfbpf.Frame
---@field address integer? in `binary`, if there is one
---@field binary perfbpf.symbols.Binary?
---@field start integer? of its function, in `binary`
---@field problem string? why its file cannot be read
---@field remedy string?
---@field process perfbpf.symbols.Process? whose generated code it is
---@field frame_size integer? of generated code that is known to keep no frame pointer
---@field doubt perfbpf.symbols.Doubt?

---@class perfbpf.symbols.Namer
---@field resolver perfbpf.symbols.Resolver
---@field processes perfbpf.symbols.Processes the resolver's
---@field frames table<string, perfbpf.Frame>
---@field places table<perfbpf.Frame, perfbpf.symbols.Location> for frames that have no address
---@field in_binaries table<perfbpf.symbols.Binary, table<integer, perfbpf.symbols.Location>>
---@field in_kernel table<integer, perfbpf.symbols.Location>
---@field private in_jits table<perfbpf.symbols.Process, perfbpf.symbols.JitLocations>
---@field private watched table<perfbpf.symbols.Process, perfbpf.symbols.JitLocations> those that may change
---@field private refreshed_at integer
---@field private delivered_until integer the time up to which all samples have been seen
local Namer = {}
Namer.__index = Namer

---@param debug_directories string[]?
---@param on_mapping perfbpf.symbols.MappingListener?
---@param recorded perfbpf.symbols.Recorded? for the addresses in a recording
---@return perfbpf.symbols.Namer
function namer.new(debug_directories, on_mapping, recorded)
  local own, now = resolver.new(debug_directories, on_mapping, recorded), core.now()
  return setmetatable({
    resolver = own, processes = own.processes, frames = {}, places = {}, in_binaries = {}, in_kernel = {},
    in_jits = {}, watched = {}, refreshed_at = now, delivered_until = recorded and math.mininteger or now,
  }, Namer)
end

---@param reader perfbpf.Reader
---@param on_kernel_code? fun() hears that kernel addresses have changed their meaning
function Namer:follow(reader, on_kernel_code)
  self.processes:follow(reader)
  reader:on("ksymbol", function(record)
    if not record.unregister then
      self.resolver:add_kernel_code(record)
      for address in pairs(self.in_kernel) do
        if math.ult(address - record.addr, record.len) then
          self.in_kernel[address] = nil
        end
      end
      if on_kernel_code then
        on_kernel_code()
      end
    end
  end)
end

---@param module string?
---@param start integer? the file offset of a function, as a uprobe takes it
---@return string name such as "[libz.so.1]" or "[libz.so.1+0x3c40]"
local function name_after_module(module, start)
  local base = text.base_name(module or "unknown")
  return ("[%s%s]"):format(base:match("^%[(.*)%]$") or base, start and ("+0x%x"):format(start) or "")
end

---@param kind string
---@param module string?
---@param name string?
---@param start integer? tells a function that has no name from its module's others
---@return perfbpf.Frame
function Namer:frame(kind, module, name, start)
  local key = kind .. "\0" .. (module or "") .. "\0" .. (name or start and "\0" .. start or "")
  if not self.frames[key] then
    self.frames[key] = {
      kind = kind, module = module, name = name or name_after_module(module, start),
      unnamed = not name or nil,
    }
  end
  return self.frames[key]
end

--- The one location of a frame that has no address.
---@param kind string
---@param module string?
---@param name string?
---@return perfbpf.symbols.Location
function Namer:place(kind, module, name)
  local frame = self:frame(kind, module, name)
  self.places[frame] = self.places[frame] or { frame = frame }
  return self.places[frame]
end

---@param address integer
---@return perfbpf.symbols.Location
function Namer:kernel_location(address)
  local name, _, module = self.resolver:kernel_function_at(address)
  local location = { frame = self:frame("kernel", module or "[kernel]", name), address = address }
  self.in_kernel[address] = location
  return location
end

--- Processes that map the same file share its locations.
---@param code perfbpf.symbols.Code
---@return perfbpf.symbols.Location
function Namer:binary_location(code)
  local binary, address = assert(code.binary), code.address
  local known = self.in_binaries[binary] or {}
  self.in_binaries[binary] = known
  if not known[address] then
    local name, start = resolver.function_of(code)
    local offset = not name and start and binary.elf:offset_of(start) or nil
    local frame = self:frame("user", binary.path, name, offset)
    known[address] = { frame = frame, binary = binary, address = address, start = start }
  end
  return known[address]
end

---@private
---@param process perfbpf.symbols.Process
---@param map perfbpf.symbols.PerfMap
---@return perfbpf.symbols.JitLocations
function Namer:jit_of(process, map)
  if not self.in_jits[process] then
    self.in_jits[process] = jit_locations.new(process, map, function(name)
      return self:frame("jit", "[jit]", name)
    end, self.delivered_until)
    self.watched[process] = self.in_jits[process]
  end
  return self.in_jits[process]
end

--- Gives nil where no code is mapped.
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.symbols.Location?
function Namer:user_location(process, address)
  local code = self.resolver:code_at(process, address)
  if not code then
    return nil
  end
  local location
  if code.binary then
    location = self:binary_location(code)
  elseif code.perf_map then
    location = self:jit_of(process, code.perf_map):at(address)
  else
    location = self:place("user", code.module)
    location.problem, location.remedy = code.problem, code.remedy
  end
  process.is_in_exec = nil
  return location
end

--- For an address where a thread ran although no code is known there.
---@param process perfbpf.symbols.Process
---@param tid integer
---@param address integer
---@return perfbpf.symbols.Location
function Namer:discover_location(process, tid, address)
  self.processes:discover(process.pid, tid)
  return self:user_location(process, address) or self:place("user")
end

--- Follows the perf maps. It is to be called before each batch of samples, once the batch is fixed.
---@param has_caught_up boolean whether all of the last batch was seen
function Namer:refresh(has_caught_up)
  if self.processes.recorded then -- whose maps do not change, and say nothing of when a line came
    return
  elseif has_caught_up then
    self.delivered_until = math.max(self.delivered_until, self.refreshed_at - HELD_BACK_NS)
  end
  self.refreshed_at = core.now()
  for process, jit in pairs(self.watched) do
    if jit:refresh(self.delivered_until, self.processes.by_pid[process.pid] ~= process) then
      self.processes:forget_addresses(process)
    end
    if jit:is_at_rest() then
      self.watched[process] = nil
    end
  end
end

--- Names the generated code whose perf map came late.
function Namer:finish()
  for _, jit in pairs(self.in_jits) do
    jit:finish()
  end
end

function Namer:close()
  self.resolver:close()
end

return namer
