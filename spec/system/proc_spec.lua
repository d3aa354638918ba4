local command = require "perfbpf.system.command"
local core = require "perfbpf.native"
local cpus = require "perfbpf.system.cpus"
local file = require "perfbpf.system.file"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local proc = require "perfbpf.system.proc"
local support = require "spec.support"

describe("/proc", function()
  it("gives a mapping's file, however it is named, with its place and its access", function()
    local directory <close> = support.directory()
    local path = directory.path .. "/a (b) c\nd"
    support.shell(("cp %s %s"):format(probing.PATH, support.quote(path)))
    local child <close> = probing.stopped("stop 1", path)
    local code = assert(proc.mappings(child.pid, true))[1]
    assert.same({ path, core.stat(path).inode, proc.PROT.read | proc.PROT.exec, false },
      { code.name, code.inode, code.prot, code.is_shared })
    local lines = select(2, file.read(("/proc/%d/maps"):format(child.pid)):gsub("\n", ""))
    assert.equal(lines, #assert(proc.mappings(child.pid)))
    support.contains(file.read(("/proc/%d/maps"):format(child.pid)),
      ("%x-%x r-xp %08x"):format(code.start, code.start + code.size, code.offset))
  end)

  it("gives a thread's process, parent and effective user", function()
    needs.root()
    local child <close> = probing.stopped("become 70000 pool 1")
    local threads = proc.threads(child.pid)
    local status = assert(proc.status(threads[#threads]))
    assert.same({ 5, child.pid, core.getpid(), 70002, 0 },
      { #threads, status.pid, status.parent, status.user, status.capabilities })
  end)

  it("tells a zombie from a process whose name looks like one's line", function()
    local directory <close> = support.directory()
    local path = directory.path .. "/a) Z 1 (b"
    support.shell(("cp %s %s"):format(probing.PATH, support.quote(path)))
    local child <close> = probing.stopped("stop 1", path)
    local running = assert(proc.stat(child.pid))
    assert.same({ "a) Z 1 (b", false }, { proc.comm(child.pid), running.has_ended })
    assert(child:kill("KILL") and core.wait_readable(child:pollfd(), 10000))
    local zombie = assert(proc.stat(child.pid))
    assert.same({ true, running.started_at }, { zombie.has_ended, zombie.started_at })
    child:wait()
    assert.same({}, { proc.stat(child.pid), proc.status(child.pid), proc.comm(child.pid) })
  end)
end)

describe("CPU lists", function()
  it("keep their gaps", function()
    assert.same({ 0, 1, 2, 5, 8, 9 }, cpus.parse("0-2,5,8-9\n"))
    assert.equal("0-2,5,8-9", cpus.format { 0, 1, 2, 5, 8, 9 })
    assert.same({}, cpus.parse("\n"))
  end)

  it("are refused alike in a target and in the term cpu", function()
    for _, text in ipairs { "1-", "-1", "3-1", "0,,1", "0 1", "0x1", "65536", ("9"):rep(30) } do
      assert.is_nil(cpus.parse(text), text)
      support.raises(function() pb.open("dummy", { cpu = text }) end, "a range such as")
      local message = support.refusal(pb.open(("dummy/cpu='%s'/"):format(text)))
      support.contains(message, "the term 'cpu' takes")
    end
  end)
end)

describe("the search of PATH", function()
  it("passes over what cannot be run, for a command, a probe's program and clang alike", function()
    needs.pmu("uprobe")
    local directory <close> = support.directory()
    support.shell(([[cd %s; mkdir first second first/clang
      echo text >first/probed; cp %s second/probed
      printf '#!/bin/sh\necho "error: the second" >&2; exit 1' >second/clang; chmod +x second/clang]])
      :format(directory.path, core.real_path(probing.PATH)))
    local search_path = ("%s/first:%s/second"):format(directory.path, directory.path)
    local found = directory.path .. "/second/probed"
    assert.equal(found, command.search("probed", { search_path = search_path }))
    local output = support.lua([[
      local pb = require "perfbpf"
      print(pb.spawn { "probed" }.path, pb.attr("uprobe:probed:work").uprobe_path, pb.load { source = "" })
    ]], ("PATH=%s:$PATH"):format(search_path))
    support.contains(output, found .. "\t" .. found .. "\t", "the second")
  end)

  it("takes an empty entry for the current directory only for the script's own command", function()
    local where = { search_path = ":/nowhere", cwd = probing.PATH:match("(.*)/") }
    assert.is_nil((command.search("probed", where)))
    local child <close> = assert(pb.spawn { "probed", cwd = where.cwd, env = { PATH = where.search_path } })
    assert.equal("./probed", child.path)
  end)
end)
