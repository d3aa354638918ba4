-- Runs before the suite: keeps notes off the terminal, and fails any test that leaks.
local busted = require "busted"
local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"

pb.on_note = function() end

local preambles = {}

-- busted cannot skip from before_each, so these functions run as the start of the test itself.
function needs.in_each_test(preamble)
  busted.before_each(function() preambles[#preambles + 1] = preamble end)
end

busted.subscribe({ "test", "start" }, function(test)
  local body, due = test.run, preambles
  needs.skip, preambles = test.env and test.env.pending or error, {}
  function test.run()
    for _, preamble in ipairs(due) do
      preamble()
    end
    body()
  end
  return nil, true
end)

local function kernel_resources()
  local held = {}
  for _, fd in ipairs(assert(core.list_directory("/proc/self/fd"))) do
    local target = core.read_link("/proc/self/fd/" .. fd)
    if target then
      held[("descriptor %s (%s)"):format(fd, target)] = true
    end
  end
  for line in io.lines("/proc/self/maps") do
    if line:find("anon_inode:", 1, true) then
      held["mapping " .. line] = true
    end
  end
  return held
end

local before

local function leaked()
  local names = {}
  for name in pairs(kernel_resources()) do
    names[#names + 1] = not before[name] and name or nil
  end
  return names
end

-- Garbage that piles up over many tests makes every fork slow.
local MOST_KIB_KEPT = 24 << 10

busted.before_each(function()
  if collectgarbage("count") > MOST_KIB_KEPT then
    collectgarbage()
  end
  before = kernel_resources()
end)

busted.after_each(function()
  -- A finalizer may free the last reference to another handle, hence two collections.
  for _ = 1, 2 do
    if #leaked() > 0 then
      collectgarbage()
    end
  end
  local names = leaked()
  assert(#names == 0, "the test leaked: " .. table.concat(names, ", "))
end)
