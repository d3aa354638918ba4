local core = require "perfbpf.native"
local counted = require "spec.support.counted"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function exists(pid)
  return core.stat("/proc/" .. pid) ~= nil
end

local function output_of(command, options)
  local directory <close> = support.directory()
  options.stdout = directory.path .. "/out"
  local child <close> = assert(pb.spawn(command, options))
  assert(child:wait())
  return file.read(options.stdout)
end

describe("pb.spawn", function()
  it("holds the child until it is started", function()
    local child <close> = assert(pb.spawn { "sleep", 30 })
    local exe = ("/proc/%d/exe"):format(child.pid)
    assert.is_true(child:is_held())
    assert.equal(core.read_link("/proc/self/exe"), core.read_link(exe))
    assert.is_true(child:start())
    assert.is_false(child:is_held())
    assert.equal(core.real_path(child.path), core.read_link(exe))
    assert.is_true(child:start())
  end)

  it("returns from wait as os.execute does, and again later", function()
    for _, script in ipairs { "exit 0", "exit 3", "kill -TERM $$" } do
      local child <close> = assert(pb.spawn { "sh", "-c", script })
      assert.same({ os.execute(script) }, { child:wait() })
      assert.same({ os.execute(script) }, { child:wait() })
    end
  end)

  it("sends signals by name or number, also while held", function()
    for signal, number in pairs { KILL = 9, SIGTERM = 15, usr1 = 10, [12] = 12 } do
      local child <close> = assert(pb.spawn { "sleep", "30" })
      assert.is_true(child:kill(signal))
      assert.same({ nil, "signal", number }, { child:wait() })
      assert.equal(errno.ESRCH, select(2, support.refusal(child:kill())))
      support.contains(child, "killed by signal")
    end
    local child <close> = assert(pb.spawn { "true" })
    support.raises(function() child:kill("TREM") end, "'TERM'")
  end)

  it("passes arguments as they are, with no shell", function()
    assert.equal("$HOME; * 7\n", output_of({ "echo", "$HOME; *", 7 }, {}))
  end)

  it("adds to the environment, or replaces it", function()
    local script = { "/bin/sh", "-c", 'echo "$A|$HOME|$LUA_CPATH"' }
    local inherited = os.getenv("LUA_CPATH") or ""
    assert.equal("1||" .. inherited .. "\n", output_of(script, { env = { A = 1, HOME = false } }))
    assert.equal("x=y||\n", output_of(script, { env = { "A=x=y" }, clear_env = true }))
  end)

  it("takes cwd and streams, in the list or beside it", function()
    local directory <close> = support.directory()
    local input, output = directory.path .. "/in", directory.path .. "/out"
    assert(file.write(input, "typed\n"))
    local child <close> = assert(pb.spawn({
      "sh", "-c", "cat; pwd >&2; echo end", cwd = "/", stdin = input,
    }, { stdout = output, stderr = output }))
    assert(child:wait())
    assert.equal("typed\n/\nend\n", file.read(output))
  end)

  it("refuses what cannot run, and says why", function()
    local directory <close> = support.directory()
    local path = directory.path .. "/text"
    assert(file.write(path, "text"))
    for _, case in ipairs {
      { { "no-such-program" }, errno.ENOENT, "not found on PATH" },
      { { "ls -l" }, errno.ENOENT, "each argument as its own item" },
      { { path }, errno.EACCES, "not an executable file" },
      { { "true", cwd = path .. "x" }, errno.ENOENT, "cwd " .. path },
      { { "true", stdout = directory.path }, errno.EISDIR, "stdout " .. directory.path },
    } do
      local message, code = support.refusal(pb.spawn(case[1]))
      assert.equal(case[2], code)
      support.contains(message, case[1][1], case[3])
    end
    support.shell("chmod +x " .. support.quote(path))
    local child <close> = assert(pb.spawn { path })
    support.contains(support.refusal(child:start()), "#!")
    assert.equal(errno.ENOEXEC, select(3, child:wait()))
  end)

  it("raises for a mistake in the call", function()
    support.raises(function() pb.spawn "ls" end, "list of arguments")
    support.raises(function() pb.spawn {} end, "empty")
    support.raises(function() pb.spawn { "ls", nil, "-l" } end, "no holes")
    support.raises(function() pb.spawn { "ls", "a\0b" } end, "NUL")
    support.raises(function() pb.spawn { "ls", stdot = "x" } end, "'stdout'")
    support.raises(function() pb.spawn { "ls", env = { ["A=B"] = "x" } } end, "env")
    local child = assert(pb.spawn { "true" })
    child:close()
    support.raises(function() child:wait() end, "closed child")
  end)

  it("keeps only its gate and the standard streams while held", function()
    local event <close> = assert(pb.perf_event_open("page-faults:u"))
    local stream <close> = assert(io.open("/dev/null"))
    local child <close> = assert(pb.spawn { "true", stdin = "/dev/null" })
    local held = assert(core.list_directory(("/proc/%d/fd"):format(child.pid)))
    table.sort(held)
    assert.same({ "0", "1", "2", "3" }, held)
    assert.truthy(event and stream)
  end)

  it("keeps no ring or map of its parent mapped while held", function()
    needs.bpf()
    local set <close> = assert(pb.open { "page-faults", sample_period = 1000 })
    local ring <close> = assert(pb.map { type = "ringbuf", size = 1 << 16 })
    local reader <close> = assert(ring:reader())
    local child <close> = assert(pb.spawn { "true" })
    support.contains(file.read("/proc/self/maps"), "anon_inode:[perf_event]", "anon_inode:bpf-map")
    assert.is_nil(file.read(("/proc/%d/maps"):format(child.pid)):match("anon_inode:%S+"))
    assert.truthy(set and reader)
  end)

  it("is killed and reaped by close, by collection and by the end of the state", function()
    local child = assert(pb.spawn { "sleep", "30" })
    assert(child:start())
    child:close()
    assert.is_false(exists(child.pid))
    local pid = assert(pb.spawn { "sleep", "30" }).pid
    collectgarbage()
    assert.is_false(exists(pid))
    local printed = support.lua [[child = require("perfbpf").spawn { "sleep", "30" }
      child:start() print(child.pid)]]
    assert.is_false(exists(assert(tonumber(printed))))
  end)

  it("leaves the host's other children and its signal handling alone", function()
    local function signal_state()
      return { file.read("/proc/self/status"):match("SigBlk:.-SigCgt:%s*%x+") }
    end
    local before, other = signal_state(), assert(io.popen("exit 7"))
    local child <close> = assert(pb.spawn(counted.command("calls", 1)))
    assert(child:wait())
    assert.same({ nil, "exit", 7 }, { other:close() })
    assert.same(before, signal_state())
  end)

  it("says so when the host ignores SIGCHLD and the status is lost", function()
    needs.that(select(2, support.shell("env --ignore-signal=CHLD true")) == 0, "GNU env")
    needs.no_sanitizers() -- their interpreter starts through a shell, which resets SIGCHLD
    local output = support.lua([[print(require("perfbpf").spawn { "true" }:wait())]],
      "env --ignore-signal=CHLD")
    support.contains(output, "ignores SIGCHLD")
  end)

  it("returns to Lua when Ctrl-C comes during a wait", function()
    local output = support.lua [[
      local child = require("perfbpf").spawn { "sh", "-c", "kill -INT $PPID; exec sleep 30" }
      print(pcall(child.wait, child))
      print(child:poll())]]
    support.contains(output, "interrupted!\nfalse\n")
  end)
end)
