-- recording_seeds.lua FOLDER: writes first inputs for the fuzzer of recordings there, and prints their paths,
-- with those of the small recordings in the reference data.
local support = require "spec.support"
local varied_recordings = require "spec.support.varied_recordings"

for index, bytes in ipairs(varied_recordings) do
  local path = ("%s/seed-%d"):format(arg[1], index)
  assert(io.open(path, "wb")):write(bytes):close()
  print(path)
end
io.write((support.shell("find ../shared/recordings -name 'perf.data.*' -size -32k 2>/dev/null")))
