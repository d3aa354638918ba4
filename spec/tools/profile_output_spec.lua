local core = require "perfbpf.native"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local profiles = require "spec.support.profiles"
local support = require "spec.support"

local faults, pprof, PROGRAM = profiles.faults, profiles.pprof, profiles.PROGRAM

local HOSTILE = "</title><script>alert(1)</script>\"'&x;\n\27[2J\xff\u{FFFF}%1$script"

--- One sample, below a Lua function whose file is named HOSTILE.
local function hostile_profile()
  needs.tracepoints()
  local chunk = assert(load("local call = ...; call(); return", "=" .. HOSTILE))
  return assert(pb.profile({ "syscalls:sys_enter_geteuid", name = HOSTILE }, function()
    chunk(core.geteuid)
  end))
end

describe("a profile's", function()
  it("folded stacks add up, and are what save writes", function()
    local profile, total = faults { PROGRAM, "faults", "50" }, 0
    for count in profile:folded():gmatch(" (%d+)\n") do
      total = total + tonumber(count)
    end
    assert.equal(profile.samples, total)
    local dir <close> = support.directory()
    assert(profile:save(dir.path .. "/a.folded"))
    assert(profile:save(dir.path .. "/b.txt", { format = "folded" }))
    assert.equal(profile:folded(), file.read(dir.path .. "/a.folded"))
    assert.equal(profile:folded(), file.read(dir.path .. "/b.txt"))
    support.raises(function() profile:save("out.png") end, ".svg, .folded or .pb.gz")
    support.contains(support.refusal(profile:save("/nonexistent/a.svg")), "/nonexistent/a.svg")
  end)

  it("C++ names are demangled, and markup in a symbol stays one frame", function()
    needs.that(core.has_demangler(), "libstdc++")
    local profile = faults { PROGRAM, "named", "30" }
    support.contains(profile:folded(), "named;shop::Cart<int>::add 30\n",
      "named;<b>&amp\\x3ba\\x3bb'c]]> 30\n")
    support.contains(profile:svg(), "<title>&lt;b&gt;&amp;amp;a;b&#39;c]]&gt;  30 samples")
  end)

  it("flame graph has widths in proportion, and refers to nothing outside it", function()
    local svg = faults { PROGRAM, "faults", "500" }:svg { title = "Faults" }
    local function width(name)
      return tonumber(svg:match("<title>" .. name .. "  [^<]*</title><rect [^>]*width=\"([%d.]+)"))
    end
    assert.near(3, width("touch_many") / width("touch_few"), 0.01)
    support.contains(svg, ">Faults</text>")
    assert.is_nil(svg:gsub('xmlns="[^"]*"', ""):match("http") or svg:match("href"))
  end)

  it("hostile names stay text when printed and folded", function()
    local profile = hostile_profile()
    for _, text in ipairs { tostring(profile), profile:folded() } do
      assert.is_nil(text:find("[\0-\9\11-\31]"))
      assert.is_number(utf8.len(text))
      support.contains(text, "\\x0a\\x1b[2J\\xff")
    end
    assert.matches("^[^\n]+ 1\n$", profile:folded())
  end)

  it("flame graph is well-formed, with its own script alone, whatever the names", function()
    needs.program("xmllint")
    local dir <close> = support.directory()
    local empty = assert(pb.profile("cpu-clock", function() end, { period = 1000000000 }))
    assert.same({ 0, "" }, { empty.samples, empty:folded() })
    for _, profile in ipairs { hostile_profile(), empty } do
      assert(profile:save(dir.path .. "/x.svg", { title = HOSTILE }))
      assert.equal("1", support.shell(("xmllint --xpath \"count(//*[local-name()='script'])\" %s/x.svg")
        :format(dir.path)):match("^(%d+)\n?$"))
    end
  end)

  it("flame graph answers hover, zoom and search in a browser", function()
    needs.program("chromium")
    needs.no_sanitizers()
    local dir <close> = support.directory()
    local driver = assert(file.read("spec/support/flamegraph_driver.js"))
    local svg = faults { PROGRAM, "faults", "500" }:svg():gsub("</svg>", function(last)
      return "<script><![CDATA[" .. driver .. "]]></script>" .. last
    end)
    assert(file.write(dir.path .. "/x.svg", svg))
    local page = support.shell(("timeout 60 chromium --headless %s --disable-gpu --disable-quic "
      .. "--no-first-run --disable-background-networking --disable-component-update --disable-sync "
      .. "--user-data-dir=DIR/data --dump-dom file://DIR/x.svg 2>/dev/null")
      :format(core.geteuid() == 0 and "--no-sandbox" or ""):gsub("DIR", dir.path))
    assert.matches("^hover: touch_few  500 samples, [^|]*|zoom: 1168 wide, touch_many hidden|"
      .. "reset: touch_many shown|search: touch_few,touch_many|within faults: 99.%d+%% matched|"
      .. "bad pattern: 0.00%% matched$", page:match('data%-outcome="([^"]*)"') or page)
  end)

  it("pprof file has the same counts, with source lines", function()
    local profile = faults { PROGRAM, "faults", "100" }
    local top = pprof(profile, "-top -lines -sample_index=samples")
    assert.matches("of " .. profile.samples .. " total", top)
    local place = core.has_libdw() and " [^\n]*profiled%.c:%d+\n" or ""
    assert.matches("\n +300 [^\n]* touch_many" .. place, top)
    assert.equal(not core.has_libdw(), tostring(profile):find("libdw") ~= nil)
    assert.matches("thread: +profiled\n +100 +touch_few\n +faults\n +main\n", pprof(profile, "-traces"))
  end)

  it("pprof file gives clocks in time, and keeps hostile names", function()
    needs.root()
    local timed = assert(pb.profile("task-clock", { command = { PROGRAM, "split", "100" } }))
    assert.matches("Type: cpu\n.*ms [^\n]* heavy\n", pprof(timed, "-top -unit=ms"))
    support.contains(pprof(hostile_profile(), "-raw"), "alert(1)</script>\"'&x;\\x0a\\x1b[2J\\xff")
  end)
end)
