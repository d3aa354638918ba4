-- The kinds of name that k.name and pb.name know.
local core = require "perfbpf.native"
local suggest = require "perfbpf.util.suggest"

local kinds = {}

---@class perfbpf.bpf.NameKind
---@field spell fun(words: integer[], notes: string[]): string

---@type table<string, perfbpf.bpf.NameKind>
local KINDS = {
  errno = { spell = function(words) return core.errno_name(math.abs(words[1])) or tostring(words[1]) end },
  signal = { spell = function(words) return core.signal_name(words[1]) or tostring(words[1]) end },
}

---@param name string
---@return perfbpf.bpf.NameKind?
---@return string? problem
function kinds.find(name)
  if not KINDS[name] then
    return nil, ("unknown kind of name '%s'%s"):format(name, suggest.hint(name, suggest.keys(KINDS)))
  end
  return KINDS[name]
end

return kinds
