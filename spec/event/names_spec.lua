local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local events = require "spec.event.support"
local pb = require "perfbpf"
local support = require "spec.support"

local encoding, refused = events.encoding, events.refused

--- A stand-in for time that no other load disturbs.
local function instructions_to_parse(text)
  local thousands = 0
  debug.sethook(function() thousands = thousands + 1 end, "", 1000)
  event.parse(text, { keep_going = true })
  debug.sethook()
  return thousands
end

describe("event names", function()
  local server

  setup(function() server = events.machine(events.SERVER) end)
  teardown(function() local _ <close> = server end)

  for name, expected in pairs {
    ["instructions"] = "config=0x1",
    ["cgroup-switches"] = "config=0xb type=0x1",
    ["dTLB-store-misses"] = "config=0x10103 type=0x3",
    ["r73003c"] = "config=0x73003c type=0x4",
    ["r0x8000000000000001"] = "config=0x8000000000000001 type=0x4",
    ["cs:uk"] = "config=0x3 exclude_hv type=0x1",
    ["cycles:Hpp"] = "exclude_guest precise_ip=0x2",
    ["mem:0x601040/8:w"] = "bp_type=0x2 config1=0x601040 config2=0x8 type=0x5",
    ["mem:16/2:r/period=3/k"] = "bp_type=0x1 config1=0x10 config2=0x2 exclude_hv exclude_user "
      .. "sample_period=0x3 type=0x5",
    ["cycles/freq=99,max-stack=8,no-inherit/"] = "freq sample_max_stack=0x8 sample_period=0x63",
    ["cycles/call-graph=fp,time,overwrite/"] = "sample_type=0x24 write_backward",
    ["cycles/branch_type=any_ret/"] = "branch_sample_type=0x20 sample_type=0x800",
    ["software/config=18446744073709551615/"] = "config=0xffffffffffffffff type=0x1",
  } do
    it("encodes " .. name, function()
      assert.equal(expected, encoding(name))
    end)
  end

  it("are the same however they are typed", function()
    for typed, usual in pairs {
      ["faults"] = "page-faults", ["cs"] = "context-switches", ["cpu-cycles"] = "cycles",
      ["PAGE_FAULTS"] = "page-faults", ["l1-dcache-load-misses"] = "L1-dcache-load-misses",
      ["LLC_LOAD_MISSES"] = "LLC-load-misses", ["Page Faults : u"] = "page-faults:u",
      ["\tpage - faults\r\n"] = "page-faults", ["R1A8"] = "r1a8", ["{ cs } : u"] = "cs:u",
      ["MEM: 0X10 / 8 : W"] = "mem:16/8:w", ["cs/period=5/:u"] = "cs/period=5/u",
      ["CPU / Event = 0x3C , UMASK=1 / u"] = "cpu/event=0x3c,umask=1/u",
      ["MEM_LOADS"] = "cpu/mem-loads/", ["IMC/CAS-READS/"] = "uncore_imc/cas_reads/",
    } do
      assert.is_nil(encoding(usual):find("refused"), usual)
      assert.equal(encoding(usual), encoding(typed), typed)
    end
  end)

  it("keep the case of modifiers", function()
    assert.not_equal(encoding "cycles:h", encoding "cycles:H")
    refused("cycles:U", "unknown modifier 'U'")
  end)

  it("mark the modifiers that are not attr fields", function()
    local list = assert(event.parse "cycles:P,{cs}:W,cs:b")
    assert.same({ true, 0, true }, { list[1].max_precise, list[1].attr.precise_ip, list[2].weak })
    support.contains(list[3].notes[1], "'b'")
  end)

  it("take the rest of perf's syntax", function()
    assert.equal(encoding "task-clock:u", encoding "1:1:u")
    assert.equal("config=0x1a8 sample_period=0x5 type=0x4", encoding "4:0x1a8/period=5/")
    assert.equal("config2=0x1", encoding "cpu-cycles/config2/")
    assert.equal(1 << 19, pb.attr("cycles/branch_type=counter/").branch_sample_type)
    assert.is_true(pb.attr("cycles/aux-action=pause/").aux_pause)
    assert.equal(encoding "cycles:u", encoding "cycles:uX")
    assert.same({ 0, 2, 3 }, assert(event.parse_one "cs/cpu=2-3,cpu=0/").cpus)
    for _, written in ipairs { "3-2", "' '", "'0,1'" } do
      refused(("cs/cpu=%s/"):format(written), "range such as 0-3")
    end
    refused("cycles:R", "retire latency", "weight_struct")
    refused("cycles/ratio-to-prev=2/", "not supported")
  end)

  it("include perf's tool events", function()
    local list = assert(event.parse "duration_time,User-Time,system_time")
    assert.same({ "duration_time", "user_time", "system_time" }, events.column(list, "tool"))
    assert.same({ "tool", "ns", {} }, { list[1].kind, list[1].unit, list[1].variants })
  end)

  it("get the nearest name when misspelt", function()
    for typed, meant in pairs {
      ["page-fualts"] = "page-faults", ["pagefaults:u"] = "page-faults",
      ["page\u{2010}faults"] = "page-faults", ["branch-miss"] = "branch-misses",
      ["LLC-load-mises"] = "LLC-load-misses", ["mem-lods"] = "cpu/mem-loads/",
      ["0x73003c"] = "r73003c", ["software:faults:1"] = "faults", ["cylces/period=1/"] = "cycles",
      ["sensr/heat/"] = "sensor",
    } do
      assert.equal(errno.ENOENT, refused(typed, typed, "did you mean '" .. meant .. "'"))
    end
    refused("cycles instructions", "commas")
  end)

  it("say what is malformed", function()
    for typed, problem in pairs {
      [""] = "name is missing", ["cs,"] = "name is missing", ["{}"] = "name is missing",
      ["{cs"] = "no '}'", ["cs}"] = "unexpected '}'", ["{cs,{cs}}"] = "nested",
      ["{cs}u"] = "may follow", ["{cs}:z"] = "unknown modifier", ["cs:"] = "followed by modifiers",
      ["cs:uu"] = "repeated", ["cs:pppp"] = "'ppp'", ["cs\0"] = "NUL",
      ["sched/sched_switch"] = "sched:sched_switch", ["cs/period=1 0/"] = "number",
      ["cs/period/"] = "needs a value", ["cs/period=1,freq=2/"] = "not both",
      ["cs/perod=1/"] = "'period'", ["cs/max-stack=65536/"] = "65535",
      ["cs/call-graph=dwarf/"] = "stack_user", ["cs/percore/"] = "leave it out",
      ["cs/config=18446744073709551616/"] = "64 bits", ["cs/branch_type=up/"] = "kind of branch",
      ["mem:main"] = "needs an address", ["mem:16/9"] = "1 to 8", ["mem:16:wx"] = "r, w, rw or x",
    } do
      assert.equal(errno.EINVAL, refused(typed, problem))
    end
  end)

  it("are refused over 64 KiB, before any work", function()
    local longest = ("cs,"):rep(21844) .. "cs  "
    assert.same({ 65536, 21845 }, { #longest, #assert(event.parse(longest)) })
    assert.equal(errno.E2BIG, refused(longest .. " ", "64 KiB"))
    assert.equal(0, instructions_to_parse(longest:rep(16)))
  end)

  it("take linear work to parse", function()
    for _, shape in ipairs { "cs,", "{cs,cs}:u,", "cpu/edge/,", "cs:z," } do
      local small = instructions_to_parse(shape:rep(200) .. "cs")
      assert.is_true(instructions_to_parse(shape:rep(1600) .. "cs") <= small * 9, shape)
    end
  end)

  it("cannot multiply without bound", function()
    local list = { ("duration_time,"):rep(2000) .. "cs" }
    for _ = 1, 10 do
      list = { list, list, list, list }
    end
    assert.equal(errno.E2BIG, refused(list, "more than"))
  end)
end)
