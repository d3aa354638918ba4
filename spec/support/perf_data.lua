-- Lays out perf.data files byte by byte, as perf's perf.data-file-format.txt describes them.
local pb = require "perfbpf"

local made = {}

made.SAMPLE, made.MMAP2, made.COMM, made.LOST, made.LOST_SAMPLES = 9, 10, 3, 2, 13

function made.words(...)
  return ("<" .. ("i8"):rep(select("#", ...))):pack(...)
end

local words = made.words

function made.record(type, body, misc)
  return ("<I4I2I2"):pack(type, misc or 0, 8 + #body) .. body
end

made.ROUND = made.record(68, "")

local function padded(text)
  return text .. ("\0"):rep(8 - #text % 8)
end

function made.text(text)
  return ("<s4"):pack(padded(text))
end

--- An attr of `size` bytes. Its samples have ip, tid, time and id, and then the fields in `more`.
function made.attr(fields, size)
  local attr = pb.attr(fields[1] or "page-faults")
  attr.sample_period, attr.sample_id_all = 1, true
  attr.sample_type = "ip|tid|time|id" .. (fields.more and "|" .. fields.more or "")
  for name, value in pairs(fields) do
    if name ~= 1 and name ~= "more" then
      attr[name] = value
    end
  end
  size = size or 128
  local bytes = attr:bytes() .. ("\0"):rep(size)
  return bytes:sub(1, 4) .. ("<I4"):pack(size) .. bytes:sub(9, size)
end

--- For such an attr. `rest` has the bytes of the further fields.
function made.sample(fields)
  local tid = fields.tid or 7
  return made.record(made.SAMPLE,
    words(fields.ip or 0x1000, tid << 32 | tid, fields.time, fields.id or 1) .. (fields.rest or ""),
    fields.misc or 2)
end

--- Any other record, with its sample_id.
function made.side_band(type, body, time, misc)
  return made.record(type, body .. words(7 << 32 | 7, time, 1), misc)
end

function made.bytes_of(hexadecimal)
  return (hexadecimal:gsub("%x%x", function(digits) return string.char(tonumber(digits, 16)) end))
end

--- A mapping of code in the process 7, or with the pid -1 in the kernel.
function made.mapping(fields)
  local id = made.bytes_of(fields.build_id or "")
  local pid = fields.pid or 7
  return made.side_band(made.MMAP2, ("<i4i4"):pack(pid, pid)
    .. words(fields.addr, fields.len, fields.pgoff or 0)
    .. ("<Bxxxc20I4I4"):pack(#id, id, 5, 2) .. padded(fields.path), 0,
    (pid == -1 and 1 or 2) | (#id > 0 and 1 << 14 or 0))
end

--- Records as perf record -z holds them: one zstd stream, here of a block that is only stored, cut every
--- `size` bytes without regard to what it holds.
function made.compressed(records, size)
  local bytes, pieces = table.concat(records), {}
  local stream = "\x28\xb5\x2f\xfd\0\x58" .. ("<I3"):pack(#bytes << 3) .. bytes
  for at = 1, #stream, size do
    pieces[#pieces + 1] = made.record(81, stream:sub(at, at + size - 1))
  end
  return pieces
end

--- The attr of the tracepoint that `made.tracing` describes.
made.TICK = made.attr { type = 2, config = 99999, more = "raw" }

--- The feature that holds tracepoints' formats, with the one `system:tick`, whose id is 99999.
function made.tracing(system, field, long_size)
  local format = "name: tick\nID: 99999\nformat:\n"
    .. "\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n\n\t" .. field .. "\n\n"
  return "\23\8\68tracing0.6\0\0"
    .. ("<BI4zs8zs8I4I4zI4s8"):pack(long_size, 4096, "header_page", "", "header_event", "", 0, 1, system, 1,
      format)
end

local function events_of(parts)
  return parts.events or { { attr = made.attr {}, ids = { 1 } } }
end

--- A file from `events` (each an `attr` and `ids`), `records`, and `features` (bytes, by their bit).
function made.file(parts)
  local events, ids, attrs = events_of(parts), "", ""
  for _, event in ipairs(events) do
    attrs = attrs .. event.attr .. words(104 + #ids, 8 * #event.ids)
    ids = ids .. words(table.unpack(event.ids))
  end
  local data, data_at = table.concat(parts.records or {}), 104 + #ids + #attrs
  local bits, list = 0, {}
  for bit = 0, 63 do
    if parts.features and parts.features[bit] then
      bits, list[#list + 1] = bits | 1 << bit, parts.features[bit]
    end
  end
  local sections, at = "", data_at + #data + 16 * #list
  for _, feature in ipairs(list) do
    sections, at = sections .. words(at, #feature), at + #feature
  end
  return "PERFILE2"
    .. words(104, #events[1].attr + 16, 104 + #ids, #attrs, data_at, #data, 0, 0, bits, 0, 0, 0)
    .. ids .. attrs .. data .. sections .. table.concat(list)
end

--- The same in the form that goes through a pipe.
function made.pipe(parts)
  local pieces = { "PERFILE2", words(16) }
  for _, event in ipairs(events_of(parts)) do
    pieces[#pieces + 1] = made.record(64, event.attr .. words(table.unpack(event.ids)))
  end
  for bit, feature in pairs(parts.features or {}) do
    pieces[#pieces + 1] = made.record(80, words(bit) .. feature)
  end
  return table.concat(pieces) .. table.concat(parts.records or {})
end

--- Samples at the times 1 to `count`.
function made.samples(count)
  local records = {}
  for time = 1, count do
    records[time] = made.sample { time = time }
  end
  return records
end

return made
