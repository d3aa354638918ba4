-- Names and stacks are a few words in the kernel. This turns them into what the script sees.
local check = require "perfbpf.util.check"
local kinds = require "perfbpf.bpf.decoders.kinds"

local decoders = {}

--- It needs no link, and works after the traced process has gone.
---@param code perfbpf.compiler.Code
---@param words integer[]
---@param notes string[] takes the reasons why the result is less than complete
---@return string|string[] decoded a name, or a fresh list of a stack's functions, innermost first
function decoders.decode(code, words, notes)
  return assert(kinds.find(code.kind)).spell(words, notes)
end

--- The name of a value, as `k.name` gives it. A value that has none gives its number as text.
---@param kind string "syscall", "errno", "signal", "symbol", "user_symbol", "ip" or "enum NAME"
---@param value integer
---@return string
function decoders.name(kind, value)
  local found, problem = kinds.find(check.text(kind, "pb.name: the kind"))
  if not found then
    return check.raise("pb.name: %s", problem)
  end
  return found.spell({ check.integer(value, "pb.name: the value") }, {})
end

return decoders
