-- parallel.lua [--serial] [FLAG...] -- [SPEC...]: runs the suite in the stages of stages.lua, or in one lane,
-- and reports as one busted does. The flags are busted's.
local pb = require "perfbpf"
local results = require "spec.support.results"
local stages = require "spec.support.stages"
local support = require "spec.support"

local is_serial = arg[1] == "--serial" and table.remove(arg, 1)
local flags, roots = {}, nil
for _, word in ipairs(arg) do
  if word == "--" and not roots then
    roots = {}
  else
    table.insert(roots or flags, roots and support.quote(word) or word)
  end
end

local function spec_files()
  local places = roots and roots[1] and table.concat(roots, " ") or "spec"
  local listing, status = support.shell(("find %s -name '*_spec.lua'"):format(places))
  local files = {}
  for file in assert(status == 0 and listing, listing):gmatch("[^\n]+") do
    files[#files + 1] = file
  end
  table.sort(files)
  return files
end

local Lane = {}
Lane.__index = Lane

--- A probe on a library is set in every process that maps its file, and a return probe changes their stacks.
--- So each lane runs on a copy of libc, which is what "libc" then means in its tests' probes.
local function library_path_with_own_libc(directory)
  local maps <close> = assert(io.open("/proc/self/maps"))
  local libc = assert(maps:read("a"):match("(/[^\n]*/libc[.-][^/\n]+)\n"), "no C library is mapped")
  local copy = directory .. "/libc.so.6"
  local output, status = support.shell(("install -D %s %s"):format(support.quote(libc), support.quote(copy)))
  assert(status == 0, output)
  local inherited = os.getenv("LD_LIBRARY_PATH") or ""
  return inherited == "" and directory or directory .. ":" .. inherited
end

local function open_lane(files, is_nice, stem)
  local lane = { files = files, log = stem .. ".log", results = stem .. ".results", shown = 0 }
  local niceness = is_nice and 10 or 0
  local words = { "nice", "-n", niceness, support.LUA, "spec/support/busted.lua", "-Xoutput", "lane" }
  table.move(flags, 1, #flags, #words + 1, words)
  table.move(files, 1, #files, #words + 1, words)
  for _, path in ipairs { lane.log, lane.results } do
    assert(io.open(path, "w")):close()
  end
  lane.child = assert(pb.spawn(words, {
    stdin = "/dev/null", stdout = lane.log, stderr = lane.log,
    env = { PERFBPF_RESULTS = lane.results, LD_LIBRARY_PATH = library_path_with_own_libc(stem) },
  }))
  return setmetatable(lane, Lane)
end

--- Prints its new lines. Only whole ones, until it has ended, so that lanes do not mix within a line.
function Lane:show(has_ended)
  local log <close> = assert(io.open(self.log))
  log:seek("set", self.shown)
  local text = log:read("a")
  text = has_ended and text or text:match("^.*\n") or ""
  self.shown = self.shown + #text
  io.stdout:write(text, text:find("[^\n]$") and "\n" or ""):flush()
end

--- Its results. A lane has failed, even if none of its tests did, if it did not get to its end, or if its
--- process failed after that, as it does for a leak under the sanitizers.
function Lane:finish()
  local status = self.child.exit_code
  self.child:close()
  self:show(true)
  local list, is_whole = results.read(self.results)
  local with_status = status and ", with exit status " .. status or ""
  if not is_whole then
    list[#list + 1] = {
      status = "failed", file = self.files[1], name = "and the files after it in its lane",
      message = "busted stopped before the end" .. with_status,
    }
  elseif status ~= 0 and select(2, results.tally(list)) then
    list[#list + 1] = {
      status = "failed", file = "spec", name = "the lane that starts with " .. self.files[1],
      message = "busted failed after its last test" .. with_status,
    }
  end
  return list
end

--- Adds a stage's results to the list, and tells whether to go on.
local function run_stage(stage, stem, all)
  local lanes, items = {}, {}
  for position, files in ipairs(stage) do
    if files[1] then
      lanes[#lanes + 1] = open_lane(files, position > 1, stem .. position)
      items[#lanes] = lanes[#lanes].child
    end
  end
  if not lanes[1] then
    return true
  end
  local function show()
    for _, lane in ipairs(lanes) do
      lane:show()
    end
  end
  local ending = assert(pb.run { pb.timer(0.5, show), table.unpack(items) })
  if ending ~= "exit" then -- a test that has changed a sysctl must get to put it back
    for _, child in ipairs(items) do
      child:kill("INT")
    end
    pb.run { timeout = 2, table.unpack(items) }
  end
  for _, lane in ipairs(lanes) do
    local list = lane:finish()
    table.move(list, 1, #list, #all + 1, all)
  end
  return ending == "exit"
end

local all, is_whole = {}, true
do
  local scratch <close> = support.directory()
  local files = spec_files()
  for index, stage in ipairs(is_serial and { { files } } or stages.of(files)) do
    is_whole = is_whole and run_stage(stage, ("%s/%d-"):format(scratch.path, index), all)
  end
end
for _, result in ipairs(all) do
  results.save(result)
end
results.explain(all)
local tally, succeeded = results.tally(all)
print(tally)
os.exit(succeeded and is_whole)
