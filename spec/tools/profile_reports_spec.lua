-- Inlined calls, tables and differences, on a workload whose page faults are known exactly.
local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local faults, find, pprof = profiles.faults, profiles.find, profiles.pprof
local PROGRAM = support.workload("inlined")

--- Such as "inlined.c:27", for the line that ends in a comment.
local function line_of(comment)
  local source = assert(file.read("spec/support/workloads/inlined.c"))
  return "inlined.c:" .. select(2, source:match("^.-// " .. comment .. "\n"):gsub("\n", ""))
end

local function with_dwarf(...)
  needs.libdw()
  return faults(...)
end

describe("inlined calls", function()
  it("are frames, and leave `self` with the real function", function()
    local profile = with_dwarf { PROGRAM, "3000", "1000" }
    support.contains(profile:folded(), ";main;work;fill;store 3000\n", ";main;work;relay;leaf 1000\n")
    local store, relay, work = find(profile, "store"), find(profile, "relay"), find(profile, "work")
    assert.same({ true, 0, 3000 }, { store.inlined, store.self, store.total })
    assert.near(1000, relay.total, 5)
    assert.near(3000, work.self, 2)
    assert.is_nil(work.inlined)
    local frames = profile.stacks[1].frames
    assert.equal(store, frames[#frames])
    assert.matches("<title>store  3,000 samples, [%d.]+%%  inlined, inlined<", profile:svg())
  end)

  it("are the frames that gdb shows", function()
    needs.program("gdb")
    needs.no_sanitizers()
    local folded, names = with_dwarf { PROGRAM, "0", "100" }:folded(), {}
    local output = support.shell(("gdb -nx -batch -iex 'set debuginfod enabled off' -ex 'break leaf' -ex run "
      .. "-ex backtrace --args %s 0 100"):format(PROGRAM))
    for name in output:gsub("0x%x+ in ", ""):gmatch("\n#%d+ +([%w_]+) %(") do
      table.insert(names, 1, name)
    end
    assert.equal(4, #names, output)
    support.contains(folded, ";" .. table.concat(names, ";") .. " 100\n")
  end)

  it("are the same after the file has been overwritten or deleted, and hold nothing open", function()
    local dir <close> = support.directory()
    local path = dir.path .. "/copy"
    -- A large file is read when the run ends, and a small one is copied.
    for _, padding in ipairs { "0", "20M" } do
      support.shell(("cp %s %s; truncate -s +%s %s"):format(PROGRAM, path, padding, path))
      local profile = with_dwarf { path, "300", "100" }
      assert.is_nil(support.shell(("ls -l /proc/%d/fd"):format(core.getpid())):find(path, 1, true))
      support.shell(("cp %s-next %s; rm %s"):format(PROGRAM, path, path))
      support.contains(profile:folded(), ";work;fill;store 300\n")
      support.contains(profile:top(5, { by = "line" }), line_of "the store")
    end
  end)

  it("are left out by inline = false, which still gives lines", function()
    local profile = with_dwarf({ PROGRAM, "300", "100" }, { inline = false })
    support.contains(profile:folded(), ";main;work;leaf 100\n")
    assert.matches(" 300  inlined +" .. line_of "the store" .. " +work\n", profile:top(5, { by = "line" }))
  end)

  it("leave a note where the DWARF is damaged", function()
    local dir <close> = support.directory()
    local program <close> = assert(require("perfbpf.symbols.elf").open(PROGRAM))
    local bytes, at = assert(file.read(PROGRAM)), program:section(".debug_abbrev").offset
    support.shell(("cp %s %s/bad"):format(PROGRAM, dir.path))
    assert(file.write(dir.path .. "/bad", bytes:sub(1, at) .. ("\0"):rep(64) .. bytes:sub(at + 65)))
    local profile = with_dwarf { dir.path .. "/bad", "300", "100" }
    support.contains(profile:folded(), ";work;leaf 100\n")
    support.contains(tostring(profile), dir.path .. "/bad: its DWARF is damaged")
  end)

  it("share a location in pprof, each with the line of its call", function()
    local traces = pprof(with_dwarf { PROGRAM, "300", "100" }, "-traces -lines"):gsub("%S*/", "")
    assert.matches(("300 +store %s %%(inline%%)\n +fill %s %%(inline%%)\n +work %s\n")
      :format(line_of "the store", line_of "calls store", line_of "calls fill"), traces)
    assert.matches(("100 +leaf %s\n +relay %s %%(inline%%)\n +work %s\n")
      :format(line_of "the leaf's store", line_of "calls leaf", line_of "calls relay"), traces)
  end)
end)

describe("profile:top", function()
  it("lists lines, with the inlined function that each is in", function()
    local profile = with_dwarf { PROGRAM, "3000", "1000" }
    assert.matches((" 3,000  inlined +%s +store %%(inlined%%)\n[^\n]* 1,000  inlined +%s +leaf\n")
      :format(line_of "the store", line_of "the leaf's store"), profile:top(2, { by = "line" }))
    assert.matches("\n +0.00%% +7%d%.%d+%% +0  inlined +" .. line_of "calls store" .. " +fill ",
      profile:top(1000, { by = "line" }))
  end)

  it("lists addresses as they are in the file, and does so for lines where there is no DWARF", function()
    local profile = faults { PROGRAM .. "-nodwarf", "3000", "1000" }
    local program <close> = assert(require("perfbpf.symbols.elf").open(PROGRAM .. "-nodwarf"))
    for _, by in ipairs { "address", "line" } do
      local address, offset = profile:top(1, { by = by })
        :match("3,000  inlined%-nodwarf +(0x%x+) +work%+(0x%x+)\n")
      assert.equal(program:symbols("work")[1].address, tonumber(address) - tonumber(offset))
    end
    assert.matches("has no source lines[^\n]*: inlined%-nodwarf", profile:top(1, { by = "line" }))
  end)

  it("lists threads", function()
    local profile, sum = faults { profiles.PROGRAM, "fork", "500" }, 0
    for _, thread in ipairs(profile.threads) do
      sum = sum + thread.samples
    end
    assert.equal(profile.samples, sum)
    local samples, pid, tid = profile:top(3, { by = "thread" }):match("%% +(%d+) +(%d+) +(%d+)  worker")
    assert.near(500, tonumber(samples), 30)
    assert.not_equal(pid, tid)
  end)

  it("names the kinds of row that there are", function()
    local profile = faults { PROGRAM }
    assert.equal(tostring(profile), profile:top(20, { by = "function" }))
    support.raises(function() profile:top(5, { by = "lines" }) end, "lines", "line")
    support.raises(function() profile:top(5, { bye = "line" }) end, "bye")
  end)
end)

describe("profile:diff", function()
  local function changes(diff)
    local by_name = {}
    for _, entry in ipairs(diff.functions) do
      by_name[entry.name] = entry
    end
    return by_name
  end

  it("compares shares, so that a longer run of the same work has not changed", function()
    local diff = faults { PROGRAM, "9000", "3000" }:diff(faults { PROGRAM, "3000", "1000" })
    assert.near(0, diff.functions[1].self_change, 0.03)
    assert.same({ 1000, 3000 }, { changes(diff).leaf.before.self, changes(diff).leaf.after.self })
  end)

  it("matches two builds by name, and shows what is new and what is gone", function()
    local diff = with_dwarf { PROGRAM .. "-next", "1000", "3000" }:diff(faults { PROGRAM, "3000", "1000" })
    local by_name = changes(diff)
    assert.same({ by_name.new_leaf, by_name.work, by_name.leaf }, { table.unpack(diff.functions, 1, 3) })
    assert.near(-0.5, by_name.work.self_change, 0.03)
    assert.near(-0.5, by_name.store.total_change, 0.03)
    assert.near(0, by_name.main.total_change, 0.03)
    assert.matches("\n%+7%d%.%d+%% [^\n]* new_leaf %(new%)\n[^\n]* work\n%-2%d%.%d+%% [^\n]* leaf %(gone%)\n",
      tostring(diff))

    local dir <close> = support.directory()
    assert(diff:save(dir.path .. "/d.folded"))
    support.contains(file.read(dir.path .. "/d.folded"), "inlined-next (was inlined);",
      ";work;fill;store 3000 1000\n", ";relay;leaf 1000 0\n", ";relay;new_leaf 0 3000\n")
    assert(diff:save(dir.path .. "/d.svg"))
    local function box(name)
      local width, red, blue = file.read(dir.path .. "/d.svg")
        :match("<title>" .. name .. '  [^<]*</title><rect [^>]*width="([%d.]+)"[^>]*fill="#(%x%x)%x%x(%x%x)')
      return tonumber(width), tonumber(red, 16) - tonumber(blue, 16)
    end
    local new_width, new_redness = box "new_leaf"
    local gone_width, gone_redness = box "leaf"
    assert.near(3, new_width / gone_width, 0.05)
    assert.is_true(new_redness > 100 and gone_redness < -100 and math.abs(select(2, box "main")) < 15)
    support.raises(function() diff:save("d.pb.gz") end, "pprof")
  end)

  it("matches stripped functions within one build, whatever its path", function()
    local dir <close> = support.directory()
    local stripped = profiles.PROGRAM .. "-stripped"
    support.shell(("cp %s %s/other"):format(stripped, dir.path))
    local diff = faults { dir.path .. "/other", "faults", "1000" }:diff(faults { stripped, "faults", "1000" })
    assert.near(0, diff.functions[1].self_change, 0.01)
  end)

  it("matches a Lua function that has moved to another line", function()
    needs.tracepoints()
    local function profile(blank_lines)
      local chunk = load(blank_lines .. "local call = ...; local function step() call() end; step()", "=app")
      return assert(pb.profile("syscalls:sys_enter_geteuid", function() chunk(core.geteuid) end))
    end
    local step = changes(profile("\n\n"):diff(profile("")))["step (app:3)"]
    assert.same({ 1, 1 }, { step.before.total, step.after.total })
  end)

  it("refuses another event, another unit, and what is no profile", function()
    local profile, target = faults { PROGRAM }, { command = { PROGRAM, "20000", "0" } }
    support.raises(function() profile:diff(pb.profile("cpu-clock", target)) end, "page-faults:u", "cpu-clock")
    local varying = assert(pb.profile("page-faults:u", target, { frequency = 1000 }))
    support.raises(function() varying:diff(profile) end, "in events with one in samples")
    support.raises(function() profile:diff {} end, "a profile")
    support.raises(function() profile:diff(profile):top(5, { by = "line" }) end, "takes no options")
  end)
end)

describe("a pprof file's main binary", function()
  it("is the program, also behind a launcher", function()
    for _, command in ipairs {
      { PROGRAM, "3000", "0" }, { "env", PROGRAM, "3000", "0" }, { "sh", "-c", PROGRAM .. " 3000 0; true" },
    } do
      assert.matches("File: inlined\n", pprof(faults(command), "-top"))
    end
  end)

  it("is not the launcher that waits, in a profile of time", function()
    needs.root()
    needs.tracepoints()
    local profile = assert(pb.profile("wall", { command = { "sh", "-c", PROGRAM .. " 20000 0; true" } }))
    assert.matches("File: inlined\n.*Type: wall\n.*%dm?s ", pprof(profile, "-top"))
  end)

  it("is the program of a running process", function()
    local server <close> = profiles.serve("pool", "100")
    local profile = assert(pb.profile("page-faults:u", { pid = server.pids[1], command = server.go }))
    assert.matches("File: " .. server.name .. "\n", pprof(profile, "-top"))
  end)
end)
