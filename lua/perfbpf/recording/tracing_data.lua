-- The formats of tracepoints in a recording, which are laid out as in trace-cmd's files.
local core = require "perfbpf.native"
local unpacker = require "perfbpf.recording.unpacker"

local tracing_data = {}

local MAGIC, VERSION, LITTLE_ENDIAN, LONG_SIZE = "\23\8\68tracing", "0.6", 0, 8

-- The formats of all of a kernel's tracepoints take less than half as much.
local MOST_FORMAT_BYTES = 8 << 20

---@class perfbpf.recording.Format
---@field name string "system:name"
---@field text string its format file
---@field long_size integer on the machine that it comes from
---@field payload perfbpf.Type? once it has been parsed
---@field problem string? why it cannot be

---@class perfbpf.recording.Tracing
---@field header_page string tracefs's file of that name
---@field header_event string likewise
---@field formats table<integer, perfbpf.recording.Format> by the tracepoint's id

---@param input perfbpf.recording.Unpacker
---@return perfbpf.recording.Tracing
function tracing_data.read(input)
  unpacker.expect(input:take(#MAGIC) == MAGIC and input:word())
  local _, long_size = input:unpack "=BBI4"
  local function read_file(name)
    unpacker.expect(input:word() == name)
    return input:take(input:u64())
  end
  local tracing, bytes = { formats = {}, header_page = read_file("header_page") }, 0
  tracing.header_event = read_file("header_event")
  local function read_system(system)
    for _ = 1, input:count() do
      local text = input:take(input:u64())
      local name, id = text:match("^name: ([^%s\0]+)\nID: (%d%d?%d?%d?%d?%d?)\n")
      bytes = bytes + #text + #system
      unpacker.expect(bytes <= MOST_FORMAT_BYTES)
      if name then
        tracing.formats[tonumber(id)] =
          { name = system .. ":" .. name, text = text, long_size = long_size == 4 and 4 or LONG_SIZE }
      end
    end
  end
  read_system("ftrace")
  for _ = 1, input:count() do
    read_system(input:word())
  end
  return tracing
end

---@param tracing perfbpf.recording.Tracing
---@return string
function tracing_data.write(tracing)
  local systems = { ftrace = {} }
  for _, format in pairs(tracing.formats) do
    local system = format.name:match("^[^:]*")
    systems[system] = systems[system] or {}
    table.insert(systems[system], ("=s8"):pack(format.text))
  end
  local function list(texts)
    return ("=I4"):pack(#texts) .. table.concat(texts)
  end
  local others = {}
  for system, texts in pairs(systems) do
    if system ~= "ftrace" then
      others[#others + 1] = system .. "\0" .. list(texts)
    end
  end
  -- The kernel's symbols, printk's formats and the names of tasks come last, and are left empty.
  return MAGIC .. ("=zBBI4"):pack(VERSION, LITTLE_ENDIAN, LONG_SIZE, core.page_size())
    .. ("=zs8zs8"):pack("header_page", tracing.header_page, "header_event", tracing.header_event)
    .. list(systems.ftrace) .. list(others) .. ("=I4I4I8"):pack(0, 0, 0)
end

return tracing_data
