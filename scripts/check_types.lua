-- check_types.lua SERVER FILE...: runs lua-language-server over lua/, and fails if it finds
-- fault with any of the files.
local support = require "spec.support"

local server = arg[1]
local wanted = {}
for index = 2, #arg do
  wanted[arg[index]] = true
end

-- The server's own definitions go outside the checkout: it would ignore them under build/.
local function run_server()
  local work <close> = support.directory()
  return support.shell(("%s --check . --checklevel Warning --check_format pretty "
    .. "--logpath %s/log --metapath %s/meta"):format(server, work.path, work.path))
end

local output, status = run_server()
output = output:gsub("\27%[[%d;]*m", ""):gsub("[^\n\r]*\r", "")
if not output:find("Diagnosis complete") then
  io.stderr:write(output, ("%s did not finish (status %d)\n"):format(server, status))
  os.exit(1)
end

local faults, shown = 0, false
for line in output:gmatch("[^\n]+") do
  local path = line:match("^(%S+%.lua):%d+:%d+ ")
  if path then
    shown = wanted[path]
    faults = faults + (shown and 1 or 0)
  end
  if shown and not line:find("Diagnosis complete") then
    print(line)
  end
end
if faults > 0 then
  io.stderr:write(("%s: %d problems\n"):format(server, faults))
  os.exit(1)
end
