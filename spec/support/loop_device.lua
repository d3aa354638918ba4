local needs = require "spec.support.needs"
local support = require "spec.support"

--- Makes a disk of 1 MiB from a file in the directory, for `local disk <close>`; `disk.path` names it.
return function(directory)
  needs.program("losetup")
  local output, status = support.shell(("cd %s && truncate -s 1M disk && device=$(losetup -f) "
    .. "&& losetup $device disk && echo $device"):format(directory))
  needs.that(status == 0, "a loop device")
  local path = output:match("[^\n]+")
  return setmetatable({ path = path }, { __close = function() support.shell("losetup -d " .. path) end })
end
