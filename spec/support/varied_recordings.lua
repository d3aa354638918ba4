-- The bytes of small recordings, as files and as pipes, that between them reach most of the reader.
local made = require "spec.support.perf_data"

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

local PARTS = {
  { events = { { attr = PRECISE, ids = { 1 } } }, records = RECORDS,
    features = { [6] = made.text("x86_64") } },
  { events = { { attr = PRECISE, ids = { 1 } } }, records = made.compressed(RECORDS, 200) },
  { events = { { attr = GROUPED, ids = { 1 } }, { attr = GROUPED, ids = { 2 } } },
    records = { sample(1, words(1, 2, 100, 1, 3, 2)) } },
  { events = { { attr = made.TICK, ids = { 1 } } },
    records = { sample(1, words(1) .. ("<I4i8i4"):pack(12, 0, -3)) },
    features = { [1] = made.tracing("shop", "field:int n;\toffset:8;\tsize:4;\tsigned:1;", 8) } },
  { events = { { ids = { 1 },
      attr = made.attr { more = "regs_user|stack_user", sample_regs_user = 7 << 6,
        sample_stack_user = 16 } } },
    records = { RECORDS[1], sample(1, words(1, 2, 0x7008, 0x7000, BASE, 16, 0x7008, BASE, 16)) } },
}

local recordings = {}
for _, parts in ipairs(PARTS) do
  table.insert(recordings, made.file(parts))
  table.insert(recordings, made.pipe(parts))
end

return recordings
