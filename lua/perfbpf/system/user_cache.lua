-- Text that is slow to work out, kept for the user between scripts. Losing it costs only time.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"

local user_cache = {}

local FNV_OFFSET, FNV_PRIME = 0xcbf29ce484222325, 0x100000001b3

---@return string? directory nil for a user who has no home
local function directory()
  local chosen, home = os.getenv("XDG_CACHE_HOME") or "", os.getenv("HOME") or ""
  if chosen:find("^/") then
    return chosen .. "/perfbpf/listings"
  end
  return home:find("^/") and home .. "/.cache/perfbpf/listings" or nil
end

---@param key string
---@return string
local function file_name(key)
  local hash = FNV_OFFSET
  for index = 1, #key do
    hash = (hash ~ key:byte(index)) * FNV_PRIME
  end
  return ("%016x"):format(hash)
end

--- Under sudo the home may be another user's, who must neither feed root nor be left with root's files.
---@param path string
---@return boolean
local function is_in_own_place(path)
  local status = core.stat(path)
  if not status then
    return path ~= "" and is_in_own_place(path:match("^(.*)/"))
  end
  local is_shared_directory = status.uid == 0 and status.kind == "directory" -- such as /tmp
  return status.uid == core.geteuid() or is_shared_directory
end

---@param path string
---@param heading string
---@return string? text nil unless the file is whole, and begins with that heading
local function recall(path, heading)
  local stored = file.read(path) or ""
  local length, start = stored:match("^(%d+)\n()", #heading + 1)
  if length and stored:sub(1, #heading) == heading and tonumber(length) == #stored - start + 1 then
    return stored:sub(start)
  end
  return nil
end

--- Gives what `compute` gave for this key, unless the stamp has changed since. A failure is not kept.
---@param key string
---@param stamp string
---@param compute fun(): string?, string?
---@return string? text
---@return string? problem
function user_cache.remember(key, stamp, compute)
  local folder = directory()
  local path = folder and folder .. "/" .. file_name(key)
  if not (folder and path and is_in_own_place(path)) then
    return compute()
  end
  local heading = key .. "\n" .. stamp .. "\n"
  local text, problem = recall(path, heading), nil
  if not text then
    text, problem = compute()
    if text and core.make_directories(folder) then
      core.replace_file(path, heading .. #text .. "\n" .. text)
    end
  end
  return text, problem
end

return user_cache
