-- Whole-file reads and writes.
local core = require "perfbpf.native"
local numbers = require "perfbpf.util.numbers"

local file = {}

---@param path string
---@param code any an errno
---@return nil, string, integer
local function refuse(path, code)
  return nil, ("%s: %s"):format(path, core.strerror(code)), code
end

---@param path string
---@return string? contents
---@return string? message
---@return integer? errno
function file.read(path)
  local stream <close>, _, code = io.open(path, "rb")
  if not stream then
    return refuse(path, code)
  end
  local contents, _, read_code = stream:read("a")
  if not contents then
    return refuse(path, read_code)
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
  local stream <close>, _, code = io.open(path, "wb")
  if not stream then
    return refuse(path, code)
  end
  local written, _, write_code = stream:write(contents)
  if written then
    written, _, write_code = stream:flush()
  end
  if not written then
    return refuse(path, write_code)
  end
  return true
end

return file
