-- Whole-file reads and writes.
local numbers = require "perfbpf.util.numbers"

local file = {}

---@param path string
---@return string? contents
---@return string? message
---@return integer? errno
function file.read(path)
  local stream <close>, message, code = io.open(path, "rb")
  if not stream then
    return nil, message, code
  end
  local contents, reason, read_code = stream:read("a")
  if not contents then
    return nil, ("%s: %s"):format(path, reason), read_code
  end
  return contents
end

--- The first line, as sysfs and sysctl files hold; nil if the file cannot be read.
---@param path string
---@return string?
function file.line(path)
  local contents = file.read(path)
  return contents and contents:match("[^\n]*")
end

---@param path string
---@return integer?
function file.integer(path)
  return numbers.signed((file.line(path) or ""):match("^%s*(.-)%s*$"))
end

---@param path string
---@param contents string
---@return true? written
---@return string? message
---@return integer? errno
function file.write(path, contents)
  local stream <close>, message, code = io.open(path, "wb")
  if not stream then
    return nil, message, code
  end
  local written, reason, write_code = stream:write(contents)
  if written then
    written, reason, write_code = stream:flush()
  end
  if not written then
    return nil, ("%s: %s"):format(path, reason), write_code
  end
  return true
end

return file
