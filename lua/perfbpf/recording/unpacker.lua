-- Reads values one after another from bytes that may be damaged.
local unpacker = {}

-- No list in a recording's description is longer.
local MOST_ITEMS = 1 << 17
local DAMAGED = {}

---@class perfbpf.recording.Unpacker
---@field private bytes string
---@field private at integer
local Unpacker = {}
Unpacker.__index = Unpacker

--- Gives up on the bytes unless the condition holds.
---@param condition any
function unpacker.expect(condition)
  if not condition then
    error(DAMAGED)
  end
end

---@return integer
function Unpacker:left()
  return #self.bytes - self.at + 1
end

---@param size integer
---@return string
function Unpacker:take(size)
  unpacker.expect(size >= 0 and size <= self:left())
  self.at = self.at + size
  return self.bytes:sub(self.at - size, self.at - 1)
end

---@param layout string as for string.unpack, of a fixed size
---@return any ...
function Unpacker:unpack(layout)
  return layout:unpack(self:take(layout:packsize()))
end

---@return integer
function Unpacker:u32()
  return (self:unpack "=I4")
end

---@return integer
function Unpacker:u64()
  return (self:unpack "=i8")
end

--- The length of a list.
---@return integer
function Unpacker:count()
  local count = self:u32()
  unpacker.expect(count <= MOST_ITEMS)
  return count
end

--- A string in room of a given size; by default, all that is left.
---@param size integer?
---@return string
function Unpacker:text(size)
  return (self:take(size or self:left()):match("^[^\0]*"))
end

--- A string that ends at its NUL.
---@return string
function Unpacker:word()
  local stop = self.bytes:find("\0", self.at, true)
  unpacker.expect(stop)
  return self:text(stop - self.at + 1)
end

--- Calls `read` with an unpacker of the bytes.
---@param bytes string
---@param read fun(input: perfbpf.recording.Unpacker, ...)
---@param ... any
---@return boolean is_whole
function unpacker.try(bytes, read, ...)
  local is_whole, problem = pcall(read, setmetatable({ bytes = bytes, at = 1 }, Unpacker), ...)
  if not is_whole and problem ~= DAMAGED then
    error(problem, 0)
  end
  return is_whole
end

return unpacker
