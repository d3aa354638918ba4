-- What the specs of readers share. The workload takes steps, such as "fork calls 5".
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local producing = {
  PATH = support.workload("producer"),
  CALL = "syscalls:sys_enter_getpgid",
  FIRST_CALL = 0x40000000,
  REGION = 0x2000000000,
}

function producing.spawn(steps)
  local command = { producing.PATH }
  for word in steps:gmatch("%S+") do
    command[#command + 1] = word
  end
  return assert(pb.spawn(command))
end

--- A held workload, a set that samples each of its calls, and their reader. Closing it closes all.
function producing.calls(steps, open_options, reader_options, event)
  needs.tracepoints()
  local child = producing.spawn(steps)
  local set = assert(pb.open(event or { producing.CALL, sample_period = 1 }, child, open_options))
  local run = { child = child, set = set, reader = assert(set:reader(reader_options)) }
  return setmetatable(run, { __close = function()
    child:close()
    set:close()
  end })
end

--- The records that are ready, or only those of one kind.
function producing.take(reader, kind)
  local records = {}
  for record in reader:records() do
    records[#records + 1] = (not kind or record.kind == kind) and record or nil
  end
  return records
end

--- Which of the workload's calls each sample is, from 0.
function producing.numbers(samples)
  local numbers = {}
  for index, sample in ipairs(samples) do
    numbers[index] = sample.data.pid - producing.FIRST_CALL
  end
  return numbers
end

--- Has each record that is read cause two more, up to `total`, so that half of them wait at the
--- peak. Gives how many were read, and fills `times` with their `time` or `data.time`.
function producing.outrun(reader, produce, total, times)
  local produced = 1
  reader:on("sample", function(record)
    times[#times + 1] = record.time or record.data.time
    for _ = 1, math.min(2, total - produced) do
      produced = produced + 1
      produce()
    end
  end)
  produce()
  repeat until reader:poll() == 0
  return #times
end

function producing.range(first, last)
  local numbers = {}
  for number = first, last do
    numbers[#numbers + 1] = number
  end
  return numbers
end

return producing
