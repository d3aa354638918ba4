-- tracefs: where it is, and what it lists. If it is not mounted, a privileged process reads it
-- through a private mount, and the mount table stays as it was.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local proc = require "perfbpf.system.proc"

local tracefs = {}

local USUAL_PLACE = "/sys/kernel/tracing"

---@param context perfbpf.event.Context
---@return string?, string?, integer?
local function locate(context)
  if core.stat(USUAL_PLACE .. "/events") then
    return USUAL_PLACE .. "/events/"
  end
  -- Looking under debugfs would make the kernel mount tracefs there, so only the mount table is asked.
  local places = proc.mounts("tracefs")
  for _, place in ipairs(places) do
    if core.stat(place .. "/events") then
      return place .. "/events/"
    end
  end
  local mount, message, code = core.open_tracefs()
  if mount then
    context.mount = mount
    return ("/proc/thread-self/fd/%d/events/"):format(mount:fileno())
  elseif places[1] then
    return nil, tracefs.denied(places[1]), errno.EACCES
  elseif code == errno.ENODEV then
    return nil, "this kernel has no tracefs, and so no tracepoints (CONFIG_FTRACE)", code
  end
  local text = "tracepoints need tracefs, which is not mounted (%s); run as root, or have root run "
    .. "'mount -t tracefs -o gid=GROUP,mode=750 nodev %s'"
  return nil, text:format(message, USUAL_PLACE), code
end

---@param place? string
---@return string
function tracefs.denied(place)
  local text = "this user may not read tracepoints in %s; run as root, or have root run "
    .. "'mount -o remount,gid=GROUP,mode=750 %s'"
  return text:format(place or USUAL_PLACE, place or USUAL_PLACE)
end

--- The "events" directory, with a final slash. It is valid until the context is closed.
---@param context perfbpf.event.Context
---@return string? path
---@return string? message
---@return integer? errno
function tracefs.events(context)
  return context:once("tracefs", locate, context)
end

--- Why no tracepoint can be read, if none can.
---@param context perfbpf.event.Context
---@return string? message
---@return integer? errno
function tracefs.obstacle(context)
  local root, message, code = tracefs.events(context)
  if not root then
    return message, code
  end
  local _, _, list_code = context:once("list " .. root, core.list_directory, root)
  local _, _, read_code = context:once("header " .. root, file.read, root .. "header_page")
  if list_code == errno.EACCES or read_code == errno.EACCES then
    return tracefs.denied(), errno.EACCES
  end
  return nil
end

-- What lies beside the directories of systems and of tracepoints.
local CONTROL_FILES = { enable = true, filter = true, header_event = true, header_page = true }

---@param path string
---@return string[]
local function subdirectories(path)
  local names = {}
  for _, name in ipairs(core.list_directory(path) or {}) do
    local status = CONTROL_FILES[name] and core.stat(path .. "/" .. name)
    local is_control_file = status and status.kind == "file"
    if not is_control_file then
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return names
end

--- The systems, or with `system` its tracepoints; sorted, and empty if tracefs is out of reach.
---@param context perfbpf.event.Context
---@param system? string
---@return string[]
function tracefs.names(context, system)
  local root = tracefs.events(context)
  local path = root and root .. (system or "")
  return path and context:once(path, subdirectories, path) or {}
end

--- A file of one tracepoint.
---@param context perfbpf.event.Context
---@param tracepoint string "system:name"
---@param name "id"|"format"
---@return string? contents
---@return string? message
---@return integer? errno
function tracefs.read(context, tracepoint, name)
  local root, message, code = tracefs.events(context)
  if not root then
    return nil, message, code
  end
  local path = root .. tracepoint:gsub(":", "/") .. "/" .. name
  return context:once(path, file.read, path)
end

return tracefs
