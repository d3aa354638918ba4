local needs = require "spec.support.needs"
local pb = require "perfbpf"
local returning = require "spec.support.returning"
local support = require "spec.support"

local PLAIN, SWITCHING = returning.PLAIN, returning.SWITCHING
local IN_PLACE = { returns = "in_place" }

local function tally(part)
  return { part.calls, part.recursive_calls, part.unfinished }
end

local function measure(name, command, options)
  return assert(returning.unharmed(name, command, options))
end

local function notes_of(result)
  return table.concat(result.notes, "\n")
end

describe("pb.funcstat, with returns in place", function()
  needs.in_each_test(returning.needs_probes)

  it("counts Go's calls exactly while stacks grow, goroutines interleave and panics unwind", function()
    for _, suffix in ipairs { "", "-stripped" } do
      local result = measure({ "main.big", "main.deep", "main.fail" }, { returning.growing() .. suffix })
      assert.same({ 20, 0, 0 }, tally(result.functions["main.big"]))
      assert.same({ 20, 20 * 50, 0 }, tally(result.functions["main.deep"]))
      assert.same({ 10, 0, 10 }, tally(result.functions["main.fail"]))
      support.contains(notes_of(result), "any other goroutine")
    end
  end)

  it("counts a C++ function that throws, and one that returns from its handler", function()
    for _, suffix in ipairs { "", "-stripped" } do
      local result = measure({ "check", "recover" }, { returning.throwing() .. suffix, "30" })
      assert.same({ 40, 0, 20 }, tally(result.functions.check))
      assert.same({ 30, 0, 0 }, tally(result.functions.recover))
    end
  end)

  it("counts a function that yields between coroutines, and says that its counts overlap", function()
    local result = measure("yielding", { SWITCHING, "yield", "25" })
    assert.same({ 100, 0, 0 }, tally(result))
    support.contains(notes_of(result), "overlapped with another on their thread")
  end)

  it("tells recursion in a coroutine from a call in its neighbour", function()
    assert.same({ 100, 200, 0 }, tally(measure("yielding", { SWITCHING, "yield-nested", "25" })))
  end)

  it("counts calls in a signal handler whose stack lies higher", function()
    assert.same({ 20, 0, 0 }, tally(measure("signalled", { SWITCHING, "signal", "10" })))
  end)

  it("agrees with the kernel's probe on recursion, cold parts and longjmp", function()
    local result = measure("recurse", { PLAIN, "recurse", "3" }, IN_PLACE)
    assert.same({ 3, 3 * 199, 0 }, tally(result))
    assert.same({}, result.notes)
    assert.is_true(result.counts["task-clock"] > 0)
    assert.same({ 80, 0, 0 }, tally(measure("branchy", { PLAIN, "call", "80" }, IN_PLACE)))
    assert.same({ 10, 0, 10 }, tally(measure("escape", { PLAIN, "escape", "20" }, IN_PLACE)))
  end)

  it("counts the calls that follow one that longjmp left, however deep they are", function()
    for _, returns in ipairs { "kernel", "in_place" } do
      local result = measure("escape", { PLAIN, "stale", "30" }, { returns = returns })
      assert.same({ 30, 0, 1 }, tally(result))
      assert.is_true(result.counts["task-clock"] > 0)
      support.contains(notes_of(result), "30 call(s) were made deeper")
    end
  end)

  it("pairs an empty function, wide frames, and recursion through another function", function()
    local result = measure({ "empty", "recurse_widely", "ping" }, { PLAIN, "recurse", "3" }, IN_PLACE)
    assert.same({ 3, 0, 0 }, tally(result.functions.empty))
    assert.same({ 3, 3 * 9, 0 }, tally(result.functions.recurse_widely))
    assert.same({ 3, 3 * 5, 0 }, tally(result.functions.ping))
    assert.same({}, result.notes)
  end)

  it("falls back with a note for a function that leaves by a jump, unless strict", function()
    local result = measure("by_jump", { PLAIN, "call", "5" }, IN_PLACE)
    assert.equal(5, result.calls)
    support.contains(notes_of(result), "'by_jump' cannot be probed in place", "leaves by a jump")
    support.contains(support.refusal(pb.funcstat("by_jump", { command = { PLAIN } },
      { returns = "in_place", strict = true })), "strict = true refuses")
  end)

  it("names the probe when the fallback kills the target", function()
    local target = { command = { returning.throwing(), "3" }, stderr = "/dev/null" }
    local result = assert(pb.funcstat("by_jump", target))
    assert.equal(6, result.signal)
    support.contains(notes_of(result), "if an exception passes through",
      "died of SIGABRT under uretprobe:throwing:by_jump")
  end)

  it("refuses, or leaves working, the functions of libc that use their return address", function()
    local command = { "lua5.4", "-e", "pcall(error) print(not package.loadlib('libz.so.1', 'zlibVersion'))" }
    for _, name in ipairs { "_setjmp", "__sigsetjmp", "swapcontext", "getcontext", "dlopen", "dlsym" } do
      local result, message = returning.unharmed("libc:" .. name, command)
      if result then
        assert.same({ 1, 0, 0 }, tally(result))
      else
        support.contains(message, "would break the program")
      end
    end
  end)
end)
