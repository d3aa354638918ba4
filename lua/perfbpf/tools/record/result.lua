-- What pb.record has written.
local check = require "perfbpf.util.check"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local json = require "perfbpf.util.json"
local notes = require "perfbpf.util.notes"
local session = require "perfbpf.tools.session"
local text = require "perfbpf.util.text"

local result = {}

local MOST_NAMED = 4

--- What `pb.record` wrote. It prints a summary of the file.
---@class perfbpf.Recorded: perfbpf.RunResult
---@field path string
---@field events string[] the events' names
---@field target string a description of the target
---@field samples integer
---@field lost integer records that the kernel had to drop
---@field bytes integer the file's size
---@field notes string[]
local Recorded = { __name = "perfbpf.recorded" }
Recorded.__index = Recorded

local check_self = check.instance_of(Recorded, "result")

--- The fields, as JSON.
---@return string
function Recorded:json()
  return json.encode(json.object(check_self(self),
    ("path events target %s samples lost bytes notes"):format(session.FIELDS)))
end

---@return string
function Recorded:__tostring()
  local lines = {
    ("Recorded %s in %s: %s sample%s of %s in %s, %s lost, %s"):format(text.abridge(self.target),
      text.printable(self.path), format.number(self.samples), self.samples == 1 and "" or "s",
      text.printable(format.some_of(self.events, MOST_NAMED)), format.duration(self.elapsed * 1e9),
      format.number(self.lost), format.bytes(self.bytes)),
    session.failure_of(self),
  }
  return table.concat(lines, "\n") .. notes.render(self.notes)
end

handle.enclose(Recorded, "__tostring")

---@param fields table
---@return perfbpf.Recorded
function result.new(fields)
  return setmetatable(fields, Recorded)
end

return result
