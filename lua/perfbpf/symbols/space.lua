-- A process's address space: which mapping lies at each address. A new one hides what lay there.

---@class perfbpf.symbols.Extent
---@field start integer
---@field stop integer the first address past it
---@field mapping perfbpf.symbols.Mapping

---@class perfbpf.symbols.Space
---@field version integer changes whenever a mapping is added
---@field private extents perfbpf.symbols.Extent[] the highest first, since mmap works downwards
---@field private is_shared boolean? another space may have the same list
local Space = {}
Space.__index = Space

---@return perfbpf.symbols.Space
function Space.new()
  return setmetatable({ extents = {}, version = 0 }, Space)
end

--- As after a fork. The two share one list until either maps something, which many children never do.
---@return perfbpf.symbols.Space
function Space:copy()
  self.is_shared = true
  return setmetatable({ extents = self.extents, is_shared = true, version = 0 }, Space)
end

---@return integer
function Space:count()
  return #self.extents
end

--- The highest first. One that another has split comes twice.
---@return perfbpf.symbols.Mapping[]
function Space:mappings()
  local mappings = {}
  for index, extent in ipairs(self.extents) do
    mappings[index] = extent.mapping
  end
  return mappings
end

--- The index of the highest extent that starts at or below the address; one past the last if none.
---@param extents perfbpf.symbols.Extent[]
---@param address integer
---@return integer
local function index_of(extents, address)
  local low, high = 1, #extents + 1
  while low < high do
    local middle = (low + high) // 2
    if extents[middle].start > address then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

--- The mapping at an address and the bounds of its visible part, or else nil and the bounds of the gap.
---@param address integer
---@return perfbpf.symbols.Mapping?
---@return integer start
---@return integer stop
function Space:at(address)
  local index = index_of(self.extents, address)
  local below, above = self.extents[index], self.extents[index - 1]
  if below and address < below.stop then
    return below.mapping, below.start, below.stop
  end
  local gap_start = below and below.stop or math.mininteger
  local gap_stop = above and above.start or math.maxinteger
  return nil, gap_start, gap_stop
end

---@param mapping perfbpf.symbols.Mapping
---@return perfbpf.symbols.Extent[] hidden those that it covers, whole or in part
function Space:put(mapping)
  if self.is_shared then
    self.extents, self.is_shared = table.move(self.extents, 1, #self.extents, 1, {}), false
  end
  local extents, start, stop = self.extents, mapping.start, mapping.start + mapping.size
  local first, hidden = index_of(extents, stop - 1), {}
  while extents[first + #hidden] and extents[first + #hidden].stop > start do
    hidden[#hidden + 1] = extents[first + #hidden]
  end
  -- The hidden extents give way to the new one, and to what sticks out above and below it.
  local top, bottom = hidden[1], hidden[#hidden]
  local new = {}
  if top and top.stop > stop then
    new[1] = { start = stop, stop = top.stop, mapping = top.mapping }
  end
  new[#new + 1] = { start = start, stop = stop, mapping = mapping }
  if bottom and bottom.start < start then
    new[#new + 1] = { start = bottom.start, stop = start, mapping = bottom.mapping }
  end
  if #new ~= #hidden then
    -- The range runs past the list's end, so that its nils clear what a shorter list leaves behind.
    table.move(extents, first + #hidden, #extents + #hidden, first + #new)
  end
  table.move(new, 1, #new, first, extents)
  self.version = self.version + 1
  return hidden
end

return Space
