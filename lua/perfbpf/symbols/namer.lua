-- Turns sampled addresses into locations, and locations into functions.
local binaries = require "perfbpf.symbols.binaries"
local kernel = require "perfbpf.symbols.kernel"
local processes = require "perfbpf.symbols.processes"

local namer = {}

--- A function in a profile. One with no known name is called after its module: "[libz.so.1]".
---@class perfbpf.Frame
---@field name string
---@field kind "user"|"kernel"|"jit"|"lua"|"thread"
---@field module string? a path, `[kernel]`, `[bpf]`, `[vdso]`, `[jit]`, `[lua]` or a kernel module
---@field file string? of a Lua function
---@field line integer? where a Lua function is defined
---@field unnamed boolean? true when the name is only the module's

---@class perfbpf.symbols.Location
---@field frame perfbpf.Frame
---@field address integer? in `binary`, if there is one
---@field binary perfbpf.symbols.Binary?
---@field problem string? why its file cannot be read

---@class perfbpf.symbols.Namer
---@field processes perfbpf.symbols.Processes
---@field frames table<string, perfbpf.Frame>
---@field places table<perfbpf.Frame, perfbpf.symbols.Location> for frames that have no address
---@field in_binaries table<perfbpf.symbols.Binary, table<integer, perfbpf.symbols.Location>>
---@field in_kernel table<integer, perfbpf.symbols.Location>
---@field in_jits table<perfbpf.symbols.Location, perfbpf.symbols.PerfMap>
---@field loaded perfbpf.symbols.Range[] BPF programs, even those that have gone since
---@field kernel perfbpf.symbols.Kernel?
---@field kernel_problem string?
local Namer = {}
Namer.__index = Namer

---@param debug_directories string[]?
---@param on_mapping perfbpf.symbols.MappingListener?
---@return perfbpf.symbols.Namer
function namer.new(debug_directories, on_mapping)
  return setmetatable({
    processes = processes.new(debug_directories, on_mapping), frames = {}, places = {},
    in_binaries = {}, in_kernel = {}, in_jits = {}, loaded = {},
  }, Namer)
end

---@param reader perfbpf.Reader
function Namer:follow(reader)
  self.processes:follow(reader)
  reader:on("ksymbol", function(record)
    if not record.unregister then
      self.loaded[#self.loaded + 1] = { address = record.addr, size = record.len, name = record.name }
      for address in pairs(self.in_kernel) do
        if math.ult(address - record.addr, record.len) then
          self.in_kernel[address] = nil
        end
      end
    end
  end)
end

---@param kind string
---@param module string?
---@param name string?
---@return perfbpf.Frame
function Namer:frame(kind, module, name)
  local key = kind .. "\0" .. (module or "") .. "\0" .. (name or "")
  if not self.frames[key] then
    local base = not name and (module or "unknown"):match("[^/]*$")
    self.frames[key] = {
      kind = kind, module = module, unnamed = not name or nil,
      name = name or base and base:match("^%[.*%]$") or "[" .. base .. "]",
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

function Namer:load_kernel()
  if not self.kernel and not self.kernel_problem then
    self.kernel, self.kernel_problem = kernel.open()
  end
end

---@param address integer
---@return perfbpf.symbols.Location
function Namer:kernel_location(address)
  local program = kernel.range_at(self.loaded, address)
  local name, module = program and program.name, program and "[bpf]"
  self:load_kernel()
  if self.kernel and not (name and name:find("^bpf_")) then
    local listed, _, owner = self.kernel:function_at(address)
    name, module = listed or name, owner
  end
  local location = { frame = self:frame("kernel", module or "[kernel]", name), address = address }
  self.in_kernel[address] = location
  return location
end

---@param binary perfbpf.symbols.Binary
---@param address integer
---@return perfbpf.symbols.Location
function Namer:binary_location(binary, address)
  local known = self.in_binaries[binary] or {}
  self.in_binaries[binary] = known
  known[address] = known[address] or {
    frame = self:frame("user", binary.path, (binaries.function_at(binary, address))),
    binary = binary, address = address,
  }
  return known[address]
end

--- Gives nil where no code is mapped.
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.symbols.Location?
function Namer:user_location(process, address)
  local mapping = processes.mapping_at(process, address)
  if not mapping then
    return nil
  end
  local binary, inner = self.processes:in_binary(process, mapping, address)
  local location
  if binary and inner then
    location = self:binary_location(binary, inner)
  elseif processes.is_jit(mapping) then
    location = { frame = self:frame("jit", "[jit]"), address = address }
    self.in_jits[location] = self.processes:perf_map(process)
  else
    location = self:place("user", mapping.path)
    location.problem = binary and binary.problem
  end
  process.memo[address] = location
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

--- Names JIT code. That waits for the end, since a JIT may write its map late.
function Namer:finish()
  for _, map in ipairs(self.processes.perf_maps) do
    map:find()
  end
  for location, map in pairs(self.in_jits) do
    location.frame = self:frame("jit", "[jit]", (map:at(location.address --[[@as integer]])))
  end
end

function Namer:close()
  self.processes:close()
end

return namer
