local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local find = profiles.find

local function spin(seconds)
  local deadline = os.clock() + seconds
  return function() return os.clock() < deadline or nil end
end

local HEAVY_LINE = debug.getinfo(1, "l").currentline + 1
local function heavy(steps)
  for _ = 1, steps do end -- luacheck: ignore 542
end

local function light(steps)
  for _ = 1, steps do end -- luacheck: ignore 542
end

-- Each call of core.geteuid is one sample, which makes the answers exact.
local function sample_calls(fn, options)
  needs.tracepoints()
  return assert(pb.profile("syscalls:sys_enter_geteuid", fn, options))
end

local function call_kernel(times)
  for _ = 1, times do
    core.geteuid()
  end
end

describe("pb.profile of a Lua function", function()
  it("gives Lua functions their shares, with file and line, and says how", function()
    needs.root()
    needs.real_speed()
    local profile = assert(pb.profile("cpu-clock", function()
      for _ in spin(0.6) do
        heavy(3000000)
        light(1000000)
      end
    end))
    local entry = find(profile, "heavy")
    assert.near(0.75, entry.total / profile.weight, 0.05)
    assert.near(0.25, find(profile, "light").total / profile.weight, 0.05)
    assert.same({ "lua", HEAVY_LINE }, { entry.kind, entry.line })
    assert.matches("profile_lua_spec.lua$", entry.file)
    support.contains(profile, "profile_lua_spec.lua:" .. HEAVY_LINE .. ")", "hook")
  end)

  it("charges each sample to the very call that made it", function()
    local function first() call_kernel(30) end
    local function second() call_kernel(12) end
    local profile = sample_calls(function()
      first()
      second()
      return "result", 2
    end)
    assert.same({ 42, 30, 12 },
      { profile.samples, find(profile, "first").total, find(profile, "second").total })
    assert.matches("^[^;]+;function %b();first %b();call_kernel %b();perfbpf.%a+.geteuid %[C%]",
      profile:folded())
    assert.same({ "result", 2, n = 2 }, profile.returned)
  end)

  it("keeps apart the functions of one line, even twins with no name", function()
    local named, twins = load([[
      local f = ... local function a(n) f(n) end local function b(n) f(n) end
      local twins = { function(n) f(n) end, function(n) f(n) end }
      return function() a(80) b(20) end, function() twins[1](70) twins[2](30) end]], "=lines")(call_kernel)
    local profile = sample_calls(named)
    assert.same({ 80, 20 }, { find(profile, "a").total, find(profile, "b").total })
    local folded = sample_calls(twins):folded()
    assert.matches("; ?[%a ]+ %(lines:2%);[^\n]* 70\n", folded)
    assert.matches(" #2 %(lines:2%);[^\n]* 30\n", folded)
  end)

  it("joins the closures of one function, and the copies of a chunk that is loaded again", function()
    local source = "local f, n = ...\nlocal function work() f(n) end\nreturn work"
    local maker = load(source, "=once")
    local profile = sample_calls(function()
      for times = 1, 4 do
        maker(call_kernel, times)()
        load(source)(call_kernel, 10 * times)()
        collectgarbage()
      end
    end)
    assert.equal(10, find(profile, "function (once:2)").total)
    assert.equal(100, find(profile, "work").total)
  end)

  it("charges a function that ends in a tail call for its own time", function()
    needs.root()
    needs.real_speed()
    needs.no_sanitizers() -- which add to the profiler's own share of the time
    local function trivial() end
    local function busy()
      for _ = 1, 50000 do end -- luacheck: ignore 542
      return trivial()
    end
    local profile = assert(pb.profile("cpu-clock", function()
      local going = spin(1) -- long enough that one stall of the machine is not a tenth of it
      while going() do
        busy()
      end
    end))
    assert.is_true(find(profile, "busy").total / profile.weight > 0.9)
  end)

  it("follows coroutines that it starts, and unhooks them afterwards", function()
    local inner
    local profile = sample_calls(function()
      inner = coroutine.create(function()
        call_kernel(5)
        coroutine.yield()
        call_kernel(1)
      end)
      coroutine.resume(inner)
    end)
    assert.equal(5, find(profile, "[coroutine]").total)
    assert.is_true(coroutine.resume(inner))
    assert.is_nil(debug.gethook(inner))
    assert.is_nil(debug.gethook())
  end)

  it("lets the function yield", function()
    needs.tracepoints()
    local step = coroutine.wrap(function()
      return sample_calls(function() call_kernel(coroutine.yield("paused")) end)
    end)
    assert.equal("paused", step())
    assert.equal(4, find(step(4), "call_kernel").total)
  end)

  it("reads its ring while the function runs, and loses nothing", function()
    local profile = sample_calls(function() call_kernel(3000) end, { pages = 8 })
    assert.same({ 3000, 0 }, { find(profile, "call_kernel").total, profile.lost })
  end)

  it("passes an error on, and leaves no hook", function()
    needs.root()
    local problem = {}
    assert.same({ false, problem }, { pcall(pb.profile, "cpu-clock", function() error(problem) end) })
    assert.is_nil(debug.gethook())
  end)

  it("leaves another hook in place, and says so", function()
    local function other() end
    debug.sethook(other, "r")
    finally(debug.sethook)
    local profile = sample_calls(function() call_kernel(3) end)
    assert.same({ other, 3 }, { debug.gethook(), profile.samples })
    assert.is_nil(profile.method)
    support.contains(profile, "another hook")
    support.contains(support.refusal(pb.profile("cpu-clock", function() end, { strict = true })), "hook")
  end)

  it("can be nested, and can do without the hook", function()
    local inner
    local outer = sample_calls(function()
      inner = sample_calls(function() call_kernel(2) end)
    end)
    assert.same({ 2, 2 }, { inner.samples, find(outer, "call_kernel").total })
    local native =
      sample_calls(function() assert(not debug.gethook() and core.geteuid()) end, { lua = false })
    assert.equal(1, native.samples)
    assert.is_nil(native:folded():find("%.lua"))
  end)

  it("cuts a very deep stack, and marks the cut", function()
    local function descend(depth)
      return 1 + (depth == 0 and core.geteuid() or descend(depth - 1))
    end
    assert.equal(1, find(sample_calls(function() descend(5000) end), "[deeper calls]").total)
  end)
end)
