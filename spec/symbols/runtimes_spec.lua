-- The real runtimes, with the flags that the notes and docs/runtimes.md give.
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function profile(command)
  needs.root()
  needs.libdw()
  needs.program(command[1])
  local child <close> = assert(pb.spawn(command))
  local result, message = pb.profile("cpu-clock:u", child)
  os.remove(("/tmp/perf-%d.map"):format(child.pid))
  return assert(result, message)
end

--- Asserts that many samples are in `inner`, and that nearly all of those have `outer` above it.
local function assert_calls(result, outer, inner)
  local inside, whole = 0, 0
  for stack, samples in result:folded():gmatch("([^\n]*) (%d+)\n") do
    local at = stack:find(inner)
    inside = inside + (at and samples or 0)
    whole = whole + (at and stack:sub(1, at):find(outer) and samples or 0)
  end
  assert(inside >= 20 and whole >= 0.9 * inside, ("%d of %d in:\n%s"):format(whole, inside, result))
end

describe("Node", function()
  local SCRIPT = [[
    function spin() { let x = 0; for (let i = 0; i < 1e6; i++) x = x * 31 + i | 0; return x }
    for (let round = 0; round < 100; round++) globalThis.sum += spin()]]

  local function with_names(script)
    local dir <close> = support.directory() -- for the log that comes with the flag
    return profile {
      "node", "--perf-basic-prof", "--no-turbo-inlining", "--logfile=" .. dir.path .. "/log",
      "--no-logfile-per-isolate", "-e", script,
    }
  end

  it("has names and whole stacks with --perf-basic-prof, and its functions match when they move", function()
    local before = with_names(SCRIPT)
    assert_calls(before, "node::Start", "spin ")
    assert.matches("\n[^\n(]*%*spin %S+:2:%d+\n", with_names("\n" .. SCRIPT):diff(before):top(10000))
  end)

  it("is told that flag alone without it", function()
    local notes = table.concat(profile { "node", "-e", SCRIPT }.notes, "\n")
    support.contains(notes, "run node with --perf-basic-prof")
    assert.is_nil(notes:find("Java"))
  end)
end)

describe("Java", function()
  it("has names from the map that it writes at exit, and whole stacks", function()
    needs.program("javac")
    local dir <close> = support.directory()
    assert(file.write(dir.path .. "/Spin.java", [[class Spin {
      static long sum;
      static void spin() { for (long i = 0; i < 100000; i++) sum = sum * 31 + i ^ sum >> 3; }
      public static void main(String[] arguments) { for (int round = 0; round < 1000; round++) spin(); }
    }]]))
    assert.same({ "", 0 }, { support.shell("javac -J-XX:TieredStopAtLevel=1 " .. dir.path .. "/Spin.java") })
    assert_calls(profile {
      "java", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "-XX:+PreserveFramePointer",
      "-cp", dir.path, "Spin",
    }, "JavaCalls::call_helper", "void Spin%.spin%(%)")
  end)
end)

describe("Python", function()
  local SCRIPT = "def spin():\n  for i in range(3000000): i * i\ndef outer(): spin()\nouter()"

  local function needs_trampolines()
    local _, status = support.shell([[python3 -c 'import sys; sys.activate_stack_trampoline' ]])
    needs.that(status == 0, "Python 3.12 or later")
  end

  it("has its own functions in whole stacks with -X perf", function()
    needs_trampolines()
    local result = profile { "python3", "-X", "perf", "-c", SCRIPT }
    assert_calls(result, "Py_BytesMain.*py::<module>.*py::outer", "py::spin")
    assert.is_nil(table.concat(result.notes):find("-X perf", 1, true))
  end)

  it("is told that flag without it", function()
    needs_trampolines()
    support.contains(table.concat(profile { "python3", "-c", SCRIPT }.notes), "run python with -X perf")
  end)
end)
