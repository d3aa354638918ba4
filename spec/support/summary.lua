-- summary.lua [--hardware] FILE...: prints the failures and counts in each file of results, then
-- the total. With --hardware, a hardware test that ran in none of them is a failure too.
local results = require "spec.support.results"

local checks_hardware = arg[1] == "--hardware"
local all, lines = {}, {}

local function add(name, list)
  print("== " .. name)
  results.explain(list)
  lines[#lines + 1] = ("%-16s %s"):format(name, results.tally(list))
  table.move(list, 1, #list, #all + 1, all)
end

local function hardware_tests_never_run()
  local ran, missed = {}, {}
  for _, result in ipairs(all) do
    ran[results.key(result)] = ran[results.key(result)] or result.status ~= "skipped"
  end
  for _, result in ipairs(all) do
    if not ran[results.key(result)] and results.is_hardware_test(result) then
      ran[results.key(result)] = true
      missed[#missed + 1] = {
        status = "failed", file = result.file, name = result.name,
        message = "this hardware test was skipped everywhere",
      }
    end
  end
  return missed
end

for index = checks_hardware and 2 or 1, #arg do
  add(arg[index]:match("([^/]*)%.%a+$"), results.read(arg[index]))
end
local missed = checks_hardware and hardware_tests_never_run() or {}
if #missed > 0 then
  add("never run", missed)
end
local total, succeeded = results.tally(all)
print("\n" .. table.concat(lines, "\n") .. "\n" .. total)
os.exit(succeeded)
