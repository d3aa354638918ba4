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

-- Version 3.17 takes `return setmetatable(...)` to give the table in every position.
local function is_mistaken(problem)
  return problem:find("return value #[2-9].*%(return%-type%-mismatch%)\n%s*return setmetatable%(")
end

local faults = 0
local problems = ("\n" .. output):gsub("Diagnosis complete.*", "")
  :gsub("\n(%S+%.lua:%d+:%d+ )", "\0%1")
for path, rest in problems:gmatch("\0([^:]+)([^\0]*)") do
  if wanted[path] and not is_mistaken(rest) then
    faults = faults + 1
    print(path .. rest)
  end
end
if faults > 0 then
  io.stderr:write(("lua-language-server: %d problems\n"):format(faults))
  os.exit(1)
end
