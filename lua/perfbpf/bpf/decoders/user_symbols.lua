-- The names of single addresses in a process.
local check = require "perfbpf.util.check"
local children = require "perfbpf.system.child"
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local resolver = require "perfbpf.symbols.resolver"

local user_symbols = {}

local EXPECTED = 'a pid, a child, "self" or what pb.symbols gave'

--- The function or the global variable that holds an address.
---@param own perfbpf.symbols.Resolver
---@param process perfbpf.symbols.Process
---@param address integer
---@return string? name
---@return string? problem why its file cannot be read
function user_symbols.at(own, process, address)
  local code = own:anything_at(process, address)
  if not code then
    return nil
  end
  return resolver.function_of(code) or resolver.variable_of(code), code.problem
end

--- pb.name("user_symbol", address, process)
---@param address integer
---@param process any
---@return string?, string?, integer?
function user_symbols.name(address, process)
  local meta, pid = getmetatable(process), core.getpid()
  if type(meta) == "table" and meta.__name == "perfbpf.symbols" then
    return process:resolve(address) or ("0x%x"):format(address)
  elseif children.is_child(process) then
    pid = not (process:poll() or process:is_held()) and process.pid or 0
  elseif type(process) == "number" then
    pid = check.integer(process, "pb.name: the pid", 1)
  elseif process ~= nil and process ~= "self" then
    check.wrong_type(process, "pb.name: the process", EXPECTED)
  end
  local own = resolver.new()
  local _ <close> = handle.finally(function() own:close() end)
  local _, message, code = own.processes:read_maps(pid)
  if code == errno.EACCES or code == errno.EPERM then
    return nil, message .. "; run as root, with CAP_SYS_PTRACE, or as the user that owns the process", code
  elseif own.processes:get(pid).space:count() == 0 then
    return nil, "the process is not running, or is a kernel thread; give pb.name the result of pb.symbols, "
      .. "which outlasts it", errno.ESRCH
  end
  return user_symbols.at(own, own.processes:get(pid), address) or ("0x%x"):format(address)
end

return user_symbols
