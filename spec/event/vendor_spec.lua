local core = require "perfbpf.native"
local events = require "spec.event.support"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local support = require "spec.support"

-- An invented table, laid out as `perf list --details` lays its own out.
local FAKE_PERF = [=[#!/bin/sh
echo "$*" >> "$SYSFS_PATH/calls"
case "$*" in
*--json*) exit 129 ;;
*metric) printf '%s\n' 'Metrics:' '' '  miss_ratio' \
  '       [Misses per load]' '       [loads.miss / loads.all]' ;;
stat*) printf '%s\n' 'perf_event_attr:' '  type   4' '  config   0x109' \
  '  { bp_addr, config1 }  0x300000002' '------' ;;
*) printf '%s\n' \
  '  plain.event OR cpu/plain.event/      [Kernel PMU event]' '' 'cache:' \
  '  loads.miss     ' '       [Loads that [really] missed, as' '        in a/b/ cases]' \
  '        cpu/event=0xd1,period=0x186a7,umask=0x20/ ' \
  '  loads.newer' '       [In the form of later versions]' '        default_core/event=0xd2,any=0/' \
  '  loads.wide' '       [Cut to 32 bits]' '        cpu/event=0x9,umask=0x1,offcore_rsp=0x2/' \
  '  loads.any' '       [Needs a term]' '        cpu/event=0xd2,any=0x1/' \
  '  unc_m_reads' '       [Reads. Unit: uncore_imc]' '        uncore_imc_0/event=0x4/' \
  '  unc_free_one' '       [One box. Unit:' '        uncore_imc_free_running_1]' \
  '        uncore_imc_free_running_1/event=0xff/' \
  '  both.types' '       [Unit: cpu_atom]' '        cpu_atom/event=0xc5/' \
  '  both.types' '       [Unit: cpu_core]' '        cpu_core/event=0xc6/' ;;
esac
]=]

local function with_fake_perf(pmus, names, script, environment)
  local directory <close> = support.directory()
  events.write_tree(directory.path, pmus)
  assert(file.write(directory.path .. "/perf", script or FAKE_PERF))
  support.shell("chmod +x " .. directory.path .. "/perf")
  environment = ("PATH=DIR SYSFS_PATH=DIR XDG_CACHE_HOME=DIR "):gsub("DIR", directory.path)
    .. (environment or "")
  return events.encodings_under(environment, names), file.read(directory.path .. "/calls")
end

local function listing_calls(section)
  return ("list --json --details --deprecated %s\nlist --details --deprecated %s\n"):format(section,
    section == "metric" and ": metric" or section)
end

--- A perf that prints one text for `list`, another for `stat`, and perhaps a third for `list --json`.
local function perf_printing(list, stat, json)
  local function printing(text)
    return text and "printf '%s\\n' " .. support.quote(text) or "exit 129"
  end
  return ('#!/bin/sh\ncase "$*" in\n*--json*) %s ;;\nlist*) %s ;;\nstat*) %s ;;\nesac\n')
    :format(printing(json), printing(list), printing(stat))
end

local function on_skylake(names)
  needs.that(core.has_libpfm(), "libpfm4")
  needs.that(select(2, core.uname()) == "x86_64", "libpfm4's x86 tables")
  local machine <close> = events.machine(events.SERVER)
  return events.encodings_under("PATH=/none LIBPFM_FORCE_PMU=skl SYSFS_PATH=" .. machine.path, names)
end

describe("perf's tables", function()
  it("give vendor names, without the period that they advise", function()
    assert.same({
      "config=0x20d1 precise_ip=0x2 type=0x4",
      "config=0x10020d1 type=0x4",
      "config=0x20d1 sample_period=0x5 type=0x4",
      "config=0xd2 type=0x4",
      "config=0x109 config1=0x300000002 type=0x4",
      "config=0x4 type=0x14 | config=0x4 type=0x15 | config=0x4 type=0x16",
      "config=0x4 type=0x15",
      "config=0xff type=0x18",
    }, (with_fake_perf(events.SERVER, {
      "LOADS.MISS:pp", "cpu/loads.miss,cmask=1/", "loads.miss/period=5/", "loads.newer",
      "plain.event", "unc_m_reads", "uncore_imc_2/unc_m_reads/", "unc_free_one",
    })))
  end)

  it("give all 64 bits of a value that perf list cuts short", function()
    local encodings = with_fake_perf(events.SERVER, { "loads.wide" })
    assert.same({ "config=0x109 config1=0x300000002 type=0x4" }, encodings)
  end)

  it("give each core type its own encoding", function()
    local encodings = with_fake_perf(events.HYBRID, { "both.types" })
    assert.same({ "config=0xc6 type=0x4 | config=0xc5 type=0x9" }, encodings)
  end)

  it("are read once, and only when nothing else knew the name", function()
    local _, calls = with_fake_perf(events.SERVER, { "cycles", "mem-loads", "cpu/event=1/", "r1" })
    assert.is_nil(calls)
    _, calls = with_fake_perf(events.SERVER, { "loads.miss", "loads.newer", "unc_m_reads" })
    assert.equal(listing_calls("pmu"), calls)
  end)

  it("explain the names that cannot be opened, and never see the user's text", function()
    local messages, calls = with_fake_perf(events.SERVER, { "loads.mis", "loads.any", "miss_ratio", "$(x)" })
    support.contains(messages[1], "did you mean 'loads.miss'")
    support.contains(messages[2], "needs the term 'any'")
    support.contains(messages[3], "metric", "loads.miss / loads.all")
    assert.equal(listing_calls("pmu") .. listing_calls("metric"), calls)
  end)

  it("are read as JSON, with its escapes, where perf has that", function()
    local json = [=[[
{
  "Unit": "cpu", "EventName": "loads.miss", "BriefDescription": "A \"}\" and a \\",
  "Encoding": "cpu/event=0xd1,period=100007,umask=32/"
},
{ "Unit": "cpu", "EventName": "loads.wide", "Encoding": "cpu/event=9,offcore_rsp=0x3FBFC00001/" },
{ "Unit": "uncore_imc", "EventName": "uncore_imc/plain/", "Encoding": "uncore_imc/event=5/" },
{ "Unit": "uncore_imc_2", "EventName": "one.box", "Encoding": "uncore_imc/event=6/" }
]]=]
    assert.same({
      "config=0x20d1 type=0x4", "config=0x9 config1=0x3fbfc00001 type=0x4",
      "config=0x5 type=0x14 | config=0x5 type=0x15 | config=0x5 type=0x16", "config=0x6 type=0x15",
    }, (with_fake_perf(events.SERVER, { "loads.miss", "loads.wide", "plain", "one.box" },
      perf_printing(nil, nil, json))))
  end)

  it("have the deprecated events too, which perf leaves out of its JSON", function()
    local json = '[{ "Unit": "cpu", "EventName": "new.name", "Encoding": "cpu/event=1/" }]'
    local list =
      "  new.name\n       [Text]\n        cpu/event=9/\n  old.name\n       [Text]\n        cpu/event=2/"
        .. "\n  branch-miss\n       [Text]\n        cpu/legacy-cache-config=5/"
    support.contains(with_fake_perf(events.SERVER, { "branch-miss" }, perf_printing(list, nil, json))[1],
      "unknown event")
    assert.same({ "config=0x1 type=0x4", "config=0x2 type=0x4" },
      (with_fake_perf(events.SERVER, { "new.name", "old.name" }, perf_printing(list, nil, json))))
  end)

  it("are kept for the next script, until perf, the processor or a PMU changes, or the copy is damaged",
    function()
    local machine <close> = events.machine(events.SERVER)
    local path = machine.path
    local function asks_perf(change, environment)
      support.shell(("cd %s; rm -f calls; %s"):format(path, change))
      environment = ("PATH=DIR SYSFS_PATH=DIR XDG_CACHE_HOME=DIR "):gsub("DIR", path) .. (environment or "")
      assert.same({ "config=0x20d1 type=0x4", "config=0x109 config1=0x300000002 type=0x4" },
        events.encodings_under(environment, { "loads.miss", "loads.wide" }))
      return file.read(path .. "/calls") ~= nil
    end
    assert(file.write(path .. "/perf", FAKE_PERF))
    for _, change in ipairs {
      "chmod +x perf", "echo >> perf", "mkdir bus/event_source/devices/new",
      "truncate -s -3 perfbpf/listings/*",
      "truncate -s 0 perfbpf/listings/*",
    } do
      assert.same({ change, true, false }, { change, asks_perf(change), asks_perf("") })
    end
    assert.is_true(asks_perf("", "PERF_CPUID=another"))
    assert.is_false(asks_perf(""))
    assert.is_true(asks_perf("", "XDG_CACHE_HOME=/dev/null/nowhere"))
    needs.root()
    assert.is_true(asks_perf("chown nobody perfbpf/listings/*"))
    assert.is_true(asks_perf("rm -r perfbpf; chown nobody ."))
    assert.is_nil(core.stat(path .. "/perfbpf"))
  end)

  it("are not taken from a perf that was killed, nor kept", function()
    local directory <close> = support.directory()
    local environment = "XDG_CACHE_HOME=" .. directory.path
    for _, cases in ipairs { "*--json*) kill -9 $$", "*--json*) echo [] ;; *) kill -9 $$" } do
      local script = ('#!/bin/sh\ncase "$*" in %s ;; esac\n'):format(cases)
      local messages = with_fake_perf(events.SERVER, { "no.such" }, script, environment)
      support.contains(messages[1], "killed by signal 9")
      assert.equal("", (support.shell(("grep -rs '^pmu ' %s"):format(directory.path))))
    end
  end)

  it("are read in the text of perf 5.10 and of 6.12", function()
    local list = table.concat({
      "  old.one", "       [With no name for the period]",
      "        cpu/umask=0x20,(null)=0x186a7,event=0xd1/ ",
      "  old.filter", "       [Unit: uncore_imc Nor for config1]",
      "        uncore_imc_2/event=0x35,(null)=0x40/ ",
      "  wrapped", "       [Unit: cpu]", "        cpu/event=0xa5,cmask=0x1,period=0x186a3,",
      "        umask=0x7/",
      "  uncore_imc/bare/      [Kernel PMU event]", "        uncore_imc/event=0x7/",
    }, "\n")
    local stat = "perf_event_attr:\n  type  21\n  config  0x35\n  { bp_addr, config1 }  0x40\n---"
    assert.same({
      "config=0x20d1 type=0x4", "config=0x35 config1=0x40 type=0x14", "config=0x10007a5 type=0x4",
      "config=0x7 type=0x16",
    }, (with_fake_perf(events.SERVER,
      { "old.one", "uncore_imc_0/old.filter/", "wrapped", "uncore_imc_10/bare/" },
      perf_printing(list, stat))))
  end)

  it("never give config 0 for what is not understood", function()
    local cut_attr =
      "perf_event_attr:\n  type  4 (cpu)\n  size  144\n------\nperf_event_attr:\n  type  0\n---"
    for _, terms in ipairs { "", "period=5", "event=?", "event:5", "event=1,offcore_rsp=0x2" } do
      local list = ("  odd.one\n       [Text]\n        cpu/%s/"):format(terms)
      for _, message in ipairs((with_fake_perf(events.SERVER, { "odd.one", "cpu/odd.one/" },
        perf_printing(list, cut_attr)))) do
        support.contains(message, "refused", "not understood")
      end
    end
    local cut_json = '[\n{ "EventName": "odd.one", "Encoding": "cpu/event=1/" },\n{ "EventName": "od'
    support.contains(with_fake_perf(events.SERVER, { "odd.one" }, perf_printing("", nil, cut_json))[1],
      "unknown")
  end)

  it("leave a name to libpfm4 when perf does not work, and otherwise say so", function()
    local wrapper = "#!/bin/sh\necho 'WARNING: perf not found for kernel' >&2\nexit 2\n"
    support.contains(with_fake_perf(events.SERVER, { "no.such_thing" }, wrapper)[1], "does not work",
      "status 2")
    needs.that(core.has_libpfm() and select(2, core.uname()) == "x86_64", "libpfm4's x86 tables")
    assert.same({ "config=0x20d1 type=0x4" },
      (with_fake_perf(events.SERVER, { "mem_load_retired.l3_miss" }, wrapper, "LIBPFM_FORCE_PMU=skl")))
  end)

  it("are said to be missing when perf is", function()
    local machine <close> = events.machine(events.SERVER)
    local messages = events.encodings_under("PATH=/none SYSFS_PATH=" .. machine.path, { "no.such_thing" })
    support.contains(messages[1], "perf is not installed")
  end)
end)

describe("libpfm4", function()
  it("takes its own syntax and perf's, with either kind of modifier", function()
    assert.same({
      "config=0x20d1 type=0x4",
      "config=0x20d1 precise_ip=0x2 type=0x4",
      "config=0x20d1 exclude_hv exclude_kernel precise_ip=0x1 type=0x4",
      "config=0x20d1 exclude_guest type=0x4",
      "config=0x20d1 exclusive type=0x4",
      "config=0x20420d1 type=0x4",
      "config=0x20d1 exclude_host precise_ip=0x2 sample_period=0x9 type=0x4",
      "config=0x20d1 sample_period=0x5 type=0x4",
    }, on_skylake {
      "skl::MEM_LOAD_RETIRED:L3_MISS", "mem-load-retired.l3-miss:pp", "MEM_LOAD_RETIRED:L3_MISS:u:p",
      "mem_load_retired.l3_miss:H", "mem_load_retired.l3_miss:e", "MEM_LOAD_RETIRED:L3_MISS:c=2:e",
      "skl::MEM_LOAD_RETIRED:L3_MISS:precise=2:period=9:mg", "mem_load_retired.l3_miss/period=5/",
    })
  end)

  it("tells a unit mask from the modifier of the same letter", function()
    needs.that(core.has_libpfm(), "libpfm4")
    needs.that(select(2, core.uname()) == "x86_64", "libpfm4's x86 tables")
    local encodings = events.encodings_under("PATH=/none LIBPFM_FORCE_PMU=snb SYSFS_PATH=/none",
      { "L2_LINES_IN:I", "L2_LINES_IN:S:D" })
    assert.same({ "config=0x1f1 type=0x4", "config=0x2f1 pinned type=0x4" }, encodings)
  end)

  it("explains what it refuses", function()
    local messages = on_skylake { "skl::MEM_LOAD_RETIRED:L3_MIS", "MEM_LOAD_RETIRED", "knl::X", "r1g" }
    support.contains(messages[1], "did you mean 'skl::MEM_LOAD_RETIRED:L3_MISS'")
    support.contains(messages[2], "missing unit mask")
    support.contains(messages[3], "no PMU 'knl'", "only skl")
    support.contains(messages[4], "unknown event")
  end)

  it("is not loaded until a name needs it", function()
    needs.that(core.has_libpfm(), "libpfm4")
    local output = support.lua [[
      local function is_loaded() return io.open("/proc/self/maps"):read("a"):find("libpfm") ~= nil end
      local pb = require "perfbpf"
      print(pb.attr("cycles:u").config, is_loaded())
      print(pb.attr("perf::PERF_COUNT_SW_PAGE_FAULTS").config, is_loaded())
    ]]
    assert.equal("0\tfalse\n2\ttrue\n", output)
  end)

  it("is said to be missing when it is", function()
    local has_libpfm, reason = core.has_libpfm()
    needs.that(not has_libpfm, "a build without libpfm4")
    support.contains(reason, "libpfm4")
    events.refused("skl::INST_RETIRED", reason)
    events.refused("no.such_thing", reason)
  end)
end)
