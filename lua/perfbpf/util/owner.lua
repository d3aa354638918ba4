-- The handles that a map, a program or a link closes along with itself.
local handle = require "perfbpf.util.handle"

local owner = {}

--- Adds a handle, and forgets those that are already closed.
---@param self { owned: table[] }
---@param held table|userdata
function owner.add(self, held)
  local open = {}
  for _, other in ipairs(self.owned) do
    if type(other) ~= "table" or not rawget(other, "closed") then
      open[#open + 1] = other
    end
  end
  open[#open + 1] = held
  self.owned = open
end

---@param self { owned: table[] }
function owner.close_all(self)
  local owned = self.owned
  self.owned = {}
  handle.close_all(owned)
end

return owner
