-- What the specs of profiles share.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local profiles = { PROGRAM = support.workload("profiled") }

--- A profile of every user page fault of a command, whose counts are exact.
function profiles.faults(command, options)
  needs.root()
  return assert(pb.profile("page-faults:u", { command = command, stdout = "/dev/null" }, options))
end

--- The function whose name is `name`, or starts with it and a space.
function profiles.find(profile, name)
  for _, entry in ipairs(profile.functions) do
    if entry.name == name or entry.name:sub(1, #name + 1) == name .. " " then
      return entry
    end
  end
  error(("no function %q in:\n%s"):format(name, profile:folded()), 2)
end

return profiles
