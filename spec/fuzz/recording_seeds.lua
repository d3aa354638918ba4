-- recording_seeds.lua FOLDER: writes first inputs for the fuzzer of recordings there, and prints their paths,
-- with those of the small recordings in the reference data.
local made = require "spec.support.perf_data"
local support = require "spec.support"

local words, BASE = made.words, 0x400000

local function sample(time, rest)
  return made.record(made.SAMPLE, words(BASE + 8, 7 << 32 | 7, time) .. rest, 2)
end

local RECORDS = {
  made.mapping { addr = BASE, len = 4096, path = "/bin/sh", build_id = "abcdef01" },
  made.mapping { pid = -1, addr = -BASE, len = 4096, pgoff = -BASE, path = "[kernel.kallsyms]_text" },
  made.side_band(made.COMM, ("<i4i4c8"):pack(7, 7, "sh"), 1),
  sample(3, words(BASE, 1, 4, -128, -5, -640, 77, 90, 0x10268100142)),
  made.side_band(22, words(77, 1, BASE), 4),
  made.ROUND, made.side_band(made.LOST, words(1, 5), 5),
  sample(6, words(BASE, 1, 2, -512, BASE, 90, 0x10268100142)), made.ROUND,
}
local PRECISE = made.attr { "cycles", more = "addr|callchain|weight|data_src", defer_callchain = true }
local GROUPED = made.attr { more = "read", read_format = "group|id" }

local SEEDS = {
  { events = { { attr = PRECISE, ids = { 1 } } }, records = RECORDS,
    features = { [6] = made.text("x86_64") } },
  { events = { { attr = PRECISE, ids = { 1 } } }, records = made.compressed(RECORDS, 200) },
  { events = { { attr = GROUPED, ids = { 1 } }, { attr = GROUPED, ids = { 2 } } },
    records = { sample(1, words(1, 2, 100, 1, 3, 2)) } },
  { events = { { attr = made.attr { type = 2, config = 99999, more = "raw" }, ids = { 1 } } },
    records = { sample(1, words(1) .. ("<I4i8i4"):pack(12, 0, -3)) },
    features = { [1] = made.tracing("shop", "field:int n;\toffset:8;\tsize:4;\tsigned:1;", 8) } },
  { events = { { ids = { 1 },
      attr = made.attr { more = "regs_user|stack_user", sample_regs_user = 7 << 6,
        sample_stack_user = 16 } } },
    records = { RECORDS[1], sample(1, words(1, 2, 0x7008, 0x7000, BASE, 16, 0x7008, BASE, 16)) } },
}

for index, parts in ipairs(SEEDS) do
  for _, form in ipairs { "file", "pipe" } do
    local path = ("%s/seed-%s-%d"):format(arg[1], form, index)
    assert(io.open(path, "wb")):write(made[form](parts)):close()
    print(path)
  end
end
io.write((support.shell("find ../shared/recordings -name 'perf.data.*' -size -32k 2>/dev/null")))
