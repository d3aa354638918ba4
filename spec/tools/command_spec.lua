-- The perfbpf command, as it is built in the checkout.
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local COMMAND = support.BUILD .. "/bin/perfbpf"

--- Gives standard output, standard error and the exit status.
local function perfbpf(words, prefix)
  local scratch <close> = support.directory()
  local command = ("%s %s %s 2>%s/errors"):format(prefix or "", COMMAND, words, scratch.path)
  local output, status = support.shell(command)
  local errors <close> = assert(io.open(scratch.path .. "/errors"))
  return output, errors:read("a"), status
end

local function script(source)
  local scratch = support.directory()
  scratch.script = scratch.path .. "/script.lua"
  assert(io.open(scratch.script, "w")):write(source):close()
  return scratch
end

describe("the command", function()
  for words, expected in pairs {
    ["-e '1 + 1, nil, k == pb.kernel'"] = "2\tnil\ttrue\n",
    ["-e 'x = 6' -e 'print(x)' -e 'x * 7'"] = "6\n42\n",
    ["-e 'for i = 1, 2 do io.write(i) end return 3'"] = "123\n",
    ["-e 'setmetatable({}, { __shown = true })'"] = "",
    ["-e 'pb.spawn { \"false\" }:wait()'"] = "nil\texit\t1\n",
    ["-e target.cpu -e target"] = "all\nall CPUs\n",
    ["-p 41 -d 0.5 -e 'target.pid, target.duration, target'"] = "41\t0.5\tprocess 41, for 0.5 s\n",
    ["-p41,42 -p 43 -etarget"] = "processes 41, 42, 43\n",
    ["-e 'table.concat(target.command, \"|\")' -- ls -d 'a b' -- -e"] = "ls|-d|a b|--|-e\n",
    ["--version"] = ("perfbpf %s (Lua 5.4)\n"):format(pb.VERSION),
  } do
    it("prints what it should for " .. words, function()
      assert.same({ expected, "", 0 }, { perfbpf(words) })
    end)
  end

  for words, expected in pairs {
    ["-e 'nil, \"no \\27[2J\"'"] = "no \\x1b[2J",
    ["-e 'pb.stat(target)' -- /none"] = "cannot run '/none': no such file",
    ["-e 'child = pb.spawn { \"/none\" }'"] = "cannot run '/none': no such file",
    ["-e 'pb.timer()' -e 'print(1)'"] = "timer",
    ["-e 'error { }'"] = "table: ",
    ["-e 'x ='"] = "(command line):1: unexpected symbol",
    ["-e 'pb.run { target }' -p 2147483647"] = "no such process",
    ["ls"] = "a command to measure after --",
    ["--verison"] = "did you mean '--version'?",
    ["-e"] = "-e needs Lua code",
    ["-p 0"] = "-p needs process ids",
    ["-p 41,"] = "got '41,'",
    ["-p 99999999999999999999"] = "-p needs process ids",
    ["-d -1"] = "-d needs a number of seconds",
    ["-d 5s"] = "got '5s'",
    ["-e 'print(1)' ls"] = "a command to measure after --",
    ["-e 'print(1)' >/dev/full"] = "standard output did not take",
    ["-c ls"] = "a command to measure goes after --",
    ["-e 1 --"] = "-- needs a command",
    ["-l '%'"] = "malformed pattern",
  } do
    it("exits with 1 and says why for " .. words, function()
      local output, errors, status = perfbpf(words)
      assert.same({ "", 1 }, { output, status })
      assert.matches("^perfbpf: ", errors)
      support.contains(errors, expected)
      assert.is_nil(errors:find("%.lua:%d"), errors)
    end)
  end

  it("exits with 1, and says why once, however the code takes a refusal", function()
    for _, code in ipairs {
      "local spawn = pb.spawn; child = spawn { '/none' }", "_, message = pb.spawn { '/none' }",
      "child = pb.spawn { '/none' }; _, message = pb.spawn { '/none' }", "assert(pb.spawn { '/none' })",
      "pb.spawn { '/none' }", "local function f() _ = pb.spawn { '/none' } end f()",
    } do
      assert.same({ "", "perfbpf: cannot run '/none': no such file\n", 1 },
        { perfbpf("-e " .. support.quote(code)) })
    end
  end)

  it("says once why a function cannot be compiled", function()
    needs.bpf()
    local code = "pb.count('faults', function(ctx) return ctx.addr / 2 end, target)"
    local _, errors = perfbpf(("-e %s -- true"):format(support.quote(code)))
    assert.equal(1, select(2, errors:gsub("no floats", "")))
  end)

  it("leaves a script's refusals to the script", function()
    local file <close> = script("print((pb.spawn { '/none' }))")
    assert.same({ "nil\n", "", 0 }, { perfbpf("-e 'x = 1' " .. file.script) })
  end)

  it("notes a command that has a link or a set, and was never run", function()
    needs.bpf()
    for _, code in ipairs { "pb.probe('faults', function() end, target)", "pb.open('faults', target)" } do
      local _, errors, status = perfbpf(("-e %s -- true"):format(support.quote("held = " .. code)))
      support.contains(errors, "'true' has not been started", "pb.run { target }")
      assert.equal(0, status)
    end
    assert.equal("", select(2, perfbpf("-e '#pb.list(\"cs\", target)' -- true")))
  end)

  it("shows a note once in each place that it writes to", function()
    needs.root()
    local words = "-e 'set = pb.open(\"cs\", target) pb.run { timeout = 0 } return set' -- true"
    local output, errors = perfbpf(words)
    for _, shown in ipairs { output, errors, (support.shell(COMMAND .. " " .. words .. " 2>&1")) } do
      assert.equal(1, select(2, shown:gsub("has not been started", "")), shown)
    end
  end)

  it("tells of printed lines that standard output does not take, be they few or many", function()
    needs.bpf()
    for _, width in ipairs { 1, 99 } do
      local code = ("pb.trace('faults', function() print(('%%%dd%%%dd'):format(k.pid(), 0)) end, target)")
        :format(width, width)
      local _, errors, status = perfbpf(("-e %s -- true >/dev/full"):format(support.quote(code)))
      support.contains(errors, "printed lines were lost", "No space left on device")
      assert.equal(1, status)
    end
  end)

  it("advises a remedy that suits bytes when they are too many to search", function()
    needs.bpf()
    needs.btf()
    local code = "pb.count('faults', function() "
      .. "return k.bytes(k.current(), k.time()):find('absent', 1, true) end, target)"
    local _, errors = perfbpf(("-e %s -- true"):format(support.quote(code)))
    support.contains(errors, "k.bytes was given more than 4096 bytes", "s:sub(1, n)")
  end)

  it("lists events, and its options", function()
    assert.matches("^NAME.*\ncpu%-clock ", (perfbpf("-l cpu-clock")))
    local listed = perfbpf("-l 'uprobe:counted:mark*' -- " .. support.workload("counted"))
    support.contains(listed, "uprobe:counted:marked")
    support.contains(perfbpf("--help"), "usage: perfbpf", "-d SECONDS")
  end)

  it("gives a script its own arguments, and takes the target from among them", function()
    local file <close> = script("print(arg[0], #arg, target, ...)")
    assert.equal(file.script .. "\t4\t'ls -l', for 2 s\ta\t--help\t-e\t-print\n",
      (perfbpf(file.script .. " a -d 2 --help -e -print -- ls -l")))
    assert.equal("-\t0\tall CPUs\n", (perfbpf("<" .. file.script)))
  end)

  it("traces an error through the script's frames alone", function()
    local file <close> = script("local function tick()\n  pb.timer()\nend\npb.run { pb.timer(0.01, tick) }\n")
    local _, errors, status = perfbpf(file.script)
    local lines = {}
    for path, line in errors:gmatch("(%S+):(%d+):") do
      lines[#lines + 1] = path == file.script and tonumber(line) or path
    end
    assert.same({ 1, { 2, 2, 4 } }, { status, lines })
  end)

  it("needs no search paths, and takes none of its library from the current directory", function()
    needs.no_sanitizers()
    local file <close> = script("print('planted')")
    support.shell(("cd %s; mkdir perfbpf; for name in perfbpf perfbpf/native perfbpf/core mine; do "
      .. "cp script.lua $name.lua; done"):format(file.path))
    for _, paths in ipairs { "", "LUA_PATH='./?.lua' LUA_CPATH='./?.so'" } do
      local prefix = ("env -i -C %s %s"):format(file.path, paths)
      assert.same({ "perfbpf.child\n", "", 0 },
        { perfbpf("-e 'getmetatable(pb.spawn { \"/bin/true\" }).__name'", prefix) })
      assert.equal("planted\n", (perfbpf("-e '_ = require \"mine\"'", prefix)))
    end
  end)

  it("prints the result of a run that Ctrl-C ends", function()
    needs.root()
    local output, errors, status = perfbpf("-e 'pb.stat(\"cs\", target).ended' -- "
      .. "sh -c 'kill -INT $PPID; exec sleep 60'", "env --default-signal=INT")
    assert.same({ "interrupt\n", "", 0 }, { output, errors, status })
  end)
end)

describe("pb.target", function()
  needs.in_each_test(needs.bpf)

  local k = pb.kernel

  it("gives probes and sets the one process that pb.run then starts, and a new one after that", function()
    local target = pb.target { command = { "true" } }
    local pids <close> = assert(pb.map { type = "hash", key = "u32", value = "u64" })
    for round = 1, 2 do
      local _ <close> = assert(pb.probe("page-faults", function() pids:add(k.pid(), 1) end, target))
      local set <close> = assert(pb.open("page-faults", target))
      assert.equal(0, set:values())
      assert.equal("exit", pb.run { target })
      assert.equal(round, pids:count())
      assert.is_true(set:values() > 10)
    end
  end)

  it("notes the links and sets of an earlier run, and no others", function()
    local target, default = pb.target { command = { "true" } }, pb.on_note
    pb.on_note = false
    finally(function() pb.on_note = default end)
    local link <close> = assert(pb.probe("page-faults", function() end, target))
    local set <close> = assert(pb.open("page-faults", target))
    assert(pb.run { target })
    local fresh <close> = assert(pb.open("page-faults", target))
    assert.same({ {}, {} }, { link.notes, set.notes })
    assert(pb.stat("cs", target))
    support.contains(link.notes[1], "'true' runs anew", "make them again")
    assert.same({ link.notes, {} }, { set.notes, fresh.notes })
  end)

  it("runs the command that it has now, though another was waiting", function()
    local target = pb.target { command = { "true" } }
    assert(pb.open("page-faults", target)):close()
    target.command = { "false" }
    assert.equal(1, assert(pb.stat("cs", target)).exit_code)
  end)

  it("has a call that runs to the end run that same process", function()
    local target = pb.target { command = { "true" } }
    local set <close> = assert(pb.open("page-faults", target))
    local result = assert(pb.stat("page-faults", target))
    assert.equal(result.counts["page-faults"], set:values())
  end)

  it("ends a command when its duration is up", function()
    local scratch <close> = support.directory()
    local target = pb.target {
      command = { "sh", "-c", "echo $$; exec sleep 60" }, stdout = scratch.path .. "/pid",
    }
    local function pid() return tonumber((support.shell("cat " .. target.stdout))) end
    target.duration = os.getenv("PERFBPF_EMULATED") and 2 or 0.2
    assert.equal("timeout", pb.run { target, timeout = 60 })
    assert.is_nil(io.open("/proc/" .. assert(pid())))
  end)

  it("lasts as long as its processes, which it leaves alone", function()
    local child <close> = assert(pb.spawn { "sleep", "60" })
    child:start()
    assert.equal("timeout", pb.run { pb.target { pid = child.pid, duration = 0.01 } })
    assert.is_false(child:poll())
    local killer <close> = pb.timer(0.01, function() child:kill() end)
    assert.equal("exit", pb.run { killer, pb.target { pid = child.pid, duration = 60 } })
  end)

  it("notes a command that a run has left waiting", function()
    local target, notes, default = pb.target { command = { "true" } }, {}, pb.on_note
    local _ <close> = assert(pb.open("page-faults", target))
    pb.on_note = function(note) notes[#notes + 1] = note end
    finally(function() pb.on_note = default end)
    pb.run { timeout = 0 }
    support.contains(notes[1], "'true' has not been started", "pb.run { target }")
    assert.equal("exit", pb.run { target })
  end)

  it("raises for a mistake, and refuses a command that cannot run", function()
    support.raises(function() pb.target { comand = { "ls" } } end, "did you mean 'command'")
    support.raises(function() pb.target { "ls" } end, "{ command = { ... } }")
    support.raises(function() pb.target {} end, "empty")
    support.raises(function() pb.run { pb.target { cpu = 0 }, pb.target { cpu = 0 } } end, "both targets")
    support.raises(function() pb.run { pb.target { cpu = 0 }, 5 } end, "item 2")
    support.raises(function() pb.timer(pb.target { cpu = 0 }) end, "got perfbpf.shared_target")
    local looped = pb.target { cpu = 0 }
    looped[looped] = true
    support.raises(function() return tostring(looped) end, "unknown target option")
    local missing = pb.target { command = { "/none" } }
    support.contains(support.refusal(pb.open("cs", missing)), "cannot run '/none'")
    support.contains(support.refusal(pb.run { missing }), "cannot run '/none'")
  end)
end)
