-- Runs scripts as an unprivileged user.
local counted = require "spec.support.counted"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local support = require "spec.support"

local nobody = { PARANOID = "/proc/sys/kernel/perf_event_paranoid" }

--- As `counted.as_nobody`, at one level of kernel.perf_event_paranoid. Only a guest's is ours to change.
function nobody.at_level(level, source, options)
  needs.root()
  needs.program("setpriv")
  local before = file.integer(nobody.PARANOID)
  if before == level then
    return counted.as_nobody(source, options)
  end
  needs.that(os.getenv("PERFBPF_EMULATED"), "kernel.perf_event_paranoid = " .. level)
  local _ <close> =
    setmetatable({}, { __close = function() file.write(nobody.PARANOID, tostring(before)) end })
  assert(file.write(nobody.PARANOID, tostring(level)))
  return counted.as_nobody(source, options)
end

--- At the usual level, with `PROGRAM` naming a copy of a workload that the user can run. Notes are not
--- printed as they come. Fails unless the script succeeds, and gives its output.
function nobody.with_workload(name, source)
  local directory <close> = support.directory()
  local path = support.quote(directory.path)
  support.shell(("cp %s %s && chmod -R a+rX %s"):format(support.quote(support.workload(name)), path, path))
  local output, status = nobody.at_level(2,
    ("local PROGRAM = %q function pb.on_note() end\n%s"):format(directory.path .. "/" .. name, source))
  assert(status == 0, output)
  return output
end

return nobody
