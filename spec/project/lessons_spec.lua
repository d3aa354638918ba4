-- The statements in docs/coming-from.md, on a workload with known answers. With PERFBPF_BPFTRACE set,
-- bpftrace must give the same answers.
local loop_device = require "spec.support.loop_device"
local needs = require "spec.support.needs"
local pages = require "spec.support.pages"
local support = require "spec.support"

local quote = support.quote

--- Each statement by the start of its comment, such as "6" or "6, without kprobes".
local function read_statements()
  local statements = {}
  for _, block in ipairs(pages.blocks("docs/coming-from.md")) do
    if block.language == "sh" then
      for label, statement in (block.code .. "\n"):gmatch("# ([^.]+)[^\n]*\n(.-)\n\n") do
        statements[label] = statement
      end
    end
  end
  return statements
end

-- What follows reads the reports of both tools.

local function integer(digits, suffix)
  return tonumber((digits:gsub(",", ""))) << ({ [""] = 0, K = 10, M = 20, G = 30 })[suffix or ""]
end

local function lines(output)
  local list = {}
  for line in output:gmatch("[^\n]+") do
    list[#list + 1] = line
  end
  return list
end

--- The counts of the buckets that hold anything, by their lower bounds.
local function buckets(output)
  local counts = {}
  for low, suffix, count in output:gmatch("\n%[(%d[%d,]*)([KMG]?)[^|\n]-[%])] +(%d+) |") do
    counts[integer(low, suffix)] = count ~= "0" and tonumber(count) or nil
  end
  return counts
end

local function count_of(output, key)
  return tonumber(("\n" .. output):match("[\n[:]" .. key .. "%]?:? +(%d+)\n"))
end

--- How many of the counted stacks have a function whose name holds the word, and how many there are in all.
local function stacks_through(output, word)
  local through, all = 0, 0
  local function add(frames, count)
    through, all = through + (frames:find(word, 1, true) and count or 0), all + count
  end
  for frames, count in output:gmatch("@(%b[]): (%d+)") do
    add(frames, tonumber(count))
  end
  for count, frames in (output:gsub("\n    ", " ")):gmatch("%f[^\n\0](%d+)([^\n]*)") do
    add(frames, tonumber(count))
  end
  return through, all
end

local function timed_reads(output, name)
  local total = 0
  for low, count in pairs(buckets(output:match(name .. "(.*)") or "")) do
    assert(low >= 16 and low < 1 << 32, output)
    total = total + count
  end
  return total
end

local function timing_program(entry, exit)
  return ("%s /OURS/ { @start[tid] = nsecs; } %s /@start[tid]/ { @[comm] = hist(nsecs - @start[tid]); "
    .. "delete(@start[tid]); }"):format(entry, exit)
end

local LINEAR_SIZES = { [0] = 4, [600] = 5, [2000] = 2 }

--- `answer` reduces a report to what is known, which is `expected`. In `bpftrace`, OURS is true of the
--- workload alone. `mode` is the workload's.
local LESSONS = {
  { "2", bpftrace = 'BEGIN { printf("hello world\\n"); }', answer = lines, expected = { "hello world" } },
  {
    "3", bpftrace = 'tracepoint:syscalls:sys_enter_openat /OURS/ { printf("%s\\t%s\\n", comm, '
      .. "str(args->filename)); }",
    answer = function(output, name) return lines((output:gsub(name, "NAME"))) end,
    expected = { "NAME\t/dev/zero", "NAME\t/dev/null" },
  },
  {
    "4", bpftrace = "tracepoint:raw_syscalls:sys_enter /OURS/ { @[comm] = count(); }",
    answer = count_of, expected = 2 + 11 + 4 + 3 * 3 + 1,
  },
  {
    "5", bpftrace = "tracepoint:syscalls:sys_exit_read /OURS/ { @ = hist(args->ret); }",
    answer = buckets, expected = { [0] = 1, [64] = 3, [512] = 5, [4096] = 2 },
  },
  {
    "6", kprobes = true, bpftrace = "kretprobe:vfs_read /OURS/ { @ = lhist(retval, 0, 2000, 200); }",
    answer = buckets, expected = LINEAR_SIZES,
  },
  {
    "6, without kprobes",
    bpftrace = "tracepoint:syscalls:sys_exit_read /OURS/ { @ = lhist(args->ret, 0, 2000, 200); }",
    answer = buckets, expected = LINEAR_SIZES,
  },
  {
    "7", kprobes = true, bpftrace = timing_program("kprobe:vfs_read", "kretprobe:vfs_read"),
    answer = timed_reads, expected = 11,
  },
  {
    "7, without kprobes",
    bpftrace = timing_program("tracepoint:syscalls:sys_enter_read", "tracepoint:syscalls:sys_exit_read"),
    answer = timed_reads, expected = 11,
  },
  {
    "8", bpftrace = "tracepoint:sched:sched* /OURS/ { @[probe] = count(); }",
    answer = function(output)
      local counts = {}
      for _, event in ipairs { "process_fork", "process_wait", "process_exit", "wakeup_new" } do
        counts[event] = count_of(output, "sched:sched_" .. event)
      end
      return counts
    end,
    expected = { process_fork = 3, process_wait = 3, process_exit = 4, wakeup_new = 3 },
  },
  {
    "9", needs = needs.real_speed, mode = "spin", bpftrace = "profile:hz:99 /OURS/ { @[kstack] = count(); }",
    answer = function(output)
      local through, all = stacks_through(output, "getrandom")
      return { about_30_samples = all >= 15 and all <= 60, mostly_in_getrandom = through > all * 0.7 }
    end,
    expected = { about_30_samples = true, mostly_in_getrandom = true },
  },
  {
    "10", bpftrace = "tracepoint:sched:sched_switch /OURS/ { @[kstack] = count(); }",
    answer = function(output)
      -- Being preempted on the way into a sleep is a switch too.
      return (stacks_through(output:gsub("%f[%w_]schedule[+%d]*%s+do_nanosleep", "asleep"), "asleep"))
    end,
    expected = 4,
  },
  {
    "11", mode = "disk", bpftrace = "tracepoint:block:block_rq_issue /OURS/ { @ = hist(args->bytes); }",
    answer = buckets, expected = { [4096] = 3, [65536] = 2 },
  },
  {
    "12", kprobes = true, needs = needs.btf,
    bpftrace = 'kprobe:vfs_open /OURS/ { printf("%s\\n", str(((struct path *)arg0)->dentry->d_name.name)); }',
    answer = lines, expected = { "zero", "null" },
  },
  {
    "12, without kprobes", needs = needs.btf,
    bpftrace = "tracepoint:syscalls:sys_exit_openat /OURS/ { $file = *(curtask->files->fdt->fd + args->ret); "
      .. 'printf("%s\\n", str($file->f_path.dentry->d_name.name)); }',
    answer = lines, expected = { "zero", "null" },
  },
}

--- Gives standard output.
local function run(command)
  local scratch <close> = support.directory()
  local output, status = support.shell(("PATH=%s/bin:$PATH; %s 2>%s/errors || { cat %s/errors; exit 1; }")
    :format(support.BUILD, command, scratch.path, scratch.path))
  assert(status == 0, output)
  return output
end

--- As `run`, with tracefs mounted for that command alone. Only perfbpf does without.
local function run_with_tracefs(command)
  return run("unshare -m sh -c " .. quote("[ -e /sys/kernel/tracing/events ] "
    .. "|| mount -t tracefs tracefs /sys/kernel/tracing; exec " .. command))
end

local function needs_bpftrace()
  needs.that(os.getenv("PERFBPF_BPFTRACE"), "PERFBPF_BPFTRACE=1")
  needs.program("bpftrace")
end

-- Not needs.pmu, whose tests must run somewhere: no guest has bpftrace.
local function needs_kprobes_beside_bpftrace()
  local pmu <close> = io.open("/sys/bus/event_source/devices/kprobe")
  needs.that(pmu, "kprobes beside bpftrace")
end

--- `trace` takes the workload's command and the name that it will have, and gives a report.
local function check(lesson, trace)
  if lesson.needs then
    lesson.needs()
  end
  local scratch <close> = support.directory()
  local disk <close> = lesson.mode == "disk" and loop_device(scratch.path) or nil
  local name = "pupil" .. scratch.path:match("%w+$"):sub(-8)
  local words = { support.workload("lessons"), name }
  words[3], words[4] = lesson.mode, disk and disk.path
  local output = trace(table.concat(words, " "), name)
  assert.same(lesson.expected, lesson.answer(output, name), output)
end

local function system_calls_in(listing)
  local names = {}
  for name in listing:gmatch("syscalls:sys_enter_(%S+)") do
    names[name] = true
  end
  return names
end

describe("of the lessons,", function()
  local statements = read_statements()

  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
    needs.no_sanitizers()
  end)

  it("none on the page is left out", function()
    local untested = read_statements()
    untested["1"] = nil
    for _, lesson in ipairs(LESSONS) do
      untested[lesson[1]] = nil
    end
    assert.same({}, untested)
  end)

  it("1 lists what tracefs has", function()
    local listing = run(statements["1"])
    local entries = run_with_tracefs("cat /sys/kernel/tracing/available_events")
    assert.same(system_calls_in(entries), system_calls_in(listing))
    assert.matches("\nsyscalls:sys_enter_read [^\n]+ size_t count\n", listing)
  end)

  it("1 lists what bpftrace does", function()
    needs_bpftrace()
    local theirs = run_with_tracefs("bpftrace -l 'tracepoint:syscalls:sys_enter_*'")
    assert.same(system_calls_in(theirs), system_calls_in(run(statements["1"])))
  end)

  for _, lesson in ipairs(LESSONS) do
    it(lesson[1] .. " has the known answer", function()
      if lesson.kprobes then
        needs.pmu("kprobe")
      end
      check(lesson, function(command) return run(statements[lesson[1]] .. " -- " .. command) end)
    end)

    it(lesson[1] .. " has that answer in bpftrace too", function()
      needs_bpftrace()
      if lesson.kprobes then
        needs_kprobes_beside_bpftrace()
      end
      check(lesson, function(command, name)
        local program = lesson.bpftrace:gsub("OURS", ("comm == %q"):format(name))
        return run_with_tracefs(("bpftrace -q -e %s -c %s"):format(quote(program), quote(command)))
      end)
    end)
  end
end)
