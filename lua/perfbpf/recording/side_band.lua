-- Turns records back into bytes: those that a recorder makes up, and those that it adds a build id to.
local features = require "perfbpf.recording.features"
local perf_data = require "perfbpf.recording.perf_data"
local traits = require "perfbpf.event.traits"
local TYPES = require("perfbpf.records.passes").TYPES

local side_band = {}

local MISC, padded = perf_data.MISC, perf_data.padded

-- In `misc`, by the type of record.
local OF_DATA, FROM_EXEC, WAS_THERE = 1 << 13, 1 << 13, 1 << 13
local KSYMBOL_TYPES = { unknown = 0, bpf = 1, ool = 2 }

--- Each gives a record's `misc` and its body.
---@type table<string, fun(record: table): integer, string>
local ENCODERS = {}

---@param record table
---@return string
local function extent_of(record)
  return ("=i4i4i8i8i8"):pack(record.pid, record.tid, record.addr, record.len, record.pgoff)
end

--- For the kernel's own mappings, which perf 5.10 takes in no other form.
function ENCODERS.mmap(record)
  return MISC.kernel, extent_of(record) .. padded(record.filename)
end

function ENCODERS.mmap2(record)
  local misc = MISC.user | (record.mmap_data and OF_DATA or 0)
  local identity =
    ("=I4I4i8i8"):pack(record.maj or 0, record.min or 0, record.ino or 0, record.ino_generation or 0)
  if record.build_id then
    local id = features.id_bytes(record.build_id)
    misc, identity = misc | MISC.has_build_id, ("=Bxxxc20"):pack(#id, id)
  end
  return misc,
    extent_of(record) .. identity .. ("=I4I4"):pack(record.prot, record.flags) .. padded(record.filename)
end

function ENCODERS.comm(record)
  return record.exec and FROM_EXEC or 0, ("=i4i4"):pack(record.pid, record.tid) .. padded(record.comm)
end

function ENCODERS.fork(record)
  return record.existing and WAS_THERE or 0,
    ("=i4i4i4i4i8"):pack(record.pid, record.ppid, record.tid, record.ptid, record.time)
end

function ENCODERS.ksymbol(record)
  return 0, ("=i8I4I2I2"):pack(record.addr, record.len, KSYMBOL_TYPES[record.ksym_type], record.flags)
    .. padded(record.name)
end

function ENCODERS.lost(record)
  return 0, ("=i8i8"):pack(record.id, record.lost)
end

function ENCODERS.lost_samples(record)
  return 0, ("=i8"):pack(record.lost)
end

-- The parts of a sample_id, in order.
local TRAILER = {
  { "tid", "=i4i4", "pid", "tid" }, { "time", "=i8", "time" }, { "id", "=i8", "identifier" },
  { "stream_id", "=i8", "stream_id" }, { "cpu", "=i4xxxx", "cpu" }, { "identifier", "=i8", "identifier" },
}

---@param record table as a reader gives it
---@param attr perfbpf.Attr of the event that is to have written it
---@param id integer one of that event's
---@return string
function side_band.encode(record, attr, id)
  local misc, body = ENCODERS[record.kind](record)
  local parts, given = { body }, record.sample_id or {}
  local function value_of(key)
    return key == "identifier" and id or given[key] or 0
  end
  for _, part in ipairs(TRAILER) do
    if traits.samples(attr, part[1]) then
      parts[#parts + 1] = part[2]:pack(value_of(part[3]), value_of(part[4]))
    end
  end
  return perf_data.record(TYPES[record.kind], misc, table.concat(parts))
end

return side_band
