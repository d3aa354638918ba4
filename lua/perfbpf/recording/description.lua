-- What a script is told about a recording.
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local json = require "perfbpf.util.json"
local pretty = require "perfbpf.util.pretty"

local description = {}

--- Where and how a perf.data file was recorded. A field is nil if the file does not have it.
---@class perfbpf.Recording
---@field path string
---@field events string[] the events' names, as in the `event` of each `Record`
---@field attrs perfbpf.Attr[] one for each of `events`
---@field arch string? as `uname -m` gives it
---@field cpu string? the processor's model
---@field cpu_id string? such as "GenuineIntel,6,85,4"
---@field cpus integer? how many CPUs were online
---@field memory integer? the machine's memory, in bytes
---@field host string? the machine's host name
---@field kernel string? the kernel's release
---@field version string? the version of the perf that wrote the file
---@field command string[]? the command line of perf, or the command that `pb.record` ran
---@field build_ids table<string, string|false> each file's build id in hexadecimal, by path; false for a path
--- that has several. A mapping's record may also carry its own build id.
local Recording = { __name = "perfbpf.recording" }
Recording.__index = Recording

local check_self = check.instance_of(Recording, "recording")

local SHOWN = { "events", "command", "host", "arch", "cpu", "cpus", "kernel", "version" }
local SEPARATORS = { events = ", ", command = " " }

---@return string
function Recording:__tostring()
  local rows = { { "recording", self.path } }
  for _, key in ipairs(SHOWN) do
    local value = self[key]
    rows[#rows + 1] = value
      and { key, type(value) == "table" and table.concat(value, SEPARATORS[key]) or value }
  end
  return format.table(rows)
end

--- All the fields except `attrs`, as JSON.
---@return string
function Recording:json()
  return json.encode(json.object(check_self(self),
    "path events arch cpu cpu_id cpus memory host kernel version command build_ids",
    { build_ids = json.object(self.build_ids) }))
end

---@param path string
---@param header perfbpf.recording.Header
---@return perfbpf.Recording
function description.of(path, header)
  local facts = header.facts
  facts.build_ids = pretty(facts.build_ids or {})
  local recording = {
    path = path, events = pretty {}, attrs = {}, cpus = facts.cpus and facts.cpus.online,
    memory = facts.memory, command = pretty(facts.command), build_ids = facts.build_ids,
  }
  for _, key in ipairs { "arch", "cpu", "cpu_id", "host", "kernel", "version" } do
    recording[key] = facts[key] ~= "" and facts[key] or nil
  end
  for index, event in ipairs(header.events) do
    recording.events[index], recording.attrs[index] = event.name, event.attr
  end
  return setmetatable(recording, Recording)
end

return description
