-- A profile as pprof's protocol buffer. The field numbers are those of its profile.proto.
local text = require "perfbpf.util.text"

local pprof = {}

local PROFILE = {
  sample_type = 1, sample = 2, mapping = 3, location = 4, ["function"] = 5, string_table = 6,
  time_nanos = 9, duration_nanos = 10, period_type = 11, period = 12, comment = 13,
}
local LINE_OF_LOCATION, LABEL_OF_SAMPLE = 4, 3

---@param value integer
---@return string
local function varint(value)
  if math.ult(value, 0x80) then
    return string.char(value)
  end
  return string.char(value & 0x7f | 0x80) .. varint(value >> 7)
end

---@param number integer
---@param value integer|string a string is nested bytes
---@return string
local function field(number, value)
  if type(value) == "string" then
    return varint(number << 3 | 2) .. varint(#value) .. value
  end
  return varint(number << 3) .. varint(value)
end

--- A message, from its values in the order of their field numbers; false leaves one out.
---@param values (integer|string|false)[]
---@return string
local function message(values)
  for number, value in ipairs(values) do
    values[number] = value and field(number, value) or ""
  end
  return table.concat(values)
end

--- One of the profile's tables: gives each key an id, and writes its entry when first asked.
---@param output string[]
---@param number integer
---@param first_id integer
---@param encode fun(key: any, id: integer): string
---@return fun(key: any): integer
local function numbering(output, number, first_id, encode)
  local ids, next_id = {}, first_id
  return function(key)
    if not ids[key] then
      ids[key], next_id = next_id, next_id + 1
      local entry = field(number, encode(key, ids[key]))
      output[#output + 1] = entry
    end
    return ids[key]
  end
end

---@class perfbpf.report.PprofInput
---@field tree perfbpf.tools.SampleTree
---@field value_type string
---@field value_unit string
---@field period integer
---@field started integer nanoseconds since 1970
---@field duration integer nanoseconds
---@field notes string[] which `sources_at` may add to
---@field method string?
---@field program { path: string, build_id: string? }?
---@field state_of fun(innermost: perfbpf.Frame): string?
---@field sources_at fun(location: perfbpf.symbols.Location): perfbpf.tools.SourceLine[] innermost first

---@param output string[]
---@param input perfbpf.report.PprofInput
---@param string_id fun(key: string): integer
---@return fun(location: perfbpf.symbols.Location): integer
local function location_numbering(output, input, string_id)
  local files, functions = {}, {}
  -- Marked as having functions, lines and inlined calls, or pprof would look for the files and name
  -- them again.
  local file_id = numbering(output, PROFILE.mapping, 1, function(file, id)
    return message { id, 0, -1, 0, string_id(file.path), string_id(file.build_id), 1, 1, 1, 1 }
  end)
  local function mapping_id(path, build_id)
    local key = path .. "\0" .. (build_id or "")
    files[key] = files[key] or { path = path, build_id = build_id or "" }
    return file_id(files[key])
  end
  if input.program then
    mapping_id(input.program.path, input.program.build_id) -- pprof takes the first for the main binary
  end
  local function_id = numbering(output, PROFILE["function"], 1, function(entry, id)
    local frame = entry.frame
    -- With no system name pprof shows the name as it is, and does not try to demangle it.
    return message { id, string_id(frame.name), 0, string_id(entry.file), frame.line or 0 }
  end)
  return numbering(output, PROFILE.location, 1, function(location, id)
    local mapping = mapping_id(location.frame.module or "[unknown]",
      location.binary and location.binary.elf.build_id)
    local parts = { message { id, mapping, location.address or 0 } }
    for index, source in ipairs(input.sources_at(location)) do
      local frame, file = source.frame, source.file or source.frame.file or ""
      functions[frame] = functions[frame] or {}
      functions[frame][file] = functions[frame][file] or { frame = frame, file = file }
      local line = message { function_id(functions[frame][file]), source.line or frame.line or 0 }
      parts[index + 1] = field(LINE_OF_LOCATION, line)
    end
    return table.concat(parts)
  end)
end

---@param input perfbpf.report.PprofInput
---@return string bytes not yet compressed
function pprof.encode(input)
  local output = {}
  local function put(name, value)
    output[#output + 1] = field(PROFILE[name], value)
  end
  local string_id = numbering(output, PROFILE.string_table, 0, text.printable)
  string_id("")
  local location_id = location_numbering(output, input, string_id)
  local value_type = message { string_id(input.value_type), string_id(input.value_unit) }
  put("sample_type", message { string_id("samples"), string_id("count") })
  put("sample_type", value_type)
  local tree, ids = input.tree, {}
  for node = 1, tree.size do
    local location = tree.location[node]
    -- As a frame, the marker of a state would take all the self time in pprof's tables.
    ids[node] = tree.parent[node] ~= 0
      and (location.frame.kind == "state" and "" or varint(location_id(location)))
  end
  local function label(key, value)
    return value and field(LABEL_OF_SAMPLE, message { string_id(key), string_id(value) }) or ""
  end
  for node = 1, tree.size do
    if tree.samples[node] > 0 or tree.events[node] > 0 then
      local stack, above = {}, node
      while ids[above] do
        stack[#stack + 1], above = ids[above], tree.parent[above]
      end
      local labels = label("thread", tree.location[above].frame.name)
        .. label("state", input.state_of(tree.location[node].frame))
      local values = varint(tree.samples[node]) .. varint(tree.events[node])
      put("sample", message { table.concat(stack), values } .. labels)
    end
  end
  put("period_type", value_type)
  put("period", input.period)
  put("time_nanos", input.started)
  put("duration_nanos", input.duration)
  for _, note in ipairs(input.notes) do
    put("comment", string_id(note))
  end
  if input.method then
    put("comment", string_id(input.method))
  end
  return table.concat(output)
end

return pprof
