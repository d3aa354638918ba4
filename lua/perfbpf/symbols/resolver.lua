-- From an address to a function's name: in a file, in a JIT's code or in the kernel.
local binaries = require "perfbpf.symbols.binaries"
local demangle = require "perfbpf.symbols.demangle"
local kernel = require "perfbpf.symbols.kernel"
local processes = require "perfbpf.symbols.processes"
local remapped = require "perfbpf.symbols.remapped"

local resolver = {}

--- What lies at an address of a process. It has `binary` or `perf_map` if it may have a name.
---@class perfbpf.symbols.Code
---@field module string its mapping's path
---@field offset integer in that file, or in the mapping if there is no file
---@field address integer as the file's symbols have it, or else as the process does
---@field binary? perfbpf.symbols.Binary
---@field perf_map? perfbpf.symbols.PerfMap
---@field problem? string why its file cannot be read
---@field remedy? string

---@class perfbpf.symbols.Resolver
---@field processes perfbpf.symbols.Processes
---@field kernel perfbpf.symbols.Kernel?
---@field kernel_problem string? why the kernel's functions have no names
---@field private kernel_errno integer?
---@field private generated perfbpf.symbols.Range[] from ksymbol records; the code may have gone since
local Resolver = {}
Resolver.__index = Resolver

---@param debug_directories string[]?
---@param on_mapping perfbpf.symbols.MappingListener?
---@param recorded perfbpf.symbols.Recorded?
---@return perfbpf.symbols.Resolver
function resolver.new(debug_directories, on_mapping, recorded)
  local known = processes.new(debug_directories, on_mapping, recorded)
  return setmetatable({ processes = known, generated = {} }, Resolver)
end

--- Whether a mapping's names, if any, are in a perf map. Some JITs put their code in a memfd.
---@param mapping perfbpf.symbols.Mapping
---@param binary perfbpf.symbols.Binary?
---@return boolean
local function is_jit(mapping, binary)
  local is_elf = binary ~= nil and binary.elf ~= nil
  return mapping.path == "[jit]" or mapping.path:find("^/memfd:") ~= nil and not is_elf
end

---@private
---@param process perfbpf.symbols.Process
---@param mapping perfbpf.symbols.Mapping
---@param address integer
---@return perfbpf.symbols.Code
function Resolver:code_in(process, mapping, address)
  local code = { module = mapping.path, offset = address - mapping.start, address = address }
  local binary, in_file
  if mapping.path:find("^/") or mapping.path == "[vdso]" then
    binary = self.processes.binaries:get(mapping, process)
    code.offset = code.offset + mapping.offset
    in_file = binaries.read_symbols(binary) and binary.elf:address_of(code.offset)
  end
  if in_file then
    code.binary, code.address = binary, in_file
    return code
  end
  local original = remapped.may_be_copy(mapping)
    and remapped.original_of(self.processes.binaries, process, mapping, address)
  if original and original ~= mapping then
    return self:code_in(process, original, address)
  elseif is_jit(mapping, binary) then
    code.perf_map = self.processes:perf_map(process)
  elseif binary then
    code.problem, code.remedy = binary.problem, binary.remedy
  end
  return code
end

--- Gives nil where no code is mapped.
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.symbols.Code?
function Resolver:code_at(process, address)
  local mapping = processes.mapping_at(process, address)
  return mapping and self:code_in(process, mapping, address)
end

--- Gives nil outside the segments of a loaded file. Only code is tracked, and a file's data lies next to
--- its code.
---@param process perfbpf.symbols.Process
---@param address integer where no code is mapped
---@return perfbpf.symbols.Code?
function Resolver:data_at(process, address)
  local below, above
  for _, mapping in ipairs(processes.files_of(process)) do
    if mapping.start <= address then
      below = below and below.start > mapping.start and below or mapping
    else
      above = above and above.start < mapping.start and above or mapping
    end
  end
  for _, mapping in ipairs { below or above, above } do
    local binary = self.processes.binaries:get(mapping, process)
    local loaded = binary.elf and binary.elf:placement(mapping.start, mapping.offset)
    if loaded and loaded.start <= address and address < loaded.stop then
      local in_file = address - loaded.bias
      return {
        module = mapping.path, address = in_file, offset = binary.elf:offset_of(in_file) or in_file,
        binary = binaries.read_symbols(binary) and binary or nil, problem = binary.problem,
      }
    end
  end
  return nil
end

---@param code perfbpf.symbols.Code
---@return string? name
---@return integer? start to be compared with `code.address`; a stripped function has it without a name
function resolver.function_of(code)
  if code.binary then
    return binaries.function_at(code.binary, code.address)
  elseif code.perf_map then
    return code.perf_map:at(code.address)
  end
  return nil
end

--- Code or data. Where a file begins with its code, as on arm64, a loader first maps all of it as code, and
--- no record tells of the data that then covers the rest.
---@param process perfbpf.symbols.Process
---@param address integer
---@return perfbpf.symbols.Code?
function Resolver:anything_at(process, address)
  local code = self:code_at(process, address)
  if code and (code.perf_map or resolver.function_of(code)) then
    return code
  end
  local data = self:data_at(process, address)
  return data and (not code or data.module == code.module) and data or code
end

---@param code perfbpf.symbols.Code
---@return string? name demangled
---@return integer? start to be compared with `code.address`
function resolver.variable_of(code)
  if not code.binary then
    return nil
  end
  local name, start = binaries.variable_at(code.binary, code.address)
  return name and demangle.full(name), start
end

--- Reads the kernel's symbols, unless that has been tried.
---@return perfbpf.symbols.Kernel?, string?, integer?
function Resolver:load_kernel()
  local recorded = self.processes.recorded
  if recorded and not self.kernel then
    self.kernel, self.kernel_problem = recorded.kernel --[[@as any]], recorded.kernel:load()
  elseif not self.kernel and not self.kernel_problem then
    self.kernel, self.kernel_problem, self.kernel_errno = kernel.open()
  end
  return self.kernel, self.kernel_problem, self.kernel_errno
end

---@param record table a ksymbol record that registers code
function Resolver:add_kernel_code(record)
  self.generated[#self.generated + 1] = { address = record.addr, size = record.len, name = record.name }
end

---@param address integer
---@return string? name
---@return integer? start
---@return string? module
function Resolver:kernel_function_at(address)
  local generated, symbols = kernel.range_at(self.generated, address), self:load_kernel()
  -- A record knows of a BPF program that has gone. Other generated code has a better name in the list.
  if generated and (not symbols or generated.name:find("^bpf_")) then
    return generated.name, generated.address, "[bpf]"
  elseif not symbols then
    return nil
  end
  local name, start, module = symbols:function_at(address)
  if generated and not name then
    return generated.name, generated.address
  end
  return name, start, module
end

function Resolver:close()
  self.processes:close()
end

return resolver
