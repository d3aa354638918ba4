-- The numbers and layouts of perf.data, for reading it and writing it.
local perf_data = {}

--- What perf reads and writes unless it is told otherwise.
perf_data.USUAL_PATH = "perf.data"

perf_data.MAGIC = "PERFILE2"

--- A pipe's header is the magic and its own size. A file's goes on with the size of each item of `attrs`,
--- the offsets and sizes of `attrs`, `data` and a section that is no longer used, and a bit for each feature.
perf_data.PIPE_HEADER, perf_data.FILE_HEADER = "=c8i8", "=c8i8i8i8i8i8i8i8i8c32"

--- An offset and a size. The table of features is a list of these, right after the data.
perf_data.SECTION = "=i8i8"

--- A record's type, `misc` and size.
perf_data.RECORD_HEADER = "=I4I2I2"

--- perf's own records, which in a pipe take the place of the header's sections.
perf_data.RECORD = { attr = 64, tracing_data = 66, build_id = 67, event_update = 78, feature = 80, last = 86 }

perf_data.MISC = { kernel = 1, user = 2, has_build_id = 1 << 14, has_id_size = 1 << 15 }

--- perf passes over what lies between its sections. `pb.record` puts a spare table of features right before
--- the data, for a file that loses its end, and then one of these.
perf_data.MARK = { open = "PB:OPEN\0", done = "PB:DONE\0" }

--- A string with its NUL, in whole words.
---@param value string
---@return string
function perf_data.padded(value)
  return value .. ("\0"):rep(8 - #value % 8)
end

---@param type integer
---@param misc integer
---@param body string
---@return string
function perf_data.record(type, misc, body)
  return perf_data.RECORD_HEADER:pack(type, misc, perf_data.RECORD_HEADER:packsize() + #body) .. body
end

return perf_data
