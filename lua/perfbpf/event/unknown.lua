-- What to say about a name that nothing knows.
local generic = require "perfbpf.event.generic"
local suggest = require "perfbpf.util.suggest"

local unknown = {}

---@param member perfbpf.event.Member
---@return string
function unknown.explain(member)
  local names = {}
  for _, events in pairs(generic.EVENTS) do
    for _, known in ipairs(events) do
      names[#names + 1] = known[1]
    end
  end
  return suggest.hint(member.head, names)
end

return unknown
