-- What perf records here and now, read by pb.read and by the tools.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local recordings = require "spec.support.recordings"
local support = require "spec.support"

local PRODUCER, MARK = support.workload("producer"), 0x40000000
local CALLS = "-e syscalls:sys_enter_getpgid -m 2048 -- " .. PRODUCER

local function assert_calls(samples, threads, count)
  local next_of, last_time, found = {}, 0, 0
  for _, sample in ipairs(samples) do
    assert(sample.data.pid == (next_of[sample.tid] or MARK) and sample.time >= last_time, tostring(sample))
    next_of[sample.tid], last_time = sample.data.pid + 1, sample.time
  end
  for _, stop in pairs(next_of) do
    found = found + (stop == MARK + count and 1 or 0)
  end
  assert.same({ threads, threads * count }, { found, #samples })
end

for _, perf in ipairs(recordings.perfs()) do
  local function record(scratch, arguments, output)
    needs.root()
    scratch:run(("%s record -q --no-bpf-event -o %s %s")
      :format(perf.command(), output or scratch.data, arguments))
    return scratch.data
  end

  describe("a recording by " .. perf.name, function()
    for form, arguments in pairs { ["in a file"] = "", ["compressed"] = "-z " } do
      it("has every call of each thread, in order, " .. form, function()
        needs.tracepoints()
        local scratch <close> = recordings.scratch()
        needs.that(arguments == "" or scratch:run(perf.command() .. " -vv"):find("zstd: %[ on"),
          "perf with zstd")
        local read = recordings.read(record(scratch, arguments .. CALLS .. " threads 2 calls 10000"))
        assert_calls(read.samples, 2, 10000)
        assert.same({ "syscalls:sys_enter_getpgid", "" }, { read.samples[1].event, read.notes })
      end)
    end

    it("has them through a pipe, while perf runs", function()
      needs.tracepoints()
      local scratch <close> = recordings.scratch()
      scratch:run("mkfifo " .. scratch.data)
      local recorder <close> =
        assert(pb.spawn { "sh", "-c", ("%s unshare -m %s record -q --no-bpf-event -o - %s "
        .. "threads 2 calls 10000 >%s"):format(scratch.prefix, perf.command(), CALLS, scratch.data) })
      assert(recorder:start())
      local read = recordings.read(scratch.data)
      assert_calls(read.samples, 2, 10000)
      assert.same({ "syscalls:sys_enter_getpgid", "" }, { read.samples[1].event, read.notes })
    end)

    it("has the samples that perf script finds, with several events, chains and addresses", function()
      local scratch <close> = recordings.scratch()
      local path = record(scratch, "-g -d -e cpu-clock,page-faults/period=3/ -- " .. PRODUCER
        .. " fork pages 300 spin 10")
      local read, compared = recordings.compare(scratch, perf.command(), path)
      assert.equal("tid,time,period,event,addr,data_src,ip", compared)
      assert.is_true(#read.samples > 200)
    end)

    it("has the samples that perf script finds in a group that its leader reads", function()
      local scratch <close> = recordings.scratch()
      local path =
        record(scratch, "-i -e '{cpu-clock,page-faults}:S' -- " .. PRODUCER .. " pages 3000 spin 10")
      support.contains(table.concat(support.column(
        recordings.compare(scratch, perf.command(), path).samples, "event")), "page-faults", "cpu-clock")
    end)

    it("has the newest calls of a ring that was overwritten, oldest first", function()
      needs.tracepoints()
      local scratch <close> = recordings.scratch()
      local samples = recordings.read(record(scratch,
        "--overwrite -e syscalls:sys_enter_getpgid -m 16 -- " .. PRODUCER .. " cpu 0 calls 5000")).samples
      assert.is_true(#samples > 100)
      for index, sample in ipairs(samples) do
        assert.equal(MARK + 5000 - #samples + index - 1, sample.data.pid)
      end
    end)

    it("gives exact stacks by frame pointers, with the kernel's names from perf's cache", function()
      local scratch <close> = recordings.scratch()
      record(scratch, "-g -c 1 -e page-faults -- " .. profiles.PROGRAM .. " faults 100")
      local folded = scratch:lua "io.write(assert(pb.profile { file = DATA }):folded())"
      assert.matches("\nprofiled;[^\n]*main;faults;touch_many 300\n", "\n" .. folded)
      assert.matches("load_elf_binary", folded)
    end)

    it("gives exact stacks by DWARF, through the C library", function()
      needs.libdw()
      local scratch <close> = recordings.scratch()
      local path = record(scratch, "--call-graph dwarf -m 1024 -c 1 -e page-faults:u -- "
        .. support.workload("unwound") .. " sorted")
      local profile = assert(pb.profile { file = path })
      assert.equal(40, profiles.weight_in(profile, "^unwound;_start;.*main;.*qsort.*;touch$"))
    end)

    it("gives the faults of each variable to pb.memory", function()
      local scratch <close> = recordings.scratch()
      local command = { support.workload("touched"), "globals", "1" }
      local path = record(scratch, "-d -c 1 -e page-faults:u -- " .. table.concat(command, " "))
      local function largest_variable(result)
        for _, row in ipairs(result:rows("symbol")) do
          if not row.unnamed then
            return { row.name, row.samples }
          end
        end
      end
      local live = assert(largest_variable(assert(pb.memory("page-faults:u", { command = command }))))
      assert.same(live, largest_variable(assert(pb.memory({ file = path }, { strict = true }))))
      record(scratch, "-d -F 1000 -e page-faults:u -- " .. table.concat(command, " "))
      support.contains(assert(pb.memory { file = path }), "the shares are of samples and not of events")
    end)
  end)
end
