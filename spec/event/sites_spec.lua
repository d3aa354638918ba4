local core = require "perfbpf.native"
local errno = require "perfbpf.util.errno"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local sites = require "perfbpf.event.sites"
local support = require "spec.support"

local PATH = probing.PATH

-- With no BPF: one event for each site, on the workload's only thread.
local function count(event, steps, path)
  probing.needs_uprobes()
  local child <close> = probing.spawn(steps, path)
  local set <close> = assert(pb.open(event, child, { inherit = false }))
  assert(child:wait())
  return set:values(), table.concat(set.notes, "\n")
end

local function refusal(text)
  needs.pmu("uprobe")
  return support.refusal(sites.parse(text))
end

local function site(text)
  needs.pmu("uprobe")
  return assert(sites.parse(text)).probe.sites[1]
end

local function address_of(path, name)
  local elf <close> = assert(require("perfbpf.symbols.elf").open(path))
  return elf:symbols(name)[1].address
end

describe("a uprobe", function()
  for _, build in ipairs { "", "-nopie", "-lld" } do
    it("counts the same in probed" .. build, function()
      local path = PATH .. build
      needs.that(build ~= "-lld" or file.read(path):find("LLD"), "the linker lld")
      assert.equal(7, (count("uprobe:" .. path .. ":work", "call 7", path)))
    end)
  end

  it("counts returns", function()
    assert.equal(2, (count("uretprobe:" .. PATH .. ":leave", "jump 3 return 2")))
  end)

  it("fires on real calls to an IFUNC of libc", function()
    local event = "uprobe:libc:strlen"
    assert.equal(100, count(event, "strlen 101") - count(event, "strlen 001"))
  end)

  it("finds the implementations of an IFUNC without running the file", function()
    assert.equal(2, #assert(sites.parse("uprobe:" .. PATH .. ":chosen")).variants)
    assert.equal(5, (count("uprobe:" .. PATH .. ":chosen", "named 5")))
  end)

  it("refuses an IFUNC that leads to the vDSO", function()
    needs.that(select(2, core.uname()) == "x86_64", "x86-64")
    support.contains(refusal("uprobe:libc:gettimeofday"), "[vdso]", "never fire")
  end)

  it("fires on both versions of a symbol, or on the one named", function()
    local hits, notes = count("uprobe:libc:fmemopen", "versions 10")
    assert.equal(11, hits)
    support.contains(notes, "names 2 functions", "fmemopen@GLIBC_2.22")
    assert.equal(10, (count("uprobe:libc:fmemopen@@GLIBC_2.22", "versions 10")))
    support.contains(refusal("uprobe:libc:fmemopen@GLIBC_2.23"), "'fmemopen@GLIBC_2.22'")
  end)

  it("takes C++ names, with or without parameters", function()
    assert.equal(6, (count("uprobe:" .. PATH .. ":shapes::area", "named 3")))
    local mangled = site("uprobe:" .. PATH .. ":_ZN6shapes4areaEii")
    assert.same(mangled, site("uprobe:" .. PATH .. ":shapes::area(int, int)"))
    assert.equal(mangled.offset, pb.attr("uprobe:" .. PATH .. ":shapes::area(int,int)").config2)
  end)

  it("finds a function that the compiler has cloned, and says so", function()
    local hits, notes = count("uprobe:" .. PATH .. ":cloned", "named 4")
    assert.equal(4, hits)
    support.contains(notes, "cloned.constprop.0", "arguments may differ")
  end)

  it("adds an offset to a function, within its length", function()
    local start = site(probing.WORK).offset
    needs.program("objdump")
    needs.decoder()
    local listing, starts, first = support.shell(("objdump --disassemble=work -w %s"):format(PATH)), {}, nil
    for address in listing:gmatch("\n +(%x+):") do
      first = first or tonumber(address, 16)
      starts[tonumber(address, 16) - first] = true
    end
    for extra = 1, 16 do
      local name = ("%s+%#x"):format(probing.WORK, extra)
      if starts[extra] then
        assert.equal(start + extra, site(name).offset)
      else
        support.contains(refusal(name), "no instruction starts")
      end
    end
    support.contains(refusal(probing.WORK .. "+4096"), "bytes long")
    support.contains(refusal("uretprobe:" .. PATH .. ":work+4"), "without an offset")
    support.contains(refusal(("uretprobe:%s:%d"):format(PATH, start + 4)), "work+0x4")
  end)

  it("says that a binary is stripped, and accepts an offset in it", function()
    local path = PATH .. "-stripped"
    support.contains(refusal("uprobe:" .. path .. ":work"), "stripped", "file offset")
    local event = ("uprobe:%s:%#x"):format(path, site(probing.WORK).offset)
    assert.equal(9, (count(event, "call 9", path)))
  end)

  it("refuses an address in place of an offset, and gives the offset", function()
    for _, path in ipairs { PATH .. "-nopie", PATH .. "-lld" } do
      local address, offset = address_of(path, "work"), site("uprobe:" .. path .. ":work").offset
      if address ~= offset then
        local message = refusal(("uprobe:%s:%#x"):format(path, address))
        support.contains(message, ("write %#x"):format(offset))
      end
    end
    support.contains(refusal("uprobe:" .. PATH .. ":0xffffffffffffffff"), "no code at offset")
  end)

  it("names near functions, and tells data from code", function()
    local message, code = refusal("uprobe:" .. PATH .. ":wrok")
    support.contains(message, "no function 'wrok'", "did you mean 'work'")
    assert.equal(errno.ENOENT, code)
    support.contains(refusal("uprobe:" .. PATH .. ":shapes::aera"), "'shapes::area'")
    support.contains(refusal("uprobe:" .. PATH .. ":global_value"), "is data")
  end)

  it("refuses files that are truncated, not ELF or missing", function()
    local directory <close> = support.directory()
    local whole, path = assert(file.read(PATH)), directory.path .. "/app"
    for _, size in ipairs { 0, 10, 64, 4096, #whole // 2, #whole - 1 } do
      assert(file.write(path, whole:sub(1, size)))
      assert.equal(errno.ENOEXEC, select(2, refusal("uprobe:" .. path .. ":work")))
    end
    assert.equal(errno.ENOENT, select(2, refusal("uprobe:" .. path .. "x:work")))
    support.contains(refusal("uprobe:libnowhere:f"), "no library or program", "give its path")
  end)

  it("refuses malformed text with the right form", function()
    for _, text in ipairs { "", "libc", "libc:", ":f", "a\0:b" } do
      support.contains(refusal("uprobe:" .. text), "uprobe:FILE:FUNCTION")
    end
  end)

  it("finds a library by any of its names, a program on PATH, and a path with colons", function()
    local malloc = site("uprobe:libc.so.6:malloc")
    for _, name in ipairs { "libc", "c", "libc.so" } do
      assert.equal(malloc.offset, site("uprobe:" .. name .. ":malloc").offset)
    end
    local directory <close> = support.directory()
    assert(file.write(directory.path .. "/a:b c", file.read(PATH)))
    assert.equal(site(probing.WORK).offset, site("uprobe:" .. directory.path .. "/a:b c:work").offset)
    assert(file.write(directory.path .. "/libown.so.3", file.read(PATH)))
    local output = support.lua([[
      local parse = require("perfbpf.event.sites").parse
      print(parse("uprobe:probed:work").probe.path, parse("uprobe:own:work").probe.path)
    ]], ("PATH=%s:$PATH LD_LIBRARY_PATH=%s"):format(PATH:match("(.*)/"), directory.path))
    support.contains(output, "/workloads/probed\t", "/libown.so.3")
  end)

  it("names this process's own library by its plain path", function()
    local target = require("perfbpf.system.target").resolve "self"
    local path = assert(sites.parse("uprobe:libc:malloc", { target = target })).probe.path
    assert.equal(core.real_path(path), path)
  end)

  it("escapes a name in its refusal", function()
    local message = refusal("uprobe:libc:a\27[31m")
    support.contains(message, "a\\x1b[31m")
    assert.is_nil(message:find("\27", 1, true))
  end)

  it("prefers the files that a running target has mapped", function()
    probing.needs_uprobes()
    local child <close> = probing.stopped("stop 1")
    local target = require("perfbpf.system.target").resolve { pid = child.pid }
    local path = assert(sites.parse("uprobe:probed:work", { target = target })).probe.path
    assert.equal(core.real_path(PATH), path)
  end)

  -- The workload is not on PATH, so only the target's own mappings know its name.
  for form, target_of in pairs {
    ["a running child"] = function(child) return child end,
    ["a pid"] = function(child) return { pid = child.pid } end,
    ["a tid"] = function(child) return { tid = child.pid } end,
  } do
    it("looks for a short name in " .. form .. ", whichever call is given it", function()
      probing.needs_uprobes()
      local child <close> = probing.stopped("stop 1")
      local target, MISSING, BRIEFLY = target_of(child), "uprobe:probed:absent", { duration = 0 }
      local program <close> = assert(pb.program("uprobe", function() end))
      local map <close> = assert(pb.map { type = "perf_event_array" })
      for _, message in ipairs {
        support.refusal(pb.open(MISSING, target)),
        support.refusal(pb.stat(MISSING, target, BRIEFLY)),
        support.refusal(pb.profile(MISSING, target, BRIEFLY)),
        support.refusal(pb.funcstat("probed:absent", "task-clock", target, BRIEFLY)),
        support.refusal(pb.funcstat("probed:work", MISSING, target, BRIEFLY)),
        support.refusal(pb.probe(MISSING, function() end, target)),
        support.refusal(program:attach_perf_event(MISSING, target)),
        (support.refusal(map:open_perf_event(MISSING, target))),
      } do
        support.contains(message, "/workloads/probed has no function 'absent'")
      end
    end)
  end

  it("does not take a held child's mappings, which are still this process's, for its program's", function()
    probing.needs_uprobes()
    local child <close> = probing.spawn("call 1")
    local ONLY_MAPPED_HERE = "uprobe:core.so:absent"
    support.contains((support.refusal(pb.open(ONLY_MAPPED_HERE, child))), "no library or program")
    support.contains((support.refusal(pb.open(ONLY_MAPPED_HERE))), "/perfbpf/core.so has no function")
  end)
end)

describe("a USDT probe", function()
  it("counts at every site", function()
    assert.equal(10, (count("usdt:" .. PATH .. ":demo:tick", "usdt 5")))
  end)

  it("says when lld's layout hides its semaphore, which works in a running process", function()
    probing.needs_uprobes()
    local path = PATH .. "-lld"
    needs.that(file.read(path):find("LLD"), "the linker lld")
    local event = "usdt:" .. path .. ":guarded"
    local hits, notes = count(event, "usdt 5", path)
    assert.is_true(hits == 5 or notes:find("cannot set the semaphore") ~= nil)
    local child <close> = probing.stopped("stop 1 usdt 5", path)
    local set <close> = assert(pb.open(event, { tid = child.pid }))
    probing.finish(child)
    assert.equal(5, set:values())
  end)

  for _, build in ipairs { "", "-nopie" } do
    it("sets its semaphore in probed" .. build, function()
      local path = PATH .. build
      assert.equal(5, (count("usdt:" .. path .. ":guarded", "usdt 5", path)))
    end)
  end

  it("names near probes, or says that there are none", function()
    support.contains(refusal("usdt:" .. PATH .. ":demo:tock"), "did you mean 'demo:tick'")
    support.contains(refusal("usdt:" .. support.BUILD .. "/perfbpf/core.so:a:b"), "no USDT probes")
  end)
end)

describe("a kprobe", function()
  local name = (select(2, core.uname()) == "x86_64" and "__x64" or "__arm64") .. "_sys_getppid"

  it("counts entries and returns, in threads and children", function()
    needs.bpf()
    needs.pmu("kprobe")
    local events = { "kprobe:" .. name, "kretprobe:" .. name }
    local result = assert(pb.stat(events, { command = probing.command("threads 5 fork 3") }))
    assert.same({ 23, 23 }, { result.counts[events[1]], result.counts[events[2]] })
  end)

  it("names near functions", function()
    needs.bpf()
    needs.pmu("kprobe")
    support.contains(support.refusal(pb.probe("kprobe:vfs_raed", function() end)), "'vfs_read'")
  end)

  it("is refused, with the remedy, by a kernel without them", function()
    needs.that(not core.stat("/sys/bus/event_source/devices/kprobe"), "a kernel without kprobes")
    support.contains(support.refusal(pb.open("kprobe:vfs_read")), "CONFIG_KPROBE_EVENTS")
  end)
end)
