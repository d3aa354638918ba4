-- Tracepoints: "system:name", with globs in either part.
local abi = require "perfbpf.event.abi"
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.event.format"
local glob = require "perfbpf.event.glob"
local numbers = require "perfbpf.util.numbers"
local specs = require "perfbpf.event.spec"
local tracefs = require "perfbpf.event.tracefs"

local tracepoint = {}

local NO_ID = 0 -- which the kernel gives to no tracepoint

-- Finding a name from its id reads thousands of files, so the names met so far are kept. An id may
-- be reused once a module or a dynamic event is gone, so each is checked before it is believed.
---@type table<integer, string>
local names_by_id = {}

---@param name string "system:name"
---@param context perfbpf.event.Context
---@return integer? id
---@return integer? errno
local function id_of(name, context)
  local text, _, code = tracefs.read(context, name, "id")
  local id = text and numbers.unsigned(text:match("%S*"))
  if id then
    names_by_id[id] = name
  end
  return id, code
end

--- The names, as "system:name", that two globs match.
---@param system_glob string
---@param name_glob string
---@param context perfbpf.event.Context
---@return string[]
function tracepoint.match(system_glob, name_glob, context)
  local found = {}
  local is_system, is_name = glob.compile(system_glob), glob.compile(name_glob)
  local is_spelt_out = system_glob:find("^[%w_]+$") and tracefs.names(context, system_glob)[1]
  for _, system in ipairs(is_spelt_out and { system_glob } or tracefs.names(context)) do
    if is_system(system) then
      for _, name in ipairs(tracefs.names(context, system)) do
        if is_name(name) then
          found[#found + 1] = system .. ":" .. name
        end
      end
    end
  end
  return found
end

---@param name string
---@param context perfbpf.event.Context
---@return boolean
function tracepoint.is_system(name, context)
  for _, system in ipairs(tracefs.names(context)) do
    if system == name then
      return true
    end
  end
  return false
end

---@param name string
---@param id integer
---@return perfbpf.event.Spec
local function new_spec(name, id)
  local spec = specs.new("tracepoint", { { attr = specs.attr(abi.TYPE.tracepoint, id) } })
  spec.tracepoint = name
  return spec
end

--- Reading the ids takes three times as long as the rest of a glob, and a program that serves system calls
--- from a raw tracepoint needs none.
---@param names string[]
---@return perfbpf.event.Spec[]
local function without_ids(names)
  local list = {}
  for index, name in ipairs(names) do
    list[index] = new_spec(name, NO_ID)
    list[index].lacks_id = true
  end
  return list
end

--- Gives its id to a spec that lacks it.
---@param spec perfbpf.event.Spec
---@param context perfbpf.event.Context
---@return true?, string?, integer?
function tracepoint.read_id(spec, context)
  if not spec.given.config then
    local id, code = id_of(spec.tracepoint, context)
    if not id then
      return nil, select(2, tracefs.read(context, spec.tracepoint, "id")), code or errno.EIO
    end
    spec.attr.config = id
  end
  spec.lacks_id = false
  return true
end

--- Gives an empty list if nothing matches, and a refusal if tracefs cannot tell.
---@param system string
---@param name string
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec[]? specs
---@return string? message
---@return integer? errno
function tracepoint.find(system, name, context)
  local root, message, code = tracefs.events(context)
  if not root then
    return nil, message, code
  end
  local written, list = system .. ":" .. name, {}
  local is_exact = written:find("^[%w_-]+:[%w_-]+$") and id_of(written, context)
  local names = is_exact and { written }
    or context:once("glob " .. written, tracepoint.match, system, name, context)
  local can_defer = context.options.defers_ids and system == "syscalls" and names[2]
  if can_defer and id_of(names[1], context) then -- which shows that they can be read
    return without_ids(names)
  end
  for _, match in ipairs(names) do
    local id, reason = id_of(match, context)
    if id then
      list[#list + 1] = new_spec(match, id)
    elseif reason == errno.EACCES or reason == errno.EPERM then
      return nil, tracefs.denied(), reason
    elseif reason ~= errno.ENOENT then -- some of ftrace's own records have no id
      return nil, select(2, tracefs.read(context, match, "id")), reason or errno.EIO
    end
  end
  if not list[1] then
    message, code = tracefs.obstacle(context)
    if message then
      return nil, message, code
    end
  end
  return list
end

---@param id integer
---@param context perfbpf.event.Context
---@return string? name
function tracepoint.name_of(id, context)
  local remembered = names_by_id[id]
  if remembered and id_of(remembered, context) == id then
    return remembered
  end
  for _, name in ipairs(context:once("glob *:*", tracepoint.match, "*", "*", context)) do
    if id_of(name, context) == id then
      return name
    end
  end
  return nil
end

---@param id integer
---@param context perfbpf.event.Context
---@return perfbpf.Type? payload
---@return string? message
---@return integer? errno
function tracepoint.payload(id, context)
  local root, message, code = tracefs.events(context)
  local name = root and tracepoint.name_of(id, context)
  if not name then
    return nil, message or ("no tracepoint has the id %d"):format(id), code or errno.ENOENT
  end
  return tracepoint.payload_named(name, context)
end

---@param name string "system:name"
---@param context perfbpf.event.Context
---@return perfbpf.Type?, string?, integer?
function tracepoint.payload_named(name, context)
  local text, reason, read_code = tracefs.read(context, name, "format")
  if not text then
    return nil, reason, read_code
  end
  local payload, problem = format.parse(text, name)
  if not payload then
    return nil, ("cannot read the format of %s: %s"):format(name, problem), errno.EPROTO
  end
  return payload
end

return tracepoint
