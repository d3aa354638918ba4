-- Reads what a recording says about itself: from a file's header and sections, or from the records that
-- open a pipe. Every size is checked against the file, or against a limit, before it is believed.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local features = require "perfbpf.recording.features"
local format = require "perfbpf.util.format"
local perf_data = require "perfbpf.recording.perf_data"
local unpacker = require "perfbpf.recording.unpacker"

local header = {}

local RECORD, SECTION = perf_data.RECORD, perf_data.SECTION
local SECTION_SIZE, WORD, SECOND = SECTION:packsize(), 8, 1000000000
local SMALLEST_ATTR, LARGEST_ATTR = 64, 4096
local MOST_EVENTS, MOST_IDS, LARGEST_FEATURE = 8192, 1 << 20, 64 << 20
local NAME_UPDATE = 2

-- By how the file begins.
local FOREIGN = {
  ["2ELIFREP"] = "it comes from a machine of the other byte order; read it there, or with perf",
  PERFFILE = "it has the format of perf before 3.4; read it with perf",
  ["\x1f\x8b"] = "it is packed with gzip; unpack it first",
  ["\x28\xb5\x2f\xfd"] = "it is packed with zstd; unpack it first",
  ["\xfd7zXZ"] = "it is packed with xz; unpack it first",
  BZh = "it is packed with bzip2; unpack it first",
  ["PK\3\4"] = "it is a zip archive; unpack it first",
  ["\xff\xfeP\0E\0R\0"] = "it was saved as UTF-16 text, as by PowerShell's >; copy it again as binary",
  ["version https:"] = "it is a Git LFS pointer; run git lfs pull",
}

---@class perfbpf.recording.Event
---@field attr perfbpf.Attr
---@field ids integer[]
---@field name string?

---@class perfbpf.recording.Header
---@field replay perfbpf.core.Replay
---@field size integer? of a file; nil for a pipe
---@field events perfbpf.recording.Event[]
---@field facts perfbpf.recording.Facts
---@field cut string? how it is known to lack its end
---@field lacking table<string, true> what the features that are damaged would have told
---@field has_unknown_records boolean?
---@field problem string? why it cannot be read
---@field private id_count integer
local Header = {}
Header.__index = Header

---@param self perfbpf.recording.Header
---@param problem string
---@param ... any
local function refuse(self, problem, ...)
  self.problem = self.problem or problem:format(...)
end

---@private
---@param attr string
---@param id_bytes string
function Header:add_event(attr, id_bytes)
  self.id_count = self.id_count + #id_bytes // WORD
  if #self.events == MOST_EVENTS or self.id_count > MOST_IDS then
    return refuse(self, "it has more than %s events, or %s ids", format.number(MOST_EVENTS),
      format.number(MOST_IDS))
  end
  local ids = {}
  for index = 1, #id_bytes // WORD do
    ids[index] = ("=i8"):unpack(id_bytes, (index - 1) * WORD + 1)
  end
  self.events[#self.events + 1] = { attr = core.attr(attr), ids = ids }
end

--- Nil unless the file has all those bytes.
---@private
---@param offset integer
---@param size integer
---@param largest integer
---@return string?
function Header:section(offset, size, largest)
  local is_within = offset >= 0 and size >= 0 and size <= largest and offset <= self.size - size
  local bytes = is_within and self.replay:read(offset, size)
  return bytes and #bytes == size and bytes or nil
end

--- Each item is an attr, and then the section of its ids.
---@private
---@param offset integer
---@param size integer
---@param item_size integer
function Header:read_attrs(offset, size, item_size)
  local attr_size = item_size - SECTION_SIZE
  if attr_size < SMALLEST_ATTR or attr_size > LARGEST_ATTR or size % item_size ~= 0 then
    return refuse(self, "its header is damaged: it gives an attr %s bytes", format.unsigned(item_size))
  end
  local items = self:section(offset, size, MOST_EVENTS * item_size)
  if not items then
    return refuse(self, "it is cut short or damaged: its events should take %s bytes from byte %s, and it "
      .. "has %d", format.unsigned(size), format.unsigned(offset), self.size)
  end
  for at = 1, #items, item_size do
    local ids_offset, ids_size = SECTION:unpack(items, at + attr_size)
    local ids = ids_size == 0 and "" or self:section(ids_offset, ids_size, MOST_IDS * WORD)
    if not ids or self.problem then
      return refuse(self, "it is cut short or damaged: the ids of its events are not where it says")
    end
    self:add_event(items:sub(at, at + attr_size - 1), ids)
  end
end

---@private
---@param bit integer
---@param bytes string?
function Header:add_feature(bit, bytes)
  local feature = features.KNOWN[bit]
  if feature and not (bytes and features.read(self.facts, feature, bytes)) then
    self.lacking[feature.what] = true
  end
end

---@private
---@param bits integer[] of the features that it has
---@param table_offset integer
function Header:read_features(bits, table_offset)
  for index, bit in ipairs(bits) do
    if features.KNOWN[bit] then
      local entry = self:section(table_offset + (index - 1) * SECTION_SIZE, SECTION_SIZE, SECTION_SIZE)
      local offset, size = SECTION:unpack(entry or SECTION:pack(-1, 0))
      self:add_feature(bit, self:section(offset, size, LARGEST_FEATURE))
    end
  end
end

---@param bitmap string
---@return integer[]
local function bits_in(bitmap)
  local bits = {}
  for bit = 0, #bitmap * 8 - 1 do
    bits[#bits + 1] = bitmap:byte(bit // 8 + 1) >> bit % 8 & 1 == 1 and bit or nil
  end
  return bits
end

---@private
function Header:read_file()
  local bytes = self:section(0, perf_data.FILE_HEADER:packsize(), math.maxinteger)
  if not bytes then
    return refuse(self, "it is cut short within its header, at byte %d", self.size)
  end
  local _, _, item_size, attrs_offset, attrs_size, data_offset, data_size, _, _, bitmap =
    perf_data.FILE_HEADER:unpack(bytes)
  local bits = bits_in(bitmap)
  self:read_attrs(attrs_offset, attrs_size, item_size)
  if data_offset < #bytes or data_offset > self.size then
    return refuse(self, "it is cut short or damaged: its records should begin at byte %s, and it has %d",
      format.unsigned(data_offset), self.size)
  end
  local mark = self:section(data_offset - WORD, WORD, WORD)
  local is_ours = mark == perf_data.MARK.open or mark == perf_data.MARK.done
  local has_all = data_size >= 0 and data_size <= self.size - data_offset
  if not has_all then
    self.cut = ("it has %s of the %s bytes of its records"):format(format.number(self.size - data_offset),
      data_size < 0 and format.unsigned(data_size) or format.number(data_size))
  elseif mark == perf_data.MARK.open or data_size == 0 then
    self.cut = "its recorder was killed, ran out of room, or is still running"
  end
  -- Until perf has finished, it gives the size 0, and its records reach the end of the file.
  local is_bounded = has_all and (data_size > 0 or is_ours)
  self.replay:confine(data_offset, is_bounded and data_offset + data_size or nil)
  if is_ours and self.cut then
    self:read_features(bits, data_offset - WORD - #bits * SECTION_SIZE)
  else
    self:read_features(bits, is_bounded and data_offset + data_size or self.size --[[@as integer]])
  end
end

--- Waits for a pipe's writer.
---@private
function Header:await()
  if not self.size then
    core.wait({ self.replay:fileno() }, SECOND)
  end
end

--- The next bytes; fewer at the end.
---@private
---@param size integer
---@return string
function Header:take(size)
  local pieces = {}
  while size > 0 do
    local piece = self.replay:take(size)
    if not piece then
      break
    elseif piece == "" then
      self:await()
    end
    pieces[#pieces + 1], size = piece ~= "" and piece or nil, size - #piece
  end
  return table.concat(pieces)
end

--- perf's own records, by type. Each is read from its start.
---@type table<integer, fun(input: perfbpf.recording.Unpacker, self: perfbpf.recording.Header)>
local READERS = {}

READERS[RECORD.attr] = function(input, self)
  input:take(WORD)
  local bytes = input:take(input:left())
  local size = #bytes >= SMALLEST_ATTR and math.max(("=I4"):unpack(bytes, 5), SMALLEST_ATTR)
  unpacker.expect(size and size <= #bytes)
  self:add_event(bytes:sub(1, size), bytes:sub(size + 1))
end

READERS[RECORD.tracing_data] = function(input, self)
  local size = select(2, input:unpack "=c8I4")
  self:add_feature(features.BIT.tracing, size <= LARGEST_FEATURE and self:take(size) or nil)
end

READERS[RECORD.feature] = function(input, self)
  local bit = select(2, input:unpack "=c8i8")
  self:add_feature(bit, input:take(input:left()))
end

READERS[RECORD.build_id] = function(input, self)
  self:add_feature(features.BIT.build_ids, input:take(input:left()))
end

READERS[RECORD.event_update] = function(input, self)
  local _, kind, id = input:unpack "=c8i8i8"
  if kind ~= NAME_UPDATE then
    return
  end
  for _, event in ipairs(self.events) do
    if event.ids[1] == id then
      event.name = input:text()
      return
    end
  end
end

--- Takes one of perf's own records. Once the events are settled, only build ids are of use.
---@param record string
---@param is_settled boolean?
function Header:add_record(record, is_settled)
  local type = perf_data.RECORD_HEADER:unpack(record)
  local read = (type == RECORD.build_id or not is_settled) and READERS[type]
  if type > RECORD.last then
    self.has_unknown_records = true
  elseif read and not unpacker.try(record, read, self) and type == RECORD.attr then
    refuse(self, "it is damaged: the attr of one of its events does not fit in its record")
  end
end

---@private
function Header:read_pipe()
  repeat
    local state, record = self.replay:advance()
    if record then
      self:add_record(record)
    elseif state == "starved" then
      self:await()
    end
  until state == "needs events" or state == "ended" or self.problem
end

---@param start string
---@return string
local function why_foreign(start)
  for signature, reason in pairs(FOREIGN) do
    if start:sub(1, #signature) == signature then
      return reason
    end
  end
  if start == "" then
    return "it is empty"
  elseif start:sub(1, #perf_data.MAGIC) == perf_data.MAGIC:sub(1, #start) then
    return ("it is cut short within its header, at byte %d"):format(#start)
  end
  return "it is no perf.data file, which begins with " .. perf_data.MAGIC
end

---@private
function Header:read()
  local start = self:take(perf_data.PIPE_HEADER:packsize())
  if #start < perf_data.PIPE_HEADER:packsize() or start:sub(1, #perf_data.MAGIC) ~= perf_data.MAGIC then
    return refuse(self, "%s", why_foreign(start))
  end
  local _, size = perf_data.PIPE_HEADER:unpack(start)
  if size == #start then
    self:read_pipe()
  elseif size ~= perf_data.FILE_HEADER:packsize() then
    refuse(self, "its header is damaged: it gives its own size as %s", format.unsigned(size))
  elseif self.size then
    self:read_file()
  else
    refuse(self, "it was written as a file, whose description is at its end, and so cannot come through a "
      .. "pipe; give the file's path, or record with -o -")
  end
  if self.facts.is_of_stat then
    refuse(self, "it holds the counts of perf stat record, and no samples; perf stat report shows them")
  elseif self.facts.is_of_directory then
    refuse(self, "perf record --threads has spread it over several files; record without --threads")
  elseif self.facts.is_compressed and not core.has_zstd() then
    refuse(self, header.NEEDS_ZSTD)
  elseif not self.events[1] then
    refuse(self, "it is cut short or damaged: it lists no event")
  end
end

header.NEEDS_ZSTD = "it is compressed, and reading that needs libzstd.so.1; install it (Debian: libzstd1)"

--- Leaves the replay at the first record.
---@param replay perfbpf.core.Replay
---@param size integer? of a file
---@return perfbpf.recording.Header?, string?, integer?
function header.read(replay, size)
  local self = setmetatable({
    replay = replay, size = size, events = {}, facts = {}, lacking = {}, id_count = 0,
  }, Header)
  self:read()
  local error = replay:tally().error
  if error ~= 0 then
    return nil, core.strerror(error), error
  elseif self.problem then
    return nil, self.problem, errno.EPROTO
  end
  return self
end

return header
