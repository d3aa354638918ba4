-- busted's output: a line for each file, then the reasons for skips, the failures and the counts.
-- PERFBPF_RESULTS names a file to append the results to. PERFBPF_ONLY names a file of results,
-- and restricts the run to the tests in it. With `-Xoutput lane`, parallel.lua prints the counts.
local busted = require "busted"
local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local results = require "spec.support.results"

local SIGNS = { passed = ".", failed = "F", skipped = "s" }
local STATUSES = { success = "passed", pending = "skipped", failure = "failed", error = "failed" }

local finished, file, running = {}, "", nil

local function show(text)
  io.stdout:write(text):flush()
end

local function finish(result)
  finished[#finished + 1] = result
  results.save(result)
  show(SIGNS[result.status])
end

local function full_name(name, parent)
  while parent and parent.descriptor ~= "file" do
    name = (parent.name or parent.descriptor) .. " " .. name
    parent = busted.parent(parent)
  end
  return name
end

local function on(channel, handler)
  busted.subscribe(channel, function(...)
    handler(...)
    return nil, true
  end)
end

local function on_problem(element, parent, message, trace)
  message = tostring(message or "") .. (trace and trace.traceback or "")
  if running then
    running.message = message
  else
    local name = element.descriptor == "after_each" and "after " .. finished[#finished].name
      or full_name(element.name or element.descriptor, parent)
    finish { status = "failed", file = file, name = name, message = message }
  end
end

local function record_needs()
  local that = needs.that
  function needs.that(condition, what)
    if running then
      running.needs = running.needs .. what .. "; "
    end
    return that(condition, what)
  end
end

local function restrict_to(path)
  local wanted = {}
  for _, result in ipairs(results.read(path)) do
    wanted[results.key(result)] = true
  end
  -- A block registers its tests as soon as it starts.
  local block
  for _, kind in ipairs { "file", "describe" } do
    on({ kind, "start" }, function(element) block = element end)
  end
  busted.subscribe({ "register", "it" }, function(name)
    return nil, wanted[results.key { file = file, name = full_name(name, block) }] == true
  end, { priority = 1 })
end

local function subscribe(is_lane)
  record_needs()
  on({ "file", "start" }, function(element)
    file = element.name
    show(file .. " ")
  end)
  on({ "file", "end" }, function() show("\n") end)
  on({ "test", "start" }, function(element, parent)
    local name = full_name(element.name, parent)
    running = { status = "started", file = file, name = name, needs = "" }
    results.save(running)
    running.start = core.now()
  end)
  on({ "test", "end" }, function(_, _, status)
    running.status, running.seconds = STATUSES[status], (core.now() - running.start) / 1e9
    running.message = running.message or "pending"
    finish(running)
    running = nil
  end)
  on({ "pending" }, function(_, _, message)
    running.message = tostring(message):gsub("^.-:%d+: ", "")
  end)
  on({ "failure" }, on_problem)
  on({ "error" }, on_problem)
  on({ "suite", "end" }, function()
    if is_lane then
      results.save_end()
    else
      results.explain(finished)
      print((results.tally(finished)))
    end
  end)
  if os.getenv("PERFBPF_ONLY") then
    restrict_to(os.getenv("PERFBPF_ONLY"))
  end
end

return function(options)
  return { subscribe = function() subscribe(options.arguments[1] == "lane") end }
end
