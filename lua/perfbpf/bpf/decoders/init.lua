-- Names and stacks are a few words in the kernel. This turns them into what the script sees.
local check = require "perfbpf.util.check"
local kinds = require "perfbpf.bpf.decoders.kinds"

local decoders = { find_kind = kinds.find }

--- It needs no link, and works after the traced process has gone.
---@param code perfbpf.compiler.Code
---@param words integer[]
---@param notes string[] takes the reasons why the result is less than complete
---@return string|perfbpf.StackNames decoded a name, or a fresh list of a stack's functions, innermost first
function decoders.decode(code, words, notes)
  if code.category == "stack" then
    return require("perfbpf.bpf.decoders.stacks").decode(code.kind, words[1], notes)
  end
  return assert(kinds.find(code.kind)).spell(words, notes)
end

--- Gives the name of a system call, an errno, a signal, an address or an enum's value. A value that has no
--- name gives its number as text. `k.name` does the same in a kernel-side function.
---@param kind string "syscall", "errno", "signal", "symbol", "user_symbol", "ip" or "enum NAME"
---@param value integer|string|table an integer; an IP address may also be its 4 or 16 bytes
---@param process? integer|perfbpf.Child|perfbpf.Symbols|"self" for "user_symbol", the process that the
--- address is in; this process by default
---@return string? name
---@return string? message
---@return integer? errno
function decoders.name(kind, value, process)
  local found, problem, code = kinds.find(check.text(kind, "pb.name: the kind"))
  if code then
    return nil, problem, code
  elseif not found then
    return check.raise("pb.name: %s", problem)
  elseif process ~= nil and kind ~= "user_symbol" then
    check.raise('pb.name: only the kind "user_symbol" takes a process')
  elseif found.name then
    return found.name(value, process)
  end
  return found.spell({ check.integer(value, "pb.name: the value") }, {})
end

return decoders
