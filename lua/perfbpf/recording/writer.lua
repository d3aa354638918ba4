-- Writes a perf.data file that perf can read at any moment. All that describes it goes before the records,
-- where a cut cannot take it; only the table that points there follows them (see src/recording/writer.c).
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local features = require "perfbpf.recording.features"
local handle = require "perfbpf.util.handle"
local perf_data = require "perfbpf.recording.perf_data"

local writer = {}

local SECTION, WORD = perf_data.SECTION, 8
local BUILD_IDS, SAMPLE_TIMES = features.BIT.build_ids, features.BIT.sample_times

-- The size of an attr in Linux 4.1. perf refuses one that is larger than its own.
local SMALLEST_ATTR = 112

---@class perfbpf.recording.Writer
---@field native perfbpf.core.Writer
---@field private sections table<integer, { offset: integer, size: integer }> by the feature's bit
---@field private data_start integer
local Writer = {}
Writer.__index = Writer

--- The events as the file has them: with attrs in bytes, all of the least size that holds each.
---@param events perfbpf.recording.Event[]
---@return { attr: string, name: string, ids: integer[] }[]
local function pack_attrs(events)
  local size, packed = SMALLEST_ATTR, {}
  for _, event in ipairs(events) do
    size = math.max(size, (#event.attr:bytes():match("^.*[^\0]") + WORD - 1) // WORD * WORD)
  end
  for index, event in ipairs(events) do
    local bytes = event.attr:bytes()
    packed[index] = {
      attr = bytes:sub(1, 4) .. ("=I4"):pack(size) .. bytes:sub(9, size), name = event.name, ids = event.ids,
    }
  end
  return packed
end

---@private
---@return string
function Writer:feature_table()
  local entries = {}
  for bit = 0, 63 do
    local section = self.sections[bit]
    entries[#entries + 1] = section and SECTION:pack(section.offset, section.size)
  end
  return table.concat(entries)
end

--- All that precedes the records.
---@private
---@param events perfbpf.recording.Event[]
---@param facts perfbpf.recording.Facts
---@return string
function Writer:front(events, facts)
  local pieces, offset = {}, perf_data.FILE_HEADER:packsize()
  local function append(bytes)
    local section = { offset = offset, size = #bytes }
    pieces[#pieces + 1] = bytes .. ("\0"):rep(-#bytes % WORD)
    offset = offset + #pieces[#pieces]
    return section
  end
  facts.named_events = pack_attrs(events)
  local items, bits = {}, 0
  for index, event in ipairs(facts.named_events) do
    local ids = append(features.write_ids(event.ids))
    items[index] = event.attr .. SECTION:pack(ids.offset, ids.size)
  end
  local attrs = append(table.concat(items))
  for bit = 0, 63 do
    local feature = features.KNOWN[bit]
    if feature and facts[feature.key] then
      self.sections[bit], bits = append(feature.write(facts[feature.key])), bits | 1 << bit
    end
  end
  append(self:feature_table() .. perf_data.MARK.open)
  self.data_start = offset
  return perf_data.FILE_HEADER:pack(perf_data.MAGIC, perf_data.FILE_HEADER:packsize(), #items[1],
    attrs.offset, attrs.size, offset, 0, 0, 0, ("=I8"):pack(bits)) .. table.concat(pieces)
end

--- As perf does, it keeps the last recording under another name. An empty file must go too, or the new one
--- would have its owner and its permissions.
---@param path string
---@return true?, string?, integer?
local function make_way(path)
  local status = core.stat(path)
  if path == "-" or status and status.kind == "other" then
    return nil, "it is no regular file, and a recording's header is written last", errno.ESPIPE
  elseif not status or status.kind ~= "file" then
    return true
  end
  local real_path = core.real_path(path) or path
  local _, code
  if status.size > 0 then
    _, _, code = os.rename(real_path, real_path .. ".old")
  else
    _, _, code = os.remove(real_path)
  end
  if code then
    return nil, "the file that is there cannot be moved aside: " .. core.strerror(code), code
  end
  return true
end

---@param path string
---@param events perfbpf.recording.Event[]
---@param facts perfbpf.recording.Facts with `build_ids`
---@param cursor perfbpf.core.Cursor whose records go to the file, unless they have a callback
---@return perfbpf.recording.Writer?, string?, integer?
function writer.open(path, events, facts, cursor)
  local function refuse(reason, code)
    return nil, ("cannot write %s: %s"):format(path, reason), code
  end
  local has_way, reason, way_code = make_way(path)
  if not has_way then
    return refuse(reason, way_code)
  end
  local guard <close> = handle.guard()
  local native, _, code = guard:hold(core.open_writer(path))
  if not native then
    return refuse(core.strerror(code --[[@as integer]]), code)
  end
  local self = setmetatable({ native = native, sections = {} }, Writer)
  facts.sample_times = { first = 0, last = 0 }
  local front = self:front(events, facts)
  local is_written, _, write_code = native:put(0, front .. self:feature_table())
  if not is_written then
    return refuse(core.strerror(write_code --[[@as integer]]), write_code)
  end
  native:begin(self.data_start, self:feature_table(), cursor)
  guard:release()
  return self
end

--- Adds what is known only at the end.
---@param build_ids table<string, string> by path
---@return integer? size of the file
---@return string? message
---@return integer? errno
function Writer:finish(build_ids)
  local is_flushed, reason, flush_code = self.native:flush(true)
  if not is_flushed then
    return nil, reason, flush_code
  end
  local data_size, _, first, last = self.native:tally()
  local table_at, ids = self.data_start + data_size, features.KNOWN[BUILD_IDS].write(build_ids)
  local ids_at = table_at + #self:feature_table()
  self.sections[BUILD_IDS] = { offset = ids_at, size = #ids }
  for _, piece in ipairs {
    { ids_at, ids }, { table_at, self:feature_table() },
    { self.sections[SAMPLE_TIMES].offset, features.KNOWN[SAMPLE_TIMES].write { first = first, last = last } },
    { self.data_start - WORD, perf_data.MARK.done },
  } do
    local is_written, message, code = self.native:put(piece[1], piece[2])
    if not is_written then
      return nil, message, code
    end
  end
  return ids_at + #ids
end

function Writer:close()
  self.native:close()
end

return writer
