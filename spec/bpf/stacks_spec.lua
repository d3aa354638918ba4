local mapping_records = require "perfbpf.bpf.decoders.mapping_records"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local stack_cache = require "perfbpf.bpf.decoders.stack_cache"
local stack_store = require "perfbpf.bpf.decoders.stack_store"
local support = require "spec.support"

local k = pb.kernel
local PROGRAM = support.workload("stacked")
-- It has no frame, so frame pointers lead from it past `leaf`. Its tracepoint closes at once.
local GETPPID = "syscalls:sys_enter_getppid"

local function uprobe(name, kind)
  needs.pmu("uprobe")
  return ("%s:%s:%s"):format(kind or "uprobe", PROGRAM, name)
end

--- The counts by stack, each as its names up to the thread's first function.
local function tally(counts)
  local found = {}
  for _, row in ipairs(counts:rows()) do
    local stack = table.concat(row[1], " "):gsub("^_*getppid ", "")
    stack = stack:match("^.-%f[%w_]main") or stack:match("^.-worker") or stack
    found[stack] = (found[stack] or 0) + row.value
  end
  return found
end

local function user_stacks(events, command, options)
  local counts <close> = assert(pb.count(events, k.user_stack, { command = command }, options))
  return tally(counts), table.concat(counts.notes, "\n")
end

--- Attaches to a target, and gives the aggregation and the link.
local function counting(target, options)
  local counts = pb.count()
  return counts, assert(pb.probe(GETPPID, function() counts:add(k.user_stack()) end, target, options))
end

--- A copy of the workload whose `visitor` has another name, and the same address.
local function renamed(directory, name)
  local path, original = directory.path .. "/" .. name, assert(io.open(PROGRAM, "rb"))
  assert(io.open(path, "wb")):write((original:read("a"):gsub("visitor\0", name .. "\0"))):close()
  original:close()
  support.shell("chmod +x " .. path)
  return path
end

local function with_setting(module, name, value)
  local before = module[name]
  module[name] = value
  return setmetatable({}, { __close = function() module[name] = before end })
end

describe("k.user_stack", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
  end)

  it("has the caller at a function's entry, once, also in a recursion", function()
    local events = { uprobe("usual"), uprobe("unusual"), uprobe("leaf") }
    local found, notes = user_stacks(events, { PROGRAM, "recurse", 3 })
    assert.same({
      ["usual main"] = 1, ["usual usual main"] = 1, ["usual usual usual main"] = 1,
      ["leaf usual usual usual main"] = 1,
      ["unusual main"] = 1, ["unusual unusual main"] = 1, ["unusual unusual unusual main"] = 1,
      ["leaf unusual unusual unusual main"] = 1,
    }, found)
    assert.equal("", notes)
  end)

  it("begins in the caller at a return, in place or not", function()
    needs.decoder()
    for _, returns in ipairs { "kernel", "in_place" } do
      assert.same({ ["inner main"] = 2, ["inner outer main"] = 4 },
        (user_stacks(uprobe("leaf", "uretprobe"), { PROGRAM, "calls", 2 }, { returns = returns })))
    end
  end)

  it("serves samples, and says where frame pointers end too soon", function()
    local found, notes = user_stacks("page-faults", { PROGRAM, "touch", 300 })
    assert.equal(300, found["touch main"])
    support.contains(notes, "cut short")
  end)

  it("keeps thousands of stacks apart", function()
    local found, count = user_stacks(GETPPID, { PROGRAM, "scatter", 11 }), 0
    for way = 0, (1 << 11) - 1 do
      local stack = "left main"
      for bit = 0, 10 do
        stack = (way >> bit & 1 == 0 and "left " or "right ") .. stack
      end
      count = count + found[stack]
    end
    assert.equal(1 << 11, count)
  end)

  it("says that frame pointers skip the caller of code that keeps none", function()
    needs.libdw()
    local found, notes = user_stacks(GETPPID, { PROGRAM, "thread" })
    assert.same({ ["inner worker"] = 1 }, found)
    support.contains(notes, "lack a caller, for want of frame pointers in code such as libc")
  end)

  it("marks a stack that is too deep", function()
    needs.that(support.shell("cat /proc/sys/kernel/perf_event_max_stack") == "127\n", "127 frames at most")
    local found, notes = user_stacks(GETPPID, { PROGRAM, "recurse", 200 })
    assert.equal(1, found[("usual "):rep(126) .. "[truncated]"])
    support.contains(notes, "perf_event_max_stack")
  end)

  it("names children that have exited, while the script only waits", function()
    local children = os.getenv("PERFBPF_EMULATED") and 5 or 50
    local child <close> = assert(pb.spawn { PROGRAM, "children", children })
    local counts <close>, link = counting(child)
    assert(child:wait())
    link:close()
    assert.same({ ["inner main"] = children, ["inner outer main"] = 2 * children }, tally(counts))
  end)

  it("names a running process, and on all CPUs one that starts later", function()
    local directory <close> = support.directory()
    local gate = directory.path .. "/gate"
    support.shell("mkfifo " .. gate)
    local child <close> = assert(pb.spawn { PROGRAM, "wait", 3, stdin = gate })
    assert(child:start())
    local writer <close> = assert(io.open(gate, "w"))
    repeat until support.shell(("cat /proc/%d/stat"):format(child.pid)):find("(stacked) S", 1, true)
    local counts <close>, link = counting { pid = child.pid }
    local everywhere <close> = pb.count()
    local _ <close> = assert(pb.probe(GETPPID, function()
      if k.comm() == "later_1" then
        everywhere:add(k.user_stack())
      end
    end))
    writer:write("\n"):flush()
    assert(child:wait())
    support.shell(renamed(directory, "later_1") .. " calls 2")
    link:close()
    assert.same({ ["inner main"] = 3, ["inner outer main"] = 6 }, tally(counts))
    assert.same({ ["inner main"] = 2, ["inner outer main"] = 4 }, tally(everywhere))
  end)

  it("tells apart the programs of one pid at the same addresses, even once they are deleted", function()
    needs.btf()
    local counts, link
    do
      local directory <close> = support.directory()
      local first, second = renamed(directory, "first_1"), renamed(directory, "second2")
      local child <close> = assert(pb.spawn { PROGRAM, "exec", first, second, first })
      counts, link = counting(child)
      assert(child:wait())
      link:close()
    end
    local _ <close> = counts
    assert.same({ ["first_1 main"] = 2, ["second2 main"] = 1 }, tally(counts))
  end)

  it("gives both names, and a note, where one stack has run through two files", function()
    local directory <close> = support.directory()
    local first, second = renamed(directory, "first_1"), renamed(directory, "second2")
    local found, notes = user_stacks(GETPPID, { PROGRAM, "map", first, second })
    assert.same({ ["[first_1 or second2] main"] = 2 }, found)
    support.contains(notes, "other code was loaded")
    assert.same({ ["first_1 main"] = 2 }, (user_stacks(GETPPID, { PROGRAM, "map", first, first })))
  end)

  it("shows the stacks that found no room as lost, and takes new ones once it has been read", function()
    local _ <close> = with_setting(stack_store, "ring_bytes", 1 << 16)
    local counts <close> = pb.count()
    local _ <close> = assert(pb.probe(GETPPID, function()
      if k.comm() == "scatter" then
        counts:add(k.user_stack())
      end
    end))
    local directory <close> = support.directory()
    local copy = renamed(directory, "scatter")
    support.shell(copy .. " scatter 10")
    local found, named = tally(counts), 0
    for stack, count in pairs(found) do
      named = named + (stack:find("^[a-z ]* left main$") and count or 0)
    end
    assert.is_true(named > 300 and named < 1024)
    assert.equal(1024 - named, found["[lost]"])
    support.contains(table.concat(counts.notes), "show as [lost]")
    support.shell(copy .. " calls 1")
    assert.equal(1, tally(counts)["inner main"])
  end)

  it("names the stacks that are printed only as the script ends", function()
    local output = support.lua(([[
      local pb = require "perfbpf"
      local child = assert(pb.spawn { %q, "thread" })
      assert(pb.probe(%q, function() print(pb.kernel.user_stack(), pb.kernel.stack()) end, child))
      child:start()
      repeat until child:poll()
    ]]):format(PROGRAM, GETPPID))
    support.contains(output, "\ninner\nworker\n")
    assert.is_nil(output:find("[lost]", 1, true))
  end)

  it("says so when mappings were lost, and follows the processes that come after", function()
    local _ <close> = with_setting(mapping_records, "ring_bytes", 1 << 16)
    local directory <close> = support.directory()
    local copy, counts <close> = renamed(directory, "flooder"), pb.count()
    local _ <close> = assert(pb.probe(GETPPID, function()
      if k.comm() == "flooder" then
        counts:add(k.user_stack())
      end
    end))
    support.shell(("cd %s && %s map %s"):format(directory.path, copy, ("flooder "):rep(4000)))
    support.contains(counts:drain(), "mappings were lost")
    support.shell(copy .. " thread")
    assert.same({ ["inner worker"] = 1 }, tally(counts))
  end)

  it("forgets old stacks, but none that the kernel will not send again", function()
    local _ <close> = with_setting(stack_cache, "capacity", 16)
    local child <close> = assert(pb.spawn { PROGRAM, "calls", 1 })
    local old <close>, link = counting(child)
    assert(child:wait())
    link:close()
    assert.is_nil(user_stacks(GETPPID, { PROGRAM, "scatter", 6 })["[lost]"])
    assert.same({ ["[lost]"] = 3 }, tally(old))
  end)
end)

describe("k.stack", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
  end)

  it("begins in the traced code, on a tracepoint and on a raw one", function()
    local events = { "sched:sched_process_fork", "rawtracepoint:sched_process_fork" }
    local counts <close> = assert(pb.count(events, k.stack, { command = { PROGRAM, "children", 3 } }))
    local rows = counts:rows()
    assert.same({ 1, 6, "kernel_clone" }, { #rows, rows[1].value, rows[1][1][1] }, tostring(counts))
    assert.equal(table.concat(rows[1][1], "\n"), tostring(rows[1][1]))
    support.contains(rows[1][1], "sys_clone\n")
  end)

  it("has the caller of a probed function", function()
    needs.pmu("kprobe")
    local target = { command = { PROGRAM, "children", 2 } }
    local counts <close> = assert(pb.count("kprobe:kernel_clone", k.stack, target))
    local rows = counts:rows()
    assert.same({ 1, 2, "kernel_clone" }, { #rows, rows[1].value, rows[1][1][1] })
    assert.matches("^__do_sys_clone$", rows[1][1][2])
    assert.not_equal(rows[1][1][2], rows[1][1][3])
  end)

  it("begins in the function on fentry", function()
    needs.pmu("kprobe")
    needs.btf()
    needs.kernel(5, 12)
    needs.that(needs.is_x86() or needs.has_kernel(6, 4), "fentry, which arm64 has from Linux 6.4")
    local target = { command = { PROGRAM, "children", 2 } }
    local counts <close> = assert(pb.count("fentry:kernel_clone", k.stack, target))
    local stack = counts:rows()[1][1]
    assert.same({ "kernel_clone", "__do_sys_clone" }, { stack[1], stack[2] }, tostring(stack))
  end)

  it("is empty in user code", function()
    local counts <close> = assert(pb.count("page-faults:u", k.stack, { command = { PROGRAM } }))
    local rows = counts:rows()
    assert.same({ 1, 0, "[no stack]" }, { #rows, #rows[1][1], tostring(rows[1][1]) })
  end)
end)

describe("saving an aggregation", function()
  local function saved(counts, name, options)
    local directory <close> = support.directory()
    assert(counts:save(directory.path .. "/" .. name, options))
    local stream <close> = assert(io.open(directory.path .. "/" .. name, "rb"))
    return stream:read("a")
  end

  it("puts the plain keys first, then the user stack, then the kernel's", function()
    needs.bpf()
    needs.tracepoints()
    local counts <close> = assert(pb.count("rawtracepoint:sched_process_fork",
      function() return k.stack(), k.comm(), k.user_stack(), 7 end, { command = { PROGRAM, "children", 3 } }))
    local row, frames = counts:rows()[1], { "stacked", "7" }
    for _, stack in ipairs { row[3], row[1] } do
      for depth = #stack, 1, -1 do
        frames[#frames + 1] = stack[depth]
      end
    end
    assert.equal(table.concat(frames, ";") .. " 3\n", saved(counts, "forks.folded"))
    support.contains(saved(counts, "forks.svg", { title = "Forks" }), "Forks", "kernel_clone  3 hits, 100")
  end)

  it("leaves negative sums out with a note, and refuses as a profile does", function()
    local sums <close> = pb.sum()
    sums:add("a;b", 5)
    sums:add("less", -2)
    assert.equal("a\\x3bb 5\n", saved(sums, "out", { format = "folded" }))
    support.contains(sums, "negative value")
    support.raises(function() sums:save("out.png") end, ".svg, .folded or .pb.gz")
    support.refusal(sums:save("/no/such/directory/out.svg"))
  end)

  it("writes what pprof reads", function()
    local sums <close> = pb.sum { unit = "bytes" }
    sums:add("reader", 1, 300)
    sums:add("reader", 2, 700)
    local output = require("spec.support.profiles").pprof(sums, "-top -cum")
    assert.matches("1000B +100%% +reader", output)
    assert.matches("700B +70.00%% +2\n", output)
  end)
end)
