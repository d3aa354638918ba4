-- The features of a recording: the sections that describe it. One table reads and writes them.
local build_id_cache = require "perfbpf.symbols.build_id_cache"
local perf_data = require "perfbpf.recording.perf_data"
local text = require "perfbpf.util.text"
local tracing_data = require "perfbpf.recording.tracing_data"
local unpacker = require "perfbpf.recording.unpacker"

local features = {}

local MISC, ID_BYTES, KIB = perf_data.MISC, 20, 1024

-- Before the path: a pid, the id and its size.
local BUILD_ID_FIELDS = "=i4c20Bxxx"

-- Compressed, a small file could list gigabytes of paths. Each also costs its place in a table.
local MOST_BUILD_ID_BYTES, BYTES_FOR_AN_ID = 32 << 20, 128

features.BIT = { tracing = 1, build_ids = 2, sample_times = 21 }

--- What the features say. Any may be absent.
---@class perfbpf.recording.Facts
---@field tracing? perfbpf.recording.Tracing
---@field build_ids? table<string, string|false> in hexadecimal, by path; false for a path with several
---@field build_id_bytes? integer the memory that those take
---@field host? string
---@field kernel? string
---@field version? string
---@field arch? string
---@field cpus? { available: integer, online: integer }
---@field cpu? string
---@field cpu_id? string
---@field memory? integer
---@field command? string[]
---@field named_events? { attr: string, name: string, ids: integer[]? }[]
---@field has_branches? boolean
---@field pmus? table<integer, string> by an attr's type
---@field is_of_stat? boolean
---@field sample_times? { first: integer, last: integer }
---@field is_of_directory? boolean
---@field is_compressed? boolean
---@field clock? { id: integer, wall_time: integer, time: integer } one moment, on both clocks

---@class perfbpf.recording.Feature
---@field key string among the facts
---@field what string for a note on its loss
---@field read fun(input: perfbpf.recording.Unpacker, facts: perfbpf.recording.Facts): any
---@field write? fun(value: any): string

---@param input perfbpf.recording.Unpacker
---@return string
local function read_string(input)
  return input:text(input:u32())
end

---@param value string
---@return string
local function write_string(value)
  return ("=s4"):pack(perf_data.padded(value))
end

---@param input perfbpf.recording.Unpacker
---@param read_item fun(input: perfbpf.recording.Unpacker): any
---@param count integer? if it has been read
---@return any[]
local function read_list(input, read_item, count)
  local list = {}
  for index = 1, count or input:count() do
    list[index] = read_item(input)
  end
  return list
end

---@param map table
---@param write_item fun(key: any, value: any): string
---@return string bytes
---@return integer count
local function write_each(map, write_item)
  local keys, items = {}, {}
  for key in pairs(map) do
    keys[#keys + 1] = key
  end
  table.sort(keys)
  for index, key in ipairs(keys) do
    items[index] = write_item(key, map[key])
  end
  return table.concat(items), #items
end

--- One file's build id, as a record of its own or in the list of them all. Without a size, a short id is
--- filled up with zeros.
---@param input perfbpf.recording.Unpacker
---@return string path
---@return string id
local function read_build_id(input)
  local _, misc, size = input:unpack(perf_data.RECORD_HEADER)
  local _, id, id_size = input:unpack(BUILD_ID_FIELDS)
  if misc & MISC.has_id_size ~= 0 then
    id = id:sub(1, id_size)
  else
    while id:sub(-4) == "\0\0\0\0" do
      id = id:sub(1, -5)
    end
  end
  return input:text(size - perf_data.RECORD_HEADER:packsize() - BUILD_ID_FIELDS:packsize()), text.hex(id)
end

--- Adds to those that the facts have, as a pipe lists them one by one.
---@param input perfbpf.recording.Unpacker
---@param facts perfbpf.recording.Facts
---@return table<string, string|false>
local function read_build_ids(input, facts)
  local ids = facts.build_ids or {}
  while input:left() > 0 do
    local path, id = read_build_id(input)
    if ids[path] == nil then
      facts.build_id_bytes = (facts.build_id_bytes or 0) + #path + BYTES_FOR_AN_ID
      unpacker.expect(facts.build_id_bytes <= MOST_BUILD_ID_BYTES)
      ids[path] = id
    elseif ids[path] ~= id then
      ids[path] = false
    end
  end
  return ids
end

--- The bytes that a recording keeps of a build id.
---@param id string in hexadecimal
---@return string
function features.id_bytes(id)
  return (id:gsub("%x%x", function(digits) return string.char(tonumber(digits, 16)) end):sub(1, ID_BYTES))
end

---@param ids table<string, string>
---@return string
local function write_build_ids(ids)
  return (write_each(ids, function(path, id)
    local bytes, mode = features.id_bytes(id), path == build_id_cache.KERNEL and MISC.kernel or MISC.user
    return perf_data.record(0, mode | MISC.has_id_size,
      BUILD_ID_FIELDS:pack(build_id_cache.KERNEL_PID, bytes, #bytes) .. perf_data.padded(path))
  end))
end

--- The ids are those of the header's own attrs, and so are passed over.
---@param input perfbpf.recording.Unpacker
---@return table[]
local function read_named_events(input)
  local count, attr_size = input:count(), input:u32()
  return read_list(input, function()
    local attr, id_count = input:take(attr_size), input:u32()
    local name = read_string(input)
    input:take(id_count * 8)
    return { attr = attr, name = name }
  end, count)
end

---@param ids integer[]
---@return string
function features.write_ids(ids)
  return (write_each(ids, function(_, id) return ("=i8"):pack(id) end))
end

---@param events table[] whose attrs have one size
---@return string
local function write_named_events(events)
  return ("=I4I4"):pack(#events, #events[1].attr) .. write_each(events, function(_, event)
    return event.attr .. ("=I4"):pack(#event.ids) .. write_string(event.name) .. features.write_ids(event.ids)
  end)
end

---@param input perfbpf.recording.Unpacker
---@return table<integer, string>
local function read_pmus(input)
  local pmus = {}
  for _ = 1, input:count() do
    local type = input:u32()
    pmus[type] = read_string(input)
  end
  return pmus
end

---@param pmus table<integer, string>
---@return string
local function write_pmus(pmus)
  local bytes, count = write_each(pmus, function(type, name)
    return ("=I4"):pack(type) .. write_string(name)
  end)
  return ("=I4"):pack(count) .. bytes
end

---@param key string
---@param what string
---@return perfbpf.recording.Feature
local function textual(key, what)
  return { key = key, what = what, read = read_string, write = write_string }
end

--- A feature that says something by being there.
---@param key string
---@param what string
---@return perfbpf.recording.Feature
local function flag(key, what)
  return { key = key, what = what, read = function() return true end, write = function() return "" end }
end

--- A feature that is a few numbers.
---@param key string
---@param what string
---@param layout string
---@param names string[]
---@return perfbpf.recording.Feature
local function numbers(key, what, layout, names)
  local function read(input)
    local values, named = { input:unpack(layout) }, {}
    for index, name in ipairs(names) do
      named[name] = values[index]
    end
    return named
  end
  local function write(named)
    local values = {}
    for index, name in ipairs(names) do
      values[index] = named[name]
    end
    return layout:pack(table.unpack(values))
  end
  return { key = key, what = what, read = read, write = write }
end

--- By their bits. perf has more, which say nothing about the records.
---@type table<integer, perfbpf.recording.Feature>
features.KNOWN = {
  [features.BIT.tracing] = {
    key = "tracing", what = "tracepoint formats", read = tracing_data.read, write = tracing_data.write,
  },
  [features.BIT.build_ids] = {
    key = "build_ids", what = "build ids", read = read_build_ids, write = write_build_ids,
  },
  [3] = textual("host", "host name"),
  [4] = textual("kernel", "kernel release"),
  [5] = textual("version", "version"),
  [6] = textual("arch", "architecture"),
  [7] = numbers("cpus", "number of CPUs", "=I4I4", { "available", "online" }),
  [8] = textual("cpu", "processor"),
  [9] = textual("cpu_id", "processor id"),
  [10] = {
    key = "memory", what = "memory size",
    read = function(input) return input:u64() * KIB end,
    write = function(bytes) return ("=i8"):pack(bytes // KIB) end,
  },
  [11] = {
    key = "command", what = "command",
    read = function(input) return read_list(input, read_string) end,
    write = function(words)
      return ("=I4"):pack(#words) .. write_each(words, function(_, word) return write_string(word) end)
    end,
  },
  [12] = { key = "named_events", what = "event names", read = read_named_events, write = write_named_events },
  [15] = flag("has_branches", "mark of branches"),
  [16] = { key = "pmus", what = "PMU names", read = read_pmus, write = write_pmus },
  [19] = flag("is_of_stat", "mark of perf stat"),
  [features.BIT.sample_times] = numbers("sample_times", "times of samples", "=i8i8", { "first", "last" }),
  [24] = flag("is_of_directory", "mark of a directory"),
  [27] = flag("is_compressed", "mark of compression"),
  [29] = numbers("clock", "time of day", "=I4I4i8i8", { "version", "id", "wall_time", "time" }),
}

--- Adds what a feature says to the facts. Some versions of perf leave empty what they could not find out.
---@param facts perfbpf.recording.Facts
---@param feature perfbpf.recording.Feature
---@param bytes string
---@return boolean is_whole
function features.read(facts, feature, bytes)
  return unpacker.try(bytes, function(input) facts[feature.key] = feature.read(input, facts) end)
    or bytes == ""
end

return features
