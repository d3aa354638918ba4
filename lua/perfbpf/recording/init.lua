-- pb.read: a reader whose ring is fed from a perf.data file or pipe.
local Feeder = require "perfbpf.recording.feeder"
local accounts = require "perfbpf.records.accounts"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local description = require "perfbpf.recording.description"
local errno = require "perfbpf.util.errno"
local events = require "perfbpf.recording.events"
local flaws = require "perfbpf.recording.flaws"
local handle = require "perfbpf.util.handle"
local headers = require "perfbpf.recording.header"
local named_types = require "perfbpf.types.named"
local notes = require "perfbpf.util.notes"
local perf_data = require "perfbpf.recording.perf_data"
local readers = require "perfbpf.records.reader"

local recording = {}

-- In place of the ring's stream: the replay says which each record has.
local BY_RECORD = 0

--- How `pb.read` decodes.
---@class perfbpf.ReadOptions
---@field data? perfbpf.TypeSpec the layout of what BPF programs wrote: a BTF type's name, or a field list
---@field strict? boolean refuse a file whose header shows it to be incomplete
---@field ordered? boolean accepted as for other readers; a recording is always read in order of time

local RULES = { data = readers.OPTIONS.data, strict = "boolean", ordered = "boolean" }

--- A recording whose header has been read. Its reader is made once the events are chosen.
---@class perfbpf.recording.Opened
---@field path string
---@field name string for messages
---@field header perfbpf.recording.Header

--- `perf record --kcore` makes a directory, with the recording in the file `data`.
---@param path string
---@return string
local function file_at(path)
  local status = path ~= "-" and core.stat(path)
  return status and status.kind == "directory" and core.stat(path .. "/data") and path .. "/data" or path
end

--- Reads the header. The guard holds the file.
---@param path string
---@param guard perfbpf.Guard
---@return perfbpf.recording.Opened?, string?, integer?
function recording.open(path, guard)
  local name = path == "-" and "standard input" or path
  local replay, size_or_message, code = guard:hold(core.open_replay(file_at(path)))
  if not replay then
    local remedy = code == errno.EACCES and "; perf lets only a recording's owner read it, so chown it" or ""
    return nil, size_or_message .. remedy, code
  end
  local header, problem, header_code = headers.read(replay, size_or_message --[[@as integer?]])
  if header and not events.are_told_apart(header.events) then
    header, problem, header_code = nil, "it is damaged: its samples do not say their event", errno.EPROTO
  end
  if not header then
    return nil, ("cannot read %s: %s"):format(name, problem), header_code
  end
  events.name(header)
  return { path = path, name = name, header = header }
end

---@param header perfbpf.recording.Header
---@param ring perfbpf.core.Ring
local function begin_replay(header, ring)
  local attrs, ids, id_events = {}, {}, {}
  for index, event in ipairs(header.events) do
    attrs[index] = event.attr
    for _, id in ipairs(event.ids) do
      ids[#ids + 1], id_events[#ids + 1] = id, index
    end
  end
  header.replay:begin(ring, attrs, ids, id_events)
end

---@class perfbpf.recording.Reading
---@field notes string[]
---@field strict? boolean
---@field data? perfbpf.Type
---@field wanted? table<integer, boolean> the events whose samples are delivered; by default all
---@field is_for_tool? boolean which reads no payloads, and tells of the losses itself

--- The reader closes the file.
---@param opened perfbpf.recording.Opened
---@param reading perfbpf.recording.Reading
---@return perfbpf.Reader?, string?, integer?
function recording.reader(opened, reading)
  local header, replay, guard <close> = opened.header, opened.header.replay, handle.guard()
  local streams, fallbacks = events.streams(header, reading.data)
  local shortfalls = flaws.of_header(opened.name, header)
  notes.adopt_all(shortfalls, reading.is_for_tool and {} or fallbacks)
  local allowed, refusal, refusal_code = notes.fallbacks(reading.notes, reading.strict, shortfalls)
  if not allowed then
    return nil, refusal, refusal_code
  end
  local feeder, message, code = guard:hold(Feeder.new(header))
  if not feeder then
    return nil, message, code
  end
  local ring = guard:hold(core.fed_ring())
  begin_replay(header, ring)
  for index = 1, #header.events do
    if reading.wanted and not reading.wanted[index] then
      replay:leave_out(index)
    end
  end
  local state = {
    name = opened.name, stream_name = header.events[1].name, notes = reading.notes, streams = streams,
    rings = { { native = ring, cpu = -1, members = { {} } } }, owned = { replay, ring }, waker = feeder,
    cursor = core.ring_cursor(streams.list, { ring }, { BY_RECORD }, {}, {}),
    recorded = { is_file = header.size ~= nil, replay = replay, sentences = flaws.SENTENCES },
    -- perf's totals at the end count the same losses as the kernel's records do, and any after the last.
    lost = function() return math.max(ring:tally().lost, replay:tally().lost_in_all, 0) end,
  }
  function feeder.on_progress(has_ended)
    if has_ended then
      accounts.announce_losses(state, state.pending)
    end
    notes.add_all(state.notes, flaws.of_records(opened.name, header))
  end
  local reader = assert(readers.new(state))
  if reading.is_for_tool then
    accounts.leave_losses_unsaid(state)
  end
  reader.recording = description.of(opened.path, header)
  feeder:arm()
  guard:release()
  return reader
end

--- Opens a perf.data file that `perf record` or `pb.record` wrote. The reader gives all of the file's records
--- in order of time, and `reader.recording` describes the file.
---@param path? string a file or a named pipe, or "-" for standard input; "perf.data" unless given
---@param options? perfbpf.ReadOptions
---@return perfbpf.Reader? reader
---@return string? message
---@return integer? errno
function recording.read(path, options)
  path = path == nil and perf_data.USUAL_PATH or check.text(path, "read: path")
  options = check.options(options, "read", RULES)
  local data = options.data and named_types.resolve(options.data, "data")
  local guard <close> = handle.guard()
  local opened, message, code = recording.open(path, guard)
  local reader
  if opened then
    reader, message, code = recording.reader(opened, { notes = {}, strict = options.strict, data = data })
  end
  if not reader then
    return nil, message, code
  end
  guard:release()
  return reader
end

return recording
