-- The ways in which a program's runs can fail, drop a write or miss a string. Each has a counter of its
-- own, which only the runs that go wrong touch.
local source = require "perfbpf.compiler.source"

--- One way to go wrong, at one place in the source.
---@class perfbpf.compiler.Cause
---@field kind "errors"|"dropped"|"unread" the field of `link:stats()` that it adds to, if there is one
---@field reason string|perfbpf.compiler.Map a clause, or the map that refused a write
---@field sites perfbpf.compiler.Site[] the line, and then the calls that led to it
---@field offset integer of its counter in `map`

---@class perfbpf.compiler.Causes
---@field [integer] perfbpf.compiler.Cause
---@field map perfbpf.compiler.Map
---@field known table<string|perfbpf.compiler.Map, table<string, perfbpf.compiler.Cause>>
local Causes = {}
Causes.__index = Causes

--- A counter is a count, and then the status that the kernel last refused a write with.
Causes.COUNTER_FORMAT, Causes.STATUS_OFFSET = "=I8i4xxxx", 8
local COUNTER_SIZE = Causes.COUNTER_FORMAT:packsize()

---@return perfbpf.compiler.Causes
function Causes.new()
  return setmetatable({ known = {}, map = { type = "array", name = "counters", max_entries = 1 } }, Causes)
end

--- Finds or adds a cause. The rounds of a loop and the calls of a helper share one, so that the code
--- for failures grows only with the source; it keeps the calls that they have in common.
---@param kind "errors"|"dropped"|"unread"
---@param reason string|perfbpf.compiler.Map
---@param sites perfbpf.compiler.Site[]
---@return perfbpf.compiler.Cause
function Causes:at(kind, reason, sites)
  self.known[reason] = self.known[reason] or {}
  local by_place, place = self.known[reason], source.where(sites[1])
  local cause = by_place[place]
  if not cause then
    cause = { kind = kind, reason = reason, sites = sites, offset = #self * COUNTER_SIZE }
    by_place[place], self[#self + 1] = cause, cause
    self.map.value = ("byte[%d]"):format(#self * COUNTER_SIZE)
  end
  for depth = #cause.sites, 2, -1 do
    local kept, other = cause.sites[depth], sites[depth]
    if not other or other.line ~= kept.line or other.source ~= kept.source then
      cause.sites = table.move(cause.sites, 1, depth - 1, 1, {})
    end
  end
  return cause
end

return Causes
