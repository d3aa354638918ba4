local errno = require "perfbpf.util.errno"
local made = require "spec.support.perf_data"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local property = require "spec.support.property"
local recordings = require "spec.support.recordings"
local support = require "spec.support"
local varied_recordings = require "spec.support.varied_recordings"

local PARTS =
  { records = made.samples(20), features = { [3] = made.text("shop"), [6] = made.text("x86_64") } }
local FILE, PIPE = made.file(PARTS), made.pipe(PARTS)
local SAMPLE_SIZE, DATA_AT = #PARTS.records[1], ("<i8"):unpack(FILE, 41)

local function with_word(bytes, offset, value)
  return bytes:sub(1, offset) .. made.words(value) .. bytes:sub(offset + 9)
end

local function file_of_one_tick(tracing)
  return made.file {
    events = { { attr = made.TICK, ids = { 1 } } }, features = { [1] = tracing },
    records = { made.sample { time = 1, rest = ("<I4i8i4"):pack(12, 0, -3) } },
  }
end

local function refusal_of(bytes, options)
  local scratch <close> = recordings.scratch()
  local message, code = support.refusal(pb.read(scratch:save(bytes), options))
  support.contains(message, scratch.data)
  return message, code
end

describe("a file that is no recording", function()
  for cause, bytes in pairs {
    ["it is empty"] = "", ["it is no perf.data file"] = "# Samples: 14 of event 'cycles'\n",
    ["the other byte order"] = "2ELIFREP" .. FILE:sub(9), ["gzip; unpack it"] = "\x1f\x8b\8" .. FILE,
    ["zstd; unpack it"] = "\x28\xb5\x2f\xfd" .. FILE, ["git lfs pull"] = "version https://git-lfs/spec/v1\n",
    ["UTF-16"] = "\xff\xfe" .. PIPE:gsub(".", "%0\0"),
    ["perf stat report"] = made.file { records = PARTS.records, features = { [19] = "" } },
    ["without --threads"] = made.file { records = PARTS.records, features = { [24] = made.words(1) } },
    ["do not say their event"] = made.file {
      events = {
        { attr = made.attr { sample_type = "ip" }, ids = { 1 } }, { attr = made.attr {}, ids = { 2 } },
      },
    },
  } do
    it("is refused with its cause: " .. cause, function()
      local message, code = refusal_of(bytes)
      support.contains(message, cause)
      assert.equal(errno.EPROTO, code)
    end)
  end

  it("is refused by the tools too, as are a directory and a file that is not there", function()
    local scratch <close> = recordings.scratch()
    for _, open in ipairs {
      pb.read, function(path) return pb.profile { file = path } end,
      function(path) return pb.memory { file = path } end,
    } do
      assert.equal(errno.ENOENT, select(2, support.refusal(open(scratch.data))))
      support.contains(support.refusal(open(scratch.path)), "directory")
      support.contains(support.refusal(open("/dev/zero")), "no perf.data file")
    end
  end)

  it("is refused in a pipe when it was written as a file", function()
    local scratch <close> = recordings.scratch()
    local output =
      scratch:lua('print(pb.read "-")', ("sh -c 'cat %s | \"$@\"' sh"):format(scratch:save(FILE)))
    support.contains(output, "give the file's path, or record with -o -")
  end)
end)

describe("a recording that is cut short", function()
  it("is refused, or gives its whole records and a note, wherever the cut is", function()
    local scratch <close> = recordings.scratch()
    for size = 0, #FILE - 1 do
      local path = scratch:save(FILE:sub(1, size))
      if size < DATA_AT then
        assert.matches(size == 0 and "empty" or "cut short", (support.refusal(pb.read(path))))
      else
        local got = recordings.read(path)
        assert.equal(math.min((size - DATA_AT) // SAMPLE_SIZE, 20), #got.samples)
        support.contains(got.notes, "cut short")
      end
    end
  end)

  it("says at which byte a pipe's records end", function()
    local scratch <close> = recordings.scratch()
    local got = recordings.read(scratch:save(PIPE:sub(1, -2)))
    assert.equal(19, #got.samples)
    support.contains(got.notes, "cut short", "at byte " .. #PIPE - SAMPLE_SIZE)
  end)

  it("is read to its end when perf was killed before it wrote its size", function()
    local scratch <close> = recordings.scratch()
    local got = recordings.read(scratch:save(with_word(made.file { records = PARTS.records }, 48, 0)))
    assert.equal(20, #got.samples)
    support.contains(got.notes, "its recorder was killed")
  end)

  it("is refused under strict, by a tool even when only its records show it", function()
    support.contains(refusal_of(FILE:sub(1, DATA_AT + 50), { strict = true }), "cut short")
    local scratch <close> = recordings.scratch()
    local target = { file = scratch:save(PIPE:sub(1, -2)) }
    support.contains(support.refusal(pb.profile(target, { strict = true })), "cut short")
    support.contains(assert(pb.profile(target)), "19 samples", "cut short")
  end)

  it("gets a note when that happens while it is read", function()
    local scratch <close> = recordings.scratch()
    local reader <close> = assert(pb.read(scratch:save(made.file { records = made.samples(50000) })))
    scratch:save("")
    for _ in reader:records() do end
    assert.is_true(reader:stats().records < 50000)
    support.contains(table.concat(reader.notes), "cut short")
  end)
end)

describe("a damaged recording", function()
  it("is read up to a record that has no size", function()
    local scratch <close> = recordings.scratch()
    local at = DATA_AT + 5 * SAMPLE_SIZE
    local got = recordings.read(scratch:save(with_word(FILE, at, made.SAMPLE)))
    assert.equal(5, #got.samples)
    support.contains(got.notes, "is damaged at byte " .. at)
  end)

  it("gives a record that is too short for its type to no callback but that of unknown ones", function()
    local scratch <close> = recordings.scratch()
    local records = { made.record(made.MMAP2, made.words(1)), made.record(made.SAMPLE, made.words(1)) }
    local reader <close> = assert(pb.read(scratch:save(made.file { records = records })))
    local types = {}
    reader:on("mmap2", error):on("sample", error)
    reader:on("unknown", function(record) types[#types + 1] = record.type end):poll()
    assert.same({ made.MMAP2, made.SAMPLE }, types)
    assert.same({ 0, 1 }, { assert(pb.profile { file = scratch.data }).samples, #reader.notes })
  end)

  it("is refused or noted, within 64 MiB, whichever size in it is absurd", function()
    needs.no_sanitizers()
    local scratch <close> = recordings.scratch()
    local table_at, count = DATA_AT + 20 * SAMPLE_SIZE, 0
    for _, offset in ipairs { 8, 16, 24, 32, 40, 48, DATA_AT - 16, DATA_AT - 8, table_at, table_at + 8 } do
      for _, size in ipairs { -1, 1 << 31, 1 << 40, math.maxinteger, math.mininteger } do
        count = count + 1
        scratch:save(with_word(FILE, offset, size), tostring(count))
      end
    end
    assert.equal("", scratch:lua(([[
      for name = 1, %d do
        local reader <close>, message = pb.read(HOME .. "/" .. name)
        for _ in reader and reader:records() or function() end do end
        local said = message or table.concat(reader.notes)
        if not (said:find("damaged") or said:find("cut short")) then print(name, said) end
      end]]):format(count), "prlimit --as=" .. (64 << 20)))
  end)

  for what, lay_out in pairs {
    ["many events share one long format"] = function()
      local events, fields = {}, ("field:int n;\toffset:8;\tsize:4;\tsigned:1;\n"):rep(250)
      for id = 1, 1000 do
        events[id] = { attr = made.TICK, ids = { id } }
      end
      return { events = events, features = { [1] = made.tracing("shop", fields, 8) } }
    end,
    ["a process with many mappings forks many times, and its last heir runs generated code"] = function()
      local records = {}
      for index = 1, 4000 do
        records[index] = made.mapping { addr = -index << 13 & 0xffffffff, len = 4096, path = "//anon" }
        local pid = 7 + index
        records[4000 + index] = made.side_band(7, ("<i4i4i4i4i8"):pack(pid, pid - 1, pid, pid - 1, 1), 1)
      end
      records[#records + 1] = made.sample { time = 2, tid = 4007, ip = 0xffffe000 }
      return { records = records }
    end,
    ["it lists build ids without end"] = function()
      local records = {}
      for index = 1, 1500 do
        records[index] = made.record(67, ("<i4c24c60000"):pack(-1, "id", ("%06d"):format(index):rep(9999)))
      end
      return { records = records }
    end,
  } do
    it("takes little memory when " .. what, function()
      needs.no_sanitizers()
      local scratch <close> = recordings.scratch()
      scratch:save(made.pipe(lay_out()))
      assert.matches("^%d+\n$",
        scratch:lua("print(assert(pb.profile { file = DATA }).samples)", "prlimit --as=" .. (100 << 20)))
    end)
  end

  local function assert_raises_nothing(scratch, bytes)
    local path = scratch:save(bytes)
    local reader <close>, message = pb.read(path)
    for _ in reader and reader:records() or function() end do end
    assert(reader and reader:done() or message:find(path, 1, true))
    for _, tool in ipairs { pb.profile, pb.memory } do
      local result, refusal = tool { file = path }
      assert.is_string(result and tostring(result) or refusal)
    end
  end

  it("raises no error in the reader or the tools, whichever bytes are changed", function()
    local scratch <close> = recordings.scratch()
    property.check(300, function()
      local bytes = property.pick(varied_recordings)
      for _ = 1, math.random(3) do
        bytes = with_word(bytes, math.random(8, #bytes - 8), property.pick { 0, -1, 1, math.random(0) })
      end
      return bytes
    end, function(bytes) assert_raises_nothing(scratch, bytes) end)
  end)

  it("raises no error wherever a NUL lies in a tracepoint's format", function()
    local scratch <close> = recordings.scratch()
    local tracing = made.tracing("shop", "field:int n;\toffset:8;\tsize:4;\tsigned:1;", 8)
    local function with_nul_at(at)
      return file_of_one_tick(tracing:sub(1, at - 1) .. "\0" .. tracing:sub(at + 1))
    end
    for at = tracing:find("shop"), #tracing do
      assert_raises_nothing(scratch, with_nul_at(at))
    end
    local got = recordings.read(scratch:save(with_nul_at(tracing:find("tick") + 1)))
    assert.equal(12, #got.samples[1].raw)
    support.contains(got.notes, "the recording lacks its format")
  end)

  for cause, field in pairs {
    ["its field n overlaps an earlier one"] = "field:int n;\toffset:1;\tsize:4;\tsigned:1;",
    ["unexpected line"] = "fiexd:int n;\toffset:8;\tsize:4;\tsigned:1;",
  } do
    it("gives a tracepoint's bytes, and a note, for a format that cannot be right: " .. cause, function()
      local scratch <close> = recordings.scratch()
      local got = recordings.read(scratch:save(file_of_one_tick(made.tracing("shop", field, 8))))
      assert.equal(12, #got.samples[1].raw)
      support.contains(got.notes, "shop:tick", cause)
      support.contains(support.refusal(pb.read(scratch.data, { strict = true })), cause)
    end)
  end

  it("keeps its text away from the terminal", function()
    local scratch <close> = recordings.scratch()
    local path = scratch:save(made.file {
      features = { [3] = made.text("\27[2Jhost") },
      records = {
        made.mapping { addr = 0x1000, len = 0x1000, path = "/\27[2Jfile" },
        made.side_band(made.COMM, ("<i4i4c8"):pack(7, 7, "\27[2J"), 0), made.sample { time = 1 },
      },
    })
    local reader <close> = assert(pb.read(path))
    local printed = tostring(reader.recording) .. tostring(assert(pb.profile { file = path }))
    support.contains(printed, "host", "file")
    assert.is_nil(printed:find("\27"))
  end)
end)
