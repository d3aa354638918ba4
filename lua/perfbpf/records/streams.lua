-- The streams of a reader: for each event, how its samples become tables.
local core = require "perfbpf.native"
local suggest = require "perfbpf.util.suggest"
local traits = require "perfbpf.event.traits"

---@class perfbpf.records.Streams
---@field list perfbpf.core.Stream[]
---@field builders table<integer, function>
---@field index table<table, integer> by the event's variant
---@field private machine string?
---@field private payloads table<integer, perfbpf.Type>
local Streams = {}
Streams.__index = Streams

-- A Lua function has at most 200 locals.
local MOST_MEMBERS = 150
local PAYLOAD_ALIGNMENT, LARGEST_RECORD = 8, 1 << 16

---@param machine string? whose registers the samples have, as uname names it; this one unless given
---@return perfbpf.records.Streams
function Streams.new(machine)
  return setmetatable({ list = {}, builders = {}, payloads = {}, index = {}, machine = machine }, Streams)
end

--- The names of a struct's members, if a builder can take each as an argument.
---@param payload perfbpf.Type
---@return string[]?
local function member_names(payload)
  local names = {}
  for index, field in ipairs(payload.fields) do
    if not field.name or index > MOST_MEMBERS then
      return nil
    end
    names[index] = field.name
  end
  return names
end

--- Compiles a table constructor for the values that pb_build_sample gives, in their order. The
--- interpreter fills a table sooner than C can through Lua's API.
---@param name string
---@param keys string[] the names of the builder's arguments, after the first, which is the ring's CPU
---@param members string[]? the names of the arguments after those, which go into `data`
---@param has_cpu boolean whether the record gets the ring's CPU
---@return function?
local function compile_builder(name, keys, members, has_cpu)
  local parameters = { "cpu" }
  local function assignments(names, parts)
    for _, key in ipairs(names) do
      parameters[#parameters + 1] = "v" .. #parameters
      parts[#parts + 1] = ("[%q] = %s"):format(key, parameters[#parameters])
    end
    return parts
  end
  local parts = assignments(keys, { "kind = 'sample'", ("event = %q"):format(name) })
  if has_cpu then
    parts[#parts + 1] = "cpu = cpu"
  end
  local data = "nil"
  if members then
    data, parts[#parts + 1] = ("{ %s }"):format(table.concat(assignments(members, {}), ", ")), "data = data"
  end
  local source = ("return function(%s) local data = %s return { %s }, data end")
    :format(table.concat(parameters, ", "), data, table.concat(parts, ", "))
  -- A host may have taken `load` away; the records are then built in C.
  local chunk = load and load(source, "=(record builder)", "t", {})
  return chunk and chunk()
end

--- A perf ring pads each payload, and keeps no count of the bytes that the program wrote. Where a payload
--- ends inside a list of small elements, its padding cannot be told from them.
---@param part perfbpf.Type the payload, or a member at its end
---@param offset integer that part's, in the payload
---@return integer limit the payloads that are smaller than this end so; 0 if none can
local function shows_padding_below(part, offset)
  if part.kind == "array" and part.element.size < PAYLOAD_ALIGNMENT then
    return part.flexible and LARGEST_RECORD or offset + part.size
  end
  local limit, fields = 0, part.fields or {}
  for index = #fields, 1, -1 do
    local field = fields[index]
    limit = math.max(limit, shows_padding_below(field.type, offset + field.offset))
    if part.kind == "struct" and field.type.size > 0 then
      break
    end
  end
  return limit
end

---@param name string
---@param attr perfbpf.Attr? nil for a BPF ring buffer
---@param payload perfbpf.Type?
---@return integer index
function Streams:add(name, attr, payload)
  local index = #self.list + 1
  local limit
  if payload and attr and traits.is_bpf_output(attr) then
    limit = shows_padding_below(payload, 0)
  end
  self.list[index] = core.record_stream(name, attr, payload and core.layout(payload), self.machine, limit)
  self.payloads[index] = payload
  local keys = self.list[index]:field_names()
  local is_struct = payload and payload.kind == "struct"
  if attr and traits.samples(attr, "ip") then
    keys[#keys + 1] = "cpumode"
  end
  if not is_struct and (not attr or traits.samples(attr, "raw")) then
    keys[#keys + 1] = payload and "data" or "raw"
  end
  local members = is_struct and member_names(payload --[[@as perfbpf.Type]]) or nil
  if members or not is_struct then
    local has_cpu = attr ~= nil and not traits.samples(attr, "cpu")
    self.builders[index] = compile_builder(name, keys, members, has_cpu)
  end
  return index
end

---@param described perfbpf.Type?
---@param path string
---@param names table<string, boolean>
local function add_paths(described, path, names)
  if not described then
    return
  end
  names[path] = true
  for _, field in ipairs(described.fields or {}) do
    add_paths(field.type, field.name and path .. "." .. field.name or path, names)
  end
end

--- The names that `reader:fields` takes, for suggestions.
---@return string[]
function Streams:field_names()
  local names = { event = true }
  for index, stream in ipairs(self.list) do
    for _, name in ipairs(stream:field_names()) do
      names[name] = true
    end
    add_paths(self.payloads[index], "data", names)
  end
  return suggest.keys(names)
end

return Streams
