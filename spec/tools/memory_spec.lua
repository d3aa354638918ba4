-- pb.memory on page faults, whose number and places are known exactly.
local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local TOUCHED, PLACE, OTHER_PLACE = support.workload("touched"), 0x2000000000, 0x3000000000

local function command(steps, program)
  local words = { program or TOUCHED }
  for word in steps:gmatch("%S+") do
    words[#words + 1] = word
  end
  return words
end

local function run(steps, options, program)
  local result = assert(pb.memory("page-faults", { command = command(steps, program) }, options))
  assert.equal(0, result.exit_code)
  return result
end

--- The samples of each row whose name matches, the largest first.
local function samples(result, by, pattern)
  local found = {}
  for _, row in ipairs(assert(result:rows(by))) do
    found[#found + 1] = row.name:find(pattern) and row.samples or nil
  end
  return found
end

local function assert_adds_up(result)
  for _, by in ipairs { "region", "symbol", "function", "thread", 4096, 1 << 21 } do
    local total, share, previous = 0, 0, math.huge
    for _, row in ipairs(result:rows(by)) do
      assert.is_true(row.samples <= previous and row.samples > 0 and row.pid > 0)
      total, share, previous = total + row.samples, share + row.share, row.samples
    end
    assert.equal(result.samples, total)
    assert.near(1, share, 1e-6)
  end
end

describe("pb.memory", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.that(core.page_size() == 4096, "pages of 4 KiB")
  end)

  for _, variant in ipairs { "", "-fixed", "-lld", "-gaps" } do
    it("gives 600 and 50 by symbol and by function, in touched" .. variant, function()
      local result = run("globals 1", nil, TOUCHED .. variant)
      assert.same({ "page-faults", false, true, 0, {} },
        { result.event, result.precise, result.in_kernel, result.lost, result.notes })
      local symbols, functions = result:rows("symbol"), result:rows("function")
      assert.same({ "big", 600, "small", 50 },
        { symbols[1].name, symbols[1].samples, symbols[2].name, symbols[2].samples })
      assert.same({ "fill_big", 600, "fill_small", 50 },
        { functions[1].name, functions[1].samples, functions[2].name, functions[2].samples })
      assert.matches("/touched[%a-]* %(bss%)$", result:rows()[1].name)
      assert_adds_up(result)
    end)
  end

  it("has as many samples as there were faults", function()
    local child <close> = assert(pb.spawn(command "threads 100 forked 1 again 1 globals 1"))
    local set <close> = assert(pb.open("page-faults", child))
    assert.equal(assert(pb.memory("page-faults", child)).samples, set:values())
  end)

  it("tells variables in one page apart, even when one instruction touches both", function()
    for _, step in ipairs { "pair", "blurred" } do
      local result = run(step .. " 100")
      assert.same({ { 200 }, { 100 } },
        { samples(result, "symbol", "^left$"), samples(result, "symbol", "^right$") })
    end
  end)

  it("gives blocks of any multiple of the granularity", function()
    local result = run("anonymous 1000")
    local first, second = table.unpack(result:rows(1 << 21))
    assert.same({ PLACE, 512, 1 << 21, PLACE + (1 << 21), 488 },
      { first.address, first.samples, first.size, second.address, second.samples })
    assert.equal(1000, #samples(result, 4096, "^0x2000%x%x%x000$"))
    assert.equal(3, result:rows(3 * 4096)[1].size // 4096)
    support.raises(function() result:rows(64) end, "multiple of the granularity, 4096")
    local halves = run("blurred 100", { granularity = 64 }):rows(2048)
    assert.same({ 200, 100, 2048 },
      { halves[1].samples, halves[2].samples, halves[2].address - halves[1].address })
  end)

  it("gives each thread its own", function()
    local workers = samples(run("threads 100"), "thread", "^worker$")
    assert.equal(4, #workers)
    for index, count in ipairs(workers) do
      assert.near(500 - 100 * index + 2, count, 2) -- a thread also faults on its stack
    end
  end)

  it("charges an address to what lay there at the time", function()
    local result = run("reuse 2000")
    assert.same({ { 6000 }, { 4000 } },
      { samples(result, "region", "first"), samples(result, "region", "second") })
    assert.same({}, result.notes)
  end)

  it("keeps processes apart, and a process's programs", function()
    local result = run("globals 1 again 1 forked 1 globals 1", nil, TOUCHED .. "-fixed")
    assert.same({ 600, 600, 600 }, samples(result, "symbol", "^big$"))
    assert.same({ 600, 600, 600 }, samples(result, "function", "^fill_big$"))
    assert.equal(2, #result:rows("thread"))
  end)

  it("follows memory that grows or moves", function()
    local result = run("moved 300 heap 200 stack 500")
    local region = result:rows()[1]
    assert.same({ 600, OTHER_PLACE, 600 * 4096 }, { region.samples, region.address, region.size })
    assert.same({ {}, {} }, { samples(result, "region", "gone"), samples(result, "region", "unknown") })
    assert.same({ 200 }, samples(result, "region", "^%[heap%]$"))
    assert.near(502, samples(result, "region", "^%[stack%]$")[1], 4)
    assert.same({ 700 }, samples(run("reserved 700"), "region", "at 2000000000"))
  end)

  it("gives each anonymous buffer its own row, although the kernel joins them", function()
    local found = {}
    for _, row in ipairs(run("neighbours 100"):rows()) do
      if row.address and row.address >= PLACE and row.address <= OTHER_PLACE then
        found[#found + 1] = { (row.address - PLACE) // 4096, row.size // 4096, row.samples }
      end
    end
    assert.same({ { 0, 300, 300 }, { 300, 200, 200 }, { (OTHER_PLACE - PLACE) // 4096, 400, 101 },
      { 500, 100, 2 } }, found)
  end)

  it("keeps shared memory apart, and files of one name", function()
    local result = run("namesakes 100")
    assert.same({ { 400, 300 }, { 200, 100 } },
      { samples(result, "region", "^%[shared anonymous, "), samples(result, "region", "twin") })
  end)

  it("says when many samples are in no mapping", function()
    local result = run("unmapped 40")
    assert.same({ 40 }, samples(result, "region", "^%[unknown%]$"))
    support.contains(result.notes[1], "40 samples are in no known mapping")
  end)

  it("loses nothing when the kernel's map fills up", function()
    needs.real_speed()
    local result = run("scattered 60000")
    assert.same({ { 60000 }, 0 }, { samples(result, "region", "at 2000000000"), result.lost })
  end)

  it("takes a process that already runs", function()
    needs.real_speed()
    local child <close> = assert(pb.spawn(command "rest 1500 globals 1 anonymous 70"))
    assert(child:start())
    while not file.read(("/proc/%d/maps"):format(child.pid)):find("libc") do
      core.wait_readable(-1, 5)
    end
    local result = assert(pb.memory("page-faults", { pid = child.pid }))
    assert.same({ { 600 }, { 70 }, "touched" },
      { samples(result, "symbol", "^big$"), samples(result, "region", "at 2000000000"),
        result:rows()[1].process })
  end)

  it("takes a process, or its thread, after its main thread has exited", function()
    needs.real_speed()
    for _, key in ipairs { "pid", "tid" } do
      local child <close> = assert(pb.spawn(command "orphan 1000"))
      assert(child:start())
      while not file.read(("/proc/%d/stat"):format(child.pid)):find("%) Z") do
        core.wait_readable(-1, 5)
      end
      local worker
      for _, tid in ipairs(core.list_directory(("/proc/%d/task"):format(child.pid))) do
        worker = tonumber(tid) ~= child.pid and tonumber(tid) or worker
      end
      local result = assert(pb.memory("page-faults", { [key] = key == "pid" and child.pid or worker }))
      assert.same({ { 600 }, { 600 }, "touched" }, {
        samples(result, "symbol", "^big$"), samples(result, "function", "^fill_big$"),
        result:rows()[1].process,
      })
    end
  end)

  it("takes a function", function()
    needs.no_sanitizers()
    local result = assert(pb.memory("page-faults", function() return #("x"):rep(64 << 20) end))
    assert.same({ 64 << 20, core.getpid() }, { result.returned[1], result:rows()[1].pid })
    -- In a fresh process, as this one's heap may have that much room left.
    assert.matches("%[anonymous, 655%d%d KiB", (support.lua [[
      local pb = require "perfbpf"
      print(pb.memory("page-faults", function() return #("x"):rep(64 << 20) end):rows()[1].name)]]))
  end)

  it("counts the same without BPF, and says what that costs", function()
    needs.program("setpriv")
    needs.that(file.integer("/proc/sys/kernel/perf_event_paranoid") <= 2, "kernel.perf_event_paranoid <= 2")
    local output = support.lua(([[
      local result =
        assert(require("perfbpf").memory("page-faults", { command = { %q, "globals", 1, "reuse", 100 } }))
      print(result.in_kernel, result:top(4, "symbol"))
    ]]):format(TOUCHED), "setpriv --bounding-set=-bpf,-sys_admin")
    assert.matches("false.*\n +600 [^\n]+ big [^\n]+\n +300 [^\n]+first%]\n +200 [^\n]+second%]\n +50 ",
      output)
    support.contains(output, "note: without BPF", "mremap")
  end)

  it("reports what a small ring lost", function()
    -- The process that would read the ring is stopped meanwhile.
    local script = ("kill -STOP $PPID; %s reuse 200; kill -CONT $PPID"):format(support.quote(TOUCHED))
    local output = support.lua(([[
      local target = { command = { "sh", "-c", %q } }
      local result = assert(require("perfbpf").memory("page-faults", target, { pages = 1 }))
      assert(result.lost > 0)
      print(result)
    ]]):format(script))
    support.contains(output, "note: ", "records were lost", "pages above 1")
  end)

  it("takes no more memory for ten times the samples", function()
    needs.real_speed()
    local function held(rounds)
      collectgarbage()
      local before = collectgarbage("count")
      local result = run("rounds " .. rounds)
      assert.same({ 10000 * rounds }, samples(result, "region", "at 2000000000"))
      collectgarbage()
      return collectgarbage("count") - before, result
    end
    held(1)
    assert.is_true(held(20) < held(2) + 200)
  end)

  it("says when a stripped file has no names", function()
    needs.program("strip")
    local dir <close> = support.directory()
    support.shell(("strip -o %s/bare %s"):format(dir.path, TOUCHED))
    local result = run("globals 1", nil, dir.path .. "/bare")
    assert.same({ "[bare]", true }, { result:rows("symbol")[1].name, result:rows("function")[1].unnamed })
    support.contains(result.notes[1], "no variable name", "stripped symbols in bare")
    support.contains(result.notes[2], "no function name")
    assert.is_nil(result:top(1, "thread"):find("stripped"))
  end)

  it("refuses what has no addresses, no levels or no meaning", function()
    local target = { command = { "true" } }
    support.contains(support.refusal(pb.memory("cpu-clock", target)), "no data address")
    support.contains(support.refusal(pb.memory("page-faults/freq=99/", target)), "give it a period")
    support.contains(support.refusal(pb.memory("page-fualts", target)), "did you mean")
    support.contains(support.refusal(pb.memory { command = { "/no/such" } }), "/no/such")
    support.raises(function() pb.memory { "ls", "/" } end, "{ command = ")
    support.contains(assert(pb.memory("page-faults", { command = { "false" } })), "exited with 1")
    local result = run("rest 0")
    assert.equal(errno.ENODATA, select(2, support.refusal(result:rows("level"))))
    support.contains(support.refusal(result:top(3, "level")), "precise event")
    support.raises(function() result:rows("regoin") end, "did you mean 'region'")
    support.raises(function() result:save("out.png") end, ".svg")
    support.raises(function() pb.memory(target, { granularity = 0 }) end, "granularity")
  end)

  it("falls back to page faults with the reason, unless strict", function()
    needs.no_hardware_counters()
    local result = assert(pb.memory { command = { "true" } })
    assert.same({ "page-faults", false }, { result.event, result.precise })
    support.contains(result, "note: page faults stand in", "no hardware PMU")
    support.contains(support.refusal(pb.memory({ command = { "true" } }, { strict = true })), "strict")
  end)

  it("puts each region's samples in the slices of their time", function()
    needs.real_speed()
    local result = run("anonymous 900 rest 600 heap 300 rest 600 globals 1")
    local centres = {}
    for index, row in ipairs(result:rows()) do
      local total, moment = 0, 0
      for slice, count in ipairs(row.slices) do
        total, moment = total + count, moment + slice * count
      end
      assert.same({ 64, row.samples }, { #row.slices, total })
      centres[index] = moment / total
    end
    assert.is_true(centres[1] < 10 and centres[2] > 54 and math.abs(centres[3] - 32) < 10)
  end)

  it("draws them in one file, whatever the names", function()
    needs.program("xmllint")
    local dir <close> = support.directory()
    local hostile = dir.path .. "/<script>&\27[2J\xff"
    assert(file.write(hostile, assert(file.read(TOUCHED))))
    support.shell("chmod +x " .. support.quote(hostile))
    local result = run("globals 1 forked 1 forked 1 forked 1 forked 1 stack 9", nil, hostile)
    assert.is_nil(tostring(result):find("[\0-\9\11-\31\xff]"))
    local empty = assert(pb.memory("major-faults", function() end))
    for each, cells in pairs { [result] = 24 * 64, [empty] = 0 } do
      assert(each:save(dir.path .. "/x.svg", { title = hostile }))
      local function count(path)
        return tonumber((support.shell(("xmllint --xpath \"count(%s)\" %s/x.svg"):format(path, dir.path))))
      end
      assert.same({ 0, cells }, { count "//*[local-name()='script']", count "//*[@class='cells']/*" })
      assert.is_nil(each:svg():gsub('xmlns="[^"]*"', ""):match("http") or each:svg():match("href"))
    end
  end)
end)
