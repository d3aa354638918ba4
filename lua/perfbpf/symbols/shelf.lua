-- Files that have been opened a second time. Only a few stay open, and all close with the shelf.
local shelf = {}

local MOST_OPEN = 16

---@class perfbpf.symbols.Shelf
---@field closed boolean?
---@field private files table<any, perfbpf.symbols.Elf|false> false for one that is gone
---@field private last_used table<any, integer> of the open ones
---@field private count integer
---@field private uses integer
local Shelf = {}
Shelf.__index = Shelf

---@return perfbpf.symbols.Shelf
function shelf.new()
  return setmetatable({ files = {}, last_used = {}, count = 0, uses = 0 }, Shelf)
end

---@private
function Shelf:close_stalest()
  local stalest
  for key, used in pairs(self.last_used) do
    stalest = (not stalest or used < self.last_used[stalest]) and key or stalest
  end
  assert(self.files[stalest]):close()
  self.files[stalest], self.last_used[stalest], self.count = nil, nil, self.count - 1
end

--- The file for a key. It may be closed by the next call.
---@generic K
---@param key K
---@param open fun(key: K): perfbpf.symbols.Elf?
---@return perfbpf.symbols.Elf?
function Shelf:get(key, open)
  if self.closed then
    return nil
  elseif self.files[key] == nil then
    self.files[key] = open(key) or false
    self.count = self.count + (self.files[key] and 1 or 0)
  end
  local file = self.files[key] or nil
  self.uses = self.uses + 1
  self.last_used[key] = file and self.uses
  if self.count > MOST_OPEN then
    self:close_stalest()
  end
  return file
end

function Shelf:close()
  self.closed = true
  while self.count > 0 do
    self:close_stalest()
  end
end
Shelf.__close = Shelf.close

return shelf
