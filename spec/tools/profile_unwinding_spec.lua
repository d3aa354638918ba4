local binaries = require "perfbpf.symbols.binaries"
local core = require "perfbpf.native"
local elf = require "perfbpf.symbols.elf"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local nobody = require "spec.support.nobody"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local PROGRAM, FAULTS = support.workload("unwound"), 40
local FROM_ENTRY = "^_start;.*;main;"

local function unwound(command, options)
  needs.libdw()
  options = options or {}
  options.unwind, options.inline = options.unwind or "dwarf", false
  return profiles.faults(command, options)
end

--- The stacks that end in `touch`, less their thread, each with its samples. A forked child faults once
--- more there, on the code itself.
local function touches(profile)
  local stacks = {}
  for stack, samples in profile:folded():gmatch("[^;\n]*;([^\n]*;touch) (%d+)\n") do
    stacks[#stacks + 1] = stack
    assert.near(FAULTS, tonumber(samples), 1)
  end
  return table.unpack(stacks)
end

local function notes_of(profile)
  return table.concat(profile.notes, "\n")
end

--- Until it is closed, the first reading of a matching file's symbols takes that long.
local function slow_symbols(pattern, seconds)
  local read_symbols = binaries.read_symbols
  local slow = setmetatable({}, { __close = function() binaries.read_symbols = read_symbols end })
  function binaries.read_symbols(binary)
    if not slow.has_waited and binary.path:find(pattern) then
      slow.has_waited = true
      core.wait({}, math.floor(seconds * 1e9))
    end
    return read_symbols(binary)
  end
  return slow
end

describe("pb.profile, unwinding", function()
  for _, name in ipairs { "unwound", "unwound-frames", "unwound-debug-frame", "unwound-static" } do
    it("reaches the entry of " .. name, function()
      local profile = unwound { support.workload(name), "plain" }
      assert.matches(FROM_ENTRY .. "outer;middle;touch$", (touches(profile)))
    end)
  end

  for mode, expected in pairs {
    sorted = "[^\n]*qsort.*;compare;middle;touch$",
    signal = "interrupted;[%w_]*kill;%[signal%];handler;middle;touch$",
    realigned = "realigned;middle;touch$",
    generated = "generated;%[jit%];middle;touch$",
  } do
    it("passes through a stack that is " .. mode, function()
      assert.matches(FROM_ENTRY .. expected, (touches(unwound { PROGRAM, mode })))
    end)
  end

  it("passes through a library that is loaded later", function()
    local profile = unwound { PROGRAM, "load", support.workload("unwound-plugin") }
    assert.matches(FROM_ENTRY .. "load;outer;middle;touch$", (touches(profile)))
    assert.matches("unwound%-plugin$", profiles.find(profile, "touch").module)
  end)

  it("reaches the start of a thread, and of a forked child", function()
    local folded = unwound { PROGRAM, "spread" }:folded()
    assert.matches(";_start;[^\n]*;main;spread;outer;middle;touch 4[01]\n", folded)
    assert.matches("unwound;[^;\n]+;[^;\n]+;in_thread;outer;middle;touch 40\n", folded)
  end)

  it("finds the caller that starts a thread", function()
    needs.libdw()
    needs.tracepoints()
    local profile = assert(pb.profile("task:task_newtask", { command = { PROGRAM, "spread" } },
      { unwind = "dwarf", inline = false }))
    assert.equal(1, profiles.weight_in(profile, ";_start;.*;main;spread;pthread_create;"))
  end)

  it("needs neither the process nor the time of its samples", function()
    needs.libdw()
    local script = ("print(profile(%q, { unwind = 'dwarf' }):folded())"):format(PROGRAM .. " plain")
    assert.matches(";_start;[^\n]*;main;outer;middle;touch 40\n", profiles.read_late(script))
  end)

  it("is the default on a clock, and passes through the vdso", function()
    needs.root()
    needs.libdw()
    local profile = assert(pb.profile("cpu-clock:u", { command = { PROGRAM, "clock", "200" } },
      { frequency = os.getenv("PERFBPF_EMULATED") and 999 or 4000, inline = false }))
    local in_vdso = 0
    for _, stack in ipairs(profile.stacks) do
      if stack.frames[#stack.frames].module == "[vdso]" then
        assert.same({ "_start", "read_clock" }, { stack.frames[2].name, stack.frames[6].name })
        in_vdso = in_vdso + stack.samples
      end
    end
    assert.is_true(in_vdso > 0)
  end)

  -- On some processors a clock hardly ever interrupts a stub, so a probe takes these samples.
  it("passes through a stub", function()
    needs.bpf()
    needs.libdw()
    local profile = assert(pb.profile("uprobe:" .. PROGRAM .. ":sched_getcpu@plt",
      { command = { PROGRAM, "clock", "50" } }, { unwind = "dwarf", inline = false }))
    assert.matches("^unwound;_start;[^\n]*;main;read_clock;sched_getcpu@plt %d+\n$", profile:folded())
    assert.matches("sched_getcpu@plt%+0x0\n", profile:top(1, { by = "address" }))
  end)

  it("has 99% of a program's stacks whole, in the right shares", function()
    needs.root()
    needs.libdw()
    local profile = assert(pb.profile("cpu-clock:u", { command = { PROGRAM, "split", "1200" } }))
    local split = profiles.find(profile, "split").total
    local in_program = profiles.find(profile, "heavy").total + profiles.find(profile, "light").total
    local whole = 0
    for count in profile:folded():gmatch("unwound;_start;[^\n]*;main;split[^\n]* (%d+)\n") do
      whole = whole + tonumber(count)
    end
    assert.is_true(whole == split and split >= 0.99 * in_program)
    assert.near(0.75, profiles.find(profile, "heavy").self / in_program, 0.05)
  end)

  it("marks a stack that is deeper than its copy, and names the option", function()
    needs.that(needs.is_x86(), "x86-64, where nothing else leads through this program")
    local cut = unwound { PROGRAM, "deep", "50" }
    local stack = touches(cut)
    assert.matches("^%[truncated%];deep;", stack)
    assert.near(32, select(2, stack:gsub("deep", "")), 1)
    support.contains(notes_of(cut), "32,768 bytes", "[truncated]", "raise stack_size")
    local whole = unwound({ PROGRAM, "deep", "50" }, { stack_size = 65536 })
    assert.matches(FROM_ENTRY .. ("deep;"):rep(50) .. "middle;touch$", (touches(whole)))
    assert.is_nil(notes_of(whole):find("truncated"))
    support.contains(unwound({ PROGRAM, "deep", "80" }, { stack_size = 65536 }), "can be no larger")
  end)

  it("goes on past the copy by frame pointers, where a program has them", function()
    local profile = unwound({ support.workload("unwound-frames"), "deep", "100" }, { stack_size = 8192 })
    assert.matches(";main;" .. ("deep;"):rep(100) .. "middle;touch$", (touches(profile)))
    assert.is_nil(touches(profile):find("truncated"))
    local beyond = unwound { support.workload("unwound-frames"), "deep", "200" }
    assert.matches("^%[truncated%];deep;", (touches(beyond)))
  end)

  it("leaves a handler's own stack by frame pointers", function()
    local stack = touches(unwound { support.workload("unwound-frames"), "altstack" })
    assert.matches("main;.*kill;%[signal%];handler;middle;touch$", stack)
  end)

  it("marks the callers that the kernel did not copy, and says why", function()
    needs.that(needs.is_x86(), "x86-64, where nothing else leads through this program")
    local profile = unwound { PROGRAM, "altstack" }
    assert.matches("^%[unknown%];[%w_]*kill;%[signal%];handler;middle;touch$", (touches(profile)))
    support.contains(notes_of(profile), "on another stack", "-fno-omit-frame-pointer")
  end)

  it("says where a stack ends that has neither tables nor frame pointers", function()
    needs.that(needs.is_x86(), "x86-64, where such code breaks the chain")
    local without_tables = support.workload("unwound-no-tables")
    support.contains(unwound { without_tables, "plain" }, "cut short in unwound-no-tables",
      "neither an unwind table")
  end)

  it("ends a stack at a return address that is noise, and no other", function()
    local profile = unwound { PROGRAM, "smashed" }
    local whole, cut = touches(profile)
    support.contains(notes_of(profile), "a return address leads to no code")
    assert.matches(FROM_ENTRY .. "outer;middle;touch$", whole)
    assert.equal("smashed;middle;touch", cut)
  end)

  it("counts every sample, however the unwind table is damaged", function()
    local dir <close> = support.directory()
    local original <close> = assert(elf.open(PROGRAM))
    local bytes, table = assert(file.read(PROGRAM)), original:section(".eh_frame")
    local broken = 0
    math.randomseed(13)
    for round = 1, os.getenv("PERFBPF_EMULATED") and 2 or 8 do
      local damaged, path = bytes, ("%s/damaged%d"):format(dir.path, round)
      for _ = 1, 100 do
        local at = table.offset + math.random(table.size)
        damaged = damaged:sub(1, at - 1) .. string.char(math.random(0, 255)) .. damaged:sub(at + 1)
      end
      assert(file.write(path, damaged))
      support.shell("chmod +x " .. path)
      local profile = unwound { path, "plain" }
      assert.equal(FAULTS, profiles.find(profile, "touch").self)
      broken = broken + (profile:folded():find("main;outer;middle;touch") and 0 or 1)
    end
    assert.is_true(broken > 0 or not needs.is_x86())
  end)

  it("keeps to frame pointers for an event that is sampled at every hit, and says how to unwind", function()
    needs.libdw()
    needs.that(needs.is_x86(), "x86-64, where such code breaks the chain")
    for _, options in ipairs { {}, { unwind = "fp" } } do
      local profile = profiles.faults({ PROGRAM, "plain" }, options)
      assert.is_nil(profile:folded():find("outer;middle;touch"))
      support.contains(notes_of(profile), "cut short", 'unwind = "dwarf"')
    end
    assert.matches(FROM_ENTRY, (touches(profiles.faults({ PROGRAM, "plain" }, { stack_size = 16384 }))))
  end)

  it("keeps to frame pointers in rings that are too small for copies", function()
    needs.root()
    needs.libdw()
    local target = { command = { support.workload("unwound-frames"), "split", "100" } }
    local profile = assert(pb.profile("cpu-clock:u", target, { pages = 32768 // core.page_size() + 1 }))
    assert.matches("main;[^\n]*heavy", profile:folded())
    support.contains(support.refusal(pb.profile("cpu-clock", target, { pages = 2, unwind = "dwarf" })),
      "need pages =")
  end)

  it("loses nothing while symbols take longer to load than a ring lasts", function()
    needs.root()
    needs.libdw()
    needs.real_speed()
    local slow <close> = slow_symbols("unwound$", 0.5)
    local profile = assert(pb.profile("cpu-clock:u", { command = { PROGRAM, "split", "500" } },
      { frequency = 100, pages = (512 << 10) // core.page_size() }))
    assert.same({ true, 0 }, { slow.has_waited, profile.lost })
    assert.is_true(profile.samples > 35)
  end)

  it("does not count the reading of its last samples as part of the run", function()
    needs.real_speed()
    local slow <close> = slow_symbols("/libc%.so", 0.3)
    assert.is_true(unwound { PROGRAM, "plain" }.elapsed < 0.3 and slow.has_waited)
  end)

  it("leaves no thread behind", function()
    local function threads() return #assert(core.list_directory("/proc/self/task")) end
    local before = threads()
    unwound { PROGRAM, "plain" }
    assert.is_false(pcall(pb.profile, "cpu-clock", error))
    assert.equal(before, threads())
  end)

  it("reads first while stacks come at the workload's own rate, and only then", function()
    local function nice()
      return file.read("/proc/thread-self/stat"):match("%)" .. (" %S+"):rep(16) .. " (%S+)")
    end
    local before, at_note = nice(), nil
    local on_note = pb.on_note
    finally(function() pb.on_note = on_note end)
    pb.on_note = function() at_note = nice() end
    local own = unwound { "sh", "-c", "exit $(($(nice) + 20))" }
    local readers = unwound { "sh", "-c", "exit $(($(cut -d' ' -f19 /proc/$PPID/stat) + 20))" }
    assert.same({ before + 20, 0, before }, { own.exit_code, readers.exit_code, nice() })
    unwound { support.workload("profiled-stripped"), "faults", "50" }
    assert.same({ before, before }, { at_note, nice() })
  end)

  it("needs no privileges", function()
    needs.libdw()
    assert.matches(";_start;[^\n]*;main;split;heavy %d+\n", nobody.with_workload("unwound", [[
      print(assert(pb.profile("cpu-clock:u", { command = { PROGRAM, "split", "100" } })):folded())]]))
  end)

  it("raises for mistakes", function()
    local function profile(options) pb.profile("cpu-clock", { command = { "true" } }, options) end
    support.raises(function() profile { unwind = "dwraf" } end, "unknown way to unwind 'dwraf'", "dwarf")
    support.raises(function() profile { stack_size = 1 << 20 } end, "stack_size", "65536")
    support.raises(function() profile { unwind = "fp", stack_size = 8192 } end, "takes no stack_size")
  end)
end)
