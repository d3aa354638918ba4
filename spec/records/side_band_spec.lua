local core = require "perfbpf.native"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local producing = require "spec.support.producing"
local support = require "spec.support"

local take = producing.take

local function track(steps, bits)
  bits[1] = "dummy"
  local run <close> = producing.calls(steps, nil, { ordered = true }, bits)
  assert(run.child:wait())
  return take(run.reader), run.child.pid
end

local function find(records, wanted)
  for index, record in ipairs(records) do
    local matches = true
    for key, value in pairs(wanted) do
      matches = matches and record[key] == value
    end
    if matches then
      return record, index
    end
  end
  error("no such record among " .. #records, 2)
end

local function empty_program()
  return assert(pb.program("perf_event", function() end))
end

describe("side-band tracking", function()
  needs.in_each_test(needs.root)

  it("tells of names, forks and exits, in order", function()
    local records, pid = track("name renamed fork", { comm = true, task = true })
    local story = {}
    for index, record in ipairs(records) do
      story[index] = ("%s %s %s"):format(record.kind, record.comm or "", record.pid == pid)
      assert.equal("dummy", record.event)
      assert.is_true(record.sample_id.time > 0)
    end
    assert.same({
      "comm producer true", "comm renamed true", "fork  false", "exit  false", "exit  true",
    }, story)
    assert.same({ true, false, pid }, { records[1].exec, records[2].exec, records[3].ppid })
  end)

  it("tells of mappings", function()
    local records, pid = track("pages 3", { mmap2 = true, mmap_data = true })
    local region = find(records, { kind = "mmap2", addr = producing.REGION })
    assert.same({ pid, 3 * core.page_size(), 3, "//anon" },
      { region.pid, region.len, region.prot, region.filename })
    local code = find(records, { kind = "mmap2", prot = 5 })
    assert.equal(core.stat(producing.PATH).inode, code.ino)
  end)

  it("tells of context switches", function()
    local records = track("sleep 5", { context_switch = true })
    local _, asleep = find(records, { kind = "switch", out = true, preempt = false })
    assert.is_false(records[asleep + 1].out)
  end)

  it("tells of namespaces", function()
    local inode = tonumber(core.read_link("/proc/self/ns/mnt"):match("%d+"))
    local records = track("fork", { namespaces = true })
    assert.equal(inode, find(records, { kind = "namespaces" }).namespaces.mnt.inode)
  end)

  it("tells of a new cgroup", function()
    local mount = support.shell("grep ' cgroup2 ' /proc/mounts"):match("^%S+ (%S+)")
    needs.that(mount, "a cgroup2 mount")
    local name = "/perfbpf-" .. core.getpid()
    local child <close> = assert(pb.spawn { "sh", "-c", 'mkdir "$0" && rmdir "$0"', mount .. name })
    local set <close> = assert(pb.open({ "dummy", cgroup = true }, child))
    assert(child:wait())
    support.contains(find(take(assert(set:reader())), { kind = "cgroup" }).path, name)
  end)

  it("tells of patches to the kernel's text", function()
    needs.pmu("kprobe")
    needs.that(select(2, core.uname()) == "x86_64", "x86-64")
    local set <close> = assert(pb.open { "dummy", text_poke = true })
    local _ <close> = assert(pb.open("kprobe:__x64_sys_getppid"))
    local changes = 0
    for _, poke in ipairs(take(assert(set:reader()), "text_poke")) do
      assert.same({ poke.old_len, poke.new_len }, { #poke.old_bytes, #poke.new_bytes })
      changes = changes + (poke.addr < 0 and poke.old_bytes ~= poke.new_bytes and 1 or 0)
    end
    assert.is_true(changes > 0)
  end)

  it("tells of BPF programs only when asked", function()
    needs.bpf()
    local asked <close> = assert(pb.open { "dummy", ksymbol = true, bpf_event = true })
    local unasked <close> = assert(pb.open { "dummy", comm = true })
    local program <close> = empty_program()
    local info, records = program:info(), take(assert(asked:reader()))
    assert.equal(info.tag, find(records, { kind = "bpf_event", type = "prog_load", id = info.id }).tag)
    support.contains(records[#records - 1].name, "bpf_prog_" .. info.tag)
    assert.same({}, take(assert(unasked:reader())))
  end)

  it("goes on without ksymbol and bpf_event, with a note, where the kernel refuses them", function()
    local real = core.perf_event_open
    finally(function() core.perf_event_open = real end)
    function core.perf_event_open(attr, ...)
      if attr.ksymbol or attr.bpf_event then
        return nil, "Invalid argument", require("perfbpf.util.errno").EINVAL
      end
      return real(attr, ...)
    end
    local event = { "dummy", comm = true, ksymbol = true, bpf_event = true }
    local set <close> = assert(pb.open(event))
    support.contains(table.concat(set.notes), "no ksymbol records", "no bpf_event records")
    support.refusal(pb.open(event, "self", { strict = true }))
  end)

  it("delivers a lone comm record without waiting for more", function()
    local run <close> = producing.calls("sleep 30 name lone sleep 60000", nil, nil,
      { "dummy", comm = true })
    run.reader:on("comm", function(record) return record.comm == "lone" and pb.STOP end)
    assert.equal("stop", pb.run { run.reader, run.child, timeout = 50 })
  end)

  it("first reports what was already there", function()
    needs.bpf()
    local program <close> = empty_program()
    local set <close> = assert(pb.open(
      { "dummy", comm = true, task = true, mmap2 = true, bpf_event = true, ksymbol = true }))
    local later <close> = empty_program()
    local records = take(assert(set:reader { existing = true }))
    local pid = core.getpid()
    find(records, { kind = "bpf_event", id = program:info().id, existing = true })
    find(records, { kind = "ksymbol", ksym_type = "bpf", existing = true })
    find(records, { kind = "fork", pid = pid, existing = true })
    find(records, { kind = "comm", pid = pid, existing = true })
    find(records, { kind = "mmap2", filename = core.read_link("/proc/self/exe"), prot = 5 })
    assert.same({ later:info().id }, { records[#records].id, records[#records].existing })
  end)
end)

describe("examples/bpf_programs.lua", function()
  it("prints the programs that are loaded, then loads and unloads", function()
    needs.bpf()
    local program <close> = empty_program()
    local loader = [[local program = require("perfbpf").program("perf_event", function() end)
      print("its id is " .. program:info().id)
      program:close()
      os.execute("sleep 0.3")]]
    local output = support.shell(("%s/bin/perfbpf examples/bpf_programs.lua -- %s -e %s")
      :format(support.BUILD, support.LUA, support.quote(loader)))
    local id = assert(output:match("its id is (%d+)"), output)
    local story = ("present +%d .*loaded +%d .*unloaded +%d "):format(program:info().id, id, id)
    assert(output:find(story), output)
  end)
end)
