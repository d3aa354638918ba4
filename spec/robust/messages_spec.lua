-- What the script's user gets to read when a call goes wrong, and in what is printed.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local HOSTILE, ESCAPED = "a\27[2J\u{9b}\xff", [[a\x1b[2J\xc2\x9b\xff]]

--- The message of a call that raises or refuses.
local function complaint(fn, ...)
  local succeeded, result, message = pcall(fn, ...)
  assert(not (succeeded and result), "the call succeeded")
  return succeeded and message or result
end

local CALLS = {
  function(name) return pb.spawn { name } end,
  function(name) return pb.spawn { "true", cwd = name } end,
  function(name) return pb.spawn { "true", [name] = 1 } end,
  function(name) return pb.stat("cs", { command = { name } }) end,
  function(name) return pb.open("uprobe:" .. name .. ":main") end,
  function(name) return pb.open("cs", { cgroup = name }) end,
  function(name) return pb.load { path = name } end,
  function(name) return pb.symbols("/" .. name) end,
  function(name) return pb.metrics():save(name .. "/x") end,
  function(name) return pb.attr("cs")[name] end,
}

describe("a message", function()
  it("cuts a huge name short, and keeps the cause", function()
    for _, name in ipairs { ("x"):rep(200000), ("x "):rep(100000), ("\1\n"):rep(100000) } do
      for index, call in ipairs(CALLS) do
        local message = complaint(call, name)
        assert(#message < 1000, ("call %d gave %d bytes"):format(index, #message))
      end
    end
    assert.matches("^cannot run 'x+%.%.%.x+': not found on PATH$", complaint(CALLS[1], ("x"):rep(10 << 20)))
  end)

  it("escapes what a terminal would act on", function()
    for _, call in ipairs(CALLS) do
      assert.is_nil(complaint(call, HOSTILE):find("[\27\x9b\xff]"))
    end
    support.contains(complaint(CALLS[1], HOSTILE), ESCAPED)
  end)

  it("quotes a line of C without its byte order mark and carriage return", function()
    needs.program("clang")
    assert.matches("^source.c:1: int x = y;\n", complaint(pb.load, { source = "\u{feff}int x = y; \r\n" }))
  end)
end)

describe("what is printed", function()
  it("is escaped, and short", function()
    local child <close> = assert(pb.spawn { "true", HOSTILE })
    local long <close> = assert(pb.spawn { "true", ("x "):rep(50000) })
    for _, printed in ipairs {
      child,
      require "perfbpf.util.pretty" { [HOSTILE] = { HOSTILE } },
      pb.metrics():gauge("g", { [HOSTILE] = 1 }),
      pb.histogram({ [{ bucket = 1, name = HOSTILE }] = 1 }, { print = false }),
      assert(pb.stat("cs", { command = { "true", HOSTILE } })),
      long,
      assert(pb.stat("cs", { command = long.command })),
    } do
      assert.is_nil(tostring(printed):find("[\27\x9b\xff]"))
      assert.is_true(#tostring(printed) < 2000)
    end
  end)

  it("has no note from pb.features or pb.list", function()
    needs.tracepoints()
    assert.equal("", (support.lua [[local pb = require "perfbpf" pb.features() pb.list "sched:*"]]))
    needs.program("setpriv")
    assert.equal("", (support.lua([[require("perfbpf").list "software"]],
      [[unshare -m sh -c 'mount -t tmpfs none /sys/kernel; exec setpriv --bounding-set -sys_admin "$@"' -]])))
  end)
end)

describe("Ctrl-C", function()
  local PRESS = [[{ "sh", "-c", "kill -INT $PPID; exec sleep 60" }]]

  local function is_plain(output)
    assert.matches("^[^\n]*: interrupted!\n$", output)
    assert.is_nil(output:find("perfbpf", 1, true))
  end

  it("in child:wait is one line, or the usual string at the script's line", function()
    local source = "local child = require('perfbpf').spawn " .. PRESS
    is_plain(support.lua(source .. " child:wait()"))
    assert.equal("false\t(command line):1: interrupted!\n",
      (support.lua(source .. " print(pcall(child.wait, child))")))
  end)

  it("in pb.load is one line, and leaves no folder", function()
    local directory <close> = support.directory()
    local clang = directory.path .. "/clang"
    assert(file.write(clang, "#!/bin/sh\nkill -INT $PPID\nexec sleep 60\n"))
    is_plain(support.lua([[require("perfbpf").load { source = "" }]],
      ("chmod +x %s; PERFBPF_CLANG=%s TMPDIR=%s"):format(clang, clang, directory.path)))
    assert.same({ "clang" }, core.list_directory(directory.path))
  end)

  it("in a reader's poll is one line", function()
    needs.root()
    is_plain(support.lua [[local pb = require "perfbpf"
      local reader = pb.open({ "dummy", comm = true }, "self", { inherit = false }):reader()
      child = pb.spawn { "sh", "-c", "until grep -qE '^(271|73) ' /proc/$PPID/syscall; do :; done; "
        .. "kill -INT $PPID" } -- ppoll, on x86-64 and arm64
      child:start()
      reader:poll(60)]])
  end)

  it("is not what cuts the traceback of the script's own error", function()
    support.contains(support.lua [[function inner() error "mine" end
      require("perfbpf").stat("cs", function() inner() end)]], "in function 'inner'")
  end)
end)

describe("a child's ending", function()
  it("is not taken for the errno of the same number", function()
    for script, how in pairs { ["exit 24"] = "exit", ["ulimit -c 0; kill -24 $$"] = "signal" } do
      local child <close> = assert(pb.spawn { "sh", "-c", script })
      assert.same({ nil, how, 24 }, { child:wait() })
    end
  end)
end)

describe("a refusal at the prompt", function()
  local function typed(lines, option)
    return (support.shell(("printf '%%s\\n' %s | %s -l pb=perfbpf %s")
      :format(support.quote(lines), support.LUA, option or "-i")))
  end

  local function times_shown(output)
    return select(2, output:gsub("not found on PATH", "")) + select(2, output:gsub("No such process", ""))
  end

  it("is shown once if the line drops it or prints it, and not if the line keeps it", function()
    for line, times in pairs {
      ["c = pb.spawn { 'no-such' }"] = 1,
      ["pb.spawn { 'no-such' }"] = 1,
      ["c = assert(pb.spawn { 'no-such' })"] = 1,
      ["c, message = pb.spawn { 'no-such' }"] = 0,
      ["run = pb.stat\nr = run('cs', { command = { 'no-such' } })"] = 1,
      ["c = pb.spawn { 'false' }\nok = c:wait()\nok = c:kill()"] = 1,
    } do
      local output = typed(line)
      assert(times_shown(output) == times and not output:find("perfbpf: exit"), output)
    end
  end)

  it("is shown for a probe, and for a map's method", function()
    needs.bpf()
    support.contains(typed "l = pb.probe('no_such_event', function() end)", "perfbpf: unknown event")
    support.contains(typed("m = pb.map { type = 'hash', key = 'u32', value = 'u32', max_entries = 1 }\n"
      .. "ok = m:set(1, 1)\nok = m:set(2, 2)"), "perfbpf: ")
  end)

  it("is not shown by a script on standard input", function()
    assert.equal("", typed("c = pb.spawn { 'no-such' }", "-"))
  end)
end)

describe("a call that runs out of descriptors", function()
  --- Runs `call` with each number of free descriptors, and prints what is neither success nor the limit.
  local SWEEP = [[
    local pb = require "perfbpf"
    local _ = pb.STOP
    pb.on_note = false
    local held, refusals = {}, 0
    repeat
      local stream = io.open("/dev/null")
      held[#held + 1] = stream
    until not stream
    for _ = 1, #held do
      local result, message, code = call(pb)
      if result then
        return print(refusals > 0 and "works")
      elseif code ~= %d or not message:find("ulimit -n", 1, true) then
        print(message)
      end
      refusals = refusals + 1
      table.remove(held):close()
    end]]

  for _, call in ipairs {
    "pb.stat('cs', { command = { 'true' } })",
    "pb.open('uprobe:libc:malloc')",
    "pb.open('cs', { cpu = 'all' })",
    "pb.probe('sched:sched_switch', function() end, 'self')",
    "pb.map { type = 'percpu_array', value = 'u64', max_entries = 1 }",
    "pb.symbols 'self'",
  } do
    it("names the limit: " .. call, function()
      needs.bpf()
      needs.pmu("uprobe")
      local source = ("local function call(pb) return %s end "):format(call) .. SWEEP:format(errno.EMFILE)
      assert.equal("works\n", (support.lua(source, "ulimit -n 64;")))
    end)
  end

  it("works or names the limit in pb.funcstat of 15 functions", function()
    needs.bpf()
    needs.pmu("uprobe")
    assert.equal("true\n", (support.lua([[local pb, names = require "perfbpf", {}
      pb.on_note = false
      for name in ("malloc free calloc realloc read write open close puts getpid getuid getenv atoi qsort "
        .. "rand"):gmatch("%a+") do
        names[#names + 1] = "libc:" .. name
      end
      local result, message = pb.funcstat(names, { command = { "true" } })
      print(result ~= nil or message:find("ulimit -n", 1, true) ~= nil or message)]], "ulimit -Sn 64;")))
  end)

  it("names the limit if the core cannot even be loaded", function()
    support.contains(support.lua([[local pb, held = require "perfbpf", {}
      for index = 1, 64 do held[index] = io.open("/dev/null") end
      pb.cpus()]], "ulimit -n 64;"), "(command line):3: cannot load perfbpf", "ulimit -n")
  end)
end)
