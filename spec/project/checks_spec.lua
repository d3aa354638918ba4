-- The project's own checks must be able to fail.
local needs = require "spec.support.needs"
local results = require "spec.support.results"
local support = require "spec.support"

local function write(path, text)
  assert(io.open(path, "w")):write(text):close()
  return path
end

describe("the test reporter", function()
  local function summarise(spec, flags)
    local scratch <close> = support.directory()
    local saved = scratch.path .. "/run.results"
    support.shell(("env -u PERFBPF_ONLY PERFBPF_RESULTS=%s %s spec/support/busted.lua %s")
      :format(saved, support.LUA, write(scratch.path .. "/a_spec.lua", spec)))
    return support.shell(("%s spec/support/summary.lua %s %s")
      :format(support.LUA, flags or "", saved))
  end

  it("counts passes, skips, failures, leaks and crashes", function()
    local output, status = summarise [[
      it("passes", function() end)
      it("skips", function() require("spec.support.needs").that(false, "luck") end)
      it("fails", function() error("one\ttwo\nthree") end)
      it("leaks", function() _G.kept = io.open("/dev/null") end)
      it("crashes", function() os.exit(0) end)
    ]]
    support.contains(output, "needs luck", "one\ttwo\nthree", "after leaks", ": crashes\ncrashed")
    assert.matches("\n2 passed, 3 failed, 1 skipped\n$", output)
    assert.equal(1, status)
  end)

  it("fails a hardware test that ran nowhere", function()
    local output, status = summarise([[
      it("counts", function() require("spec.support.needs").that(false, "hardware counters") end)
    ]], "--hardware")
    support.contains(output, "counts\nthis hardware test was skipped everywhere")
    assert.equal(1, status)
  end)
end)

describe("the parallel runner", function()
  -- The files have names that stages.lua puts in the two lanes of one stage.
  local function run(first, second)
    local scratch <close> = support.directory()
    support.shell(("mkdir -p %s/spec/project"):format(scratch.path))
    write(scratch.path .. "/spec/project/unlisted_spec.lua", first:gsub("SCRATCH", scratch.path))
    write(scratch.path .. "/spec/project/install_spec.lua", second:gsub("SCRATCH", scratch.path))
    local saved = scratch.path .. "/run.results"
    local command = "env -u PERFBPF_ONLY PERFBPF_RESULTS=%s %s spec/support/parallel.lua -- %s"
    local output, status = support.shell(command:format(saved, support.LUA, scratch.path))
    return output, status, (results.tally(results.read(saved)))
  end

  needs.in_each_test(needs.real_speed)

  it("runs two lanes at once, and adds them up", function()
    local MEET = [[it("meets the other", function()
      assert(os.execute("touch SCRATCH/%s; timeout 30 sh -c 'until [ -e SCRATCH/%s ]; do sleep 0.01; done'"))
    end)]]
    local output, status, saved = run(MEET:format("a", "b"), MEET:format("b", "a"))
    assert.matches("\n2 passed, 0 failed, 0 skipped\n$", output)
    assert.same({ 0, "2 passed, 0 failed, 0 skipped" }, { status, saved })
  end)

  it("fails for a failure in one lane, and for a lane that stops early", function()
    local output, status, saved = run([[it("fails", function() error("mine") end)]], "os.exit(0)")
    support.contains(output, "mine", "install_spec.lua: and the files after it", "stopped before the end")
    assert.same({ 1, "0 passed, 2 failed, 0 skipped" }, { status, saved })
  end)

  it("fails for a lane whose process fails after its last test", function()
    local output, status, saved = run([[it("passes", function() end)]], [[it("passes too", function()
      _G.last_of_all = setmetatable({}, { __gc = function() os.exit(23) end })
    end)]])
    support.contains(output, "failed after its last test, with exit status 23")
    assert.same({ 1, "2 passed, 1 failed, 0 skipped" }, { status, saved })
  end)

  it("gives each lane a libc of its own to probe", function()
    local SHOW = [[it("shows its libc", function()
      local pb = require "perfbpf"
      local child <close> = assert(pb.spawn { "true" })
      local target = assert(require("perfbpf.system.target").resolve(child))
      local files = assert(require("perfbpf.event.sites.library").find("libc", target, {}))
      assert(#files == 1 and assert(io.open("/proc/self/maps")):read("a"):find(files[1].path, 1, true))
      print("libc is " .. files[1].path)
    end)]]
    local output, status = run(SHOW, SHOW)
    local first, second = output:match("libc is (%S+).*libc is (%S+)")
    assert.equal(0, status, output)
    assert.not_equal(first, second)
  end)
end)

describe("make lint", function()
  local FAULTS = {
    { "lint-lua", "luacheck", "lua/a.lua", "local unused = 1\n", "unused variable" },
    { "lint-layers", "make", "lua/a.lua", "return require(...)\n", "a literal name" },
    { "lint-format", "clang-format", "src/a.c", "int  a;\n", "clang-format" },
    { "lint-shell", "shellcheck", "make/a.sh", "#!/bin/sh\nrm $1\n", "SC2086" },
    { "lint-warnings", "cc", "src/a.c", "static int a;\n", "-Werror" },
    { "lint-tidy", "clang-tidy", "src/a.c", "int f(void) { int *p = 0; return *p; }\n",
      "NullDereference" },
    { "lint-types", os.getenv("LUALS") or "lua-language-server", "lua/a.lua",
      "return math.floor('a')\n", "param-type-mismatch" },
  }

  for _, fault in ipairs(FAULTS) do
    local target, program, path, text, complaint = table.unpack(fault)
    it("fails in " .. target, function()
      needs.program("git")
      needs.program(program)
      needs.no_sanitizers()
      local copy <close> = support.directory()
      support.shell(("mkdir %s/src %s/lua; cp -r Makefile make scripts .clang-* .luarc.json %s")
        :format(copy.path, copy.path, copy.path))
      support.shell(("mkdir %s/spec; cp -r spec/support %s/spec"):format(copy.path, copy.path))
      write(copy.path .. "/" .. path, text)
      local output, status = support.shell(("cd %s; git init -q; make BUILD=build %s FILES=%s")
        :format(copy.path, target, path))
      support.contains(output, complaint)
      assert.not_equal(0, status)
    end)
  end
end)

describe("the check of layers", function()
  local function check(path, text)
    local copy <close> = support.directory()
    support.shell(("cp -rL lua scripts %s; mkdir -p %s/%s"):format(copy.path, copy.path, path:match(".*/")))
    write(copy.path .. "/" .. path, text)
    return support.shell(("cd %s; %s scripts/check_layers.lua %s"):format(copy.path, support.LUA, path))
  end

  for name, case in pairs {
    ["a later layer"] = { 'local a = require "perfbpf.bpf.map"', "a.lua:1: perf may not require bpf" },
    ["a later layer, lazily"] = {
      'return function()\n  return "--" .. require("perfbpf.tools.stat").x\nend', "a.lua:2: perf may not",
    },
    ["the root table"] = { 'local pb = require "perfbpf"', "not a module of any layer" },
    ["a module that is missing"] = { 'local a = require "perfbpf.util.absent"', "not a module" },
    ["a computed name"] = { 'local a = require("perfbpf.util." .. ...)', "a literal name" },
    ["require under another name"] = { "local a = pcall(require, 'perfbpf.bpf.map')", "a literal name" },
    ["a lazy require that saves nothing"] = {
      'return function() return require "perfbpf.util.errno" end', "require it at the top",
    },
    ["a compiler that asks the system"] = {
      'local a = require "perfbpf.system.file"', "compiler may not", path = "lua/perfbpf/compiler/a.lua",
    },
    ["a compiler that loads the C core through another module"] = {
      'local a = require "perfbpf.types.btf"', "compiler may not", path = "lua/perfbpf/compiler/a.lua",
    },
    ["a folder that is no layer"] = {
      'local a = require "perfbpf.util.errno"', "in no layer", path = "lua/perfbpf/other/a.lua",
    },
  } do
    it("rejects " .. name, function()
      local output, status = check(case.path or "lua/perfbpf/perf/a.lua", case[1])
      support.contains(output, case[2])
      assert.equal(1, status)
    end)
  end

  it("accepts earlier layers, lazy requires that save time, and the word in comments and strings", function()
    assert.same({ "", 0 }, { check("lua/perfbpf/perf/a.lua", [==[
local event = require "perfbpf.event" -- it's no use to require "perfbpf.tools.stat"
local text = [[require(x)]] .. 'require "\'' .. "require" --[[
require(y) ]]
return function() return require("perfbpf.perf.diagnose") end
]==]) })
  end)
end)
