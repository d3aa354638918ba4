local counted = require "spec.support.counted"
local elf = require "perfbpf.symbols.elf"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local proc = require "perfbpf.system.proc"
local support = require "spec.support"

local ALONE = { inherit = false }

--- Whether a process's copy of `work` differs from the file's.
local function has_breakpoint(pid)
  local file <close> = assert(elf.open(probing.PATH))
  local offset = file:offset_of(file:symbols("work")[1].address)
  local memory <close> = assert(io.open(("/proc/%d/mem"):format(pid), "rb"))
  for _, mapping in ipairs(assert(proc.mappings(pid, true))) do
    if mapping.name:find("/probed$") then
      memory:seek("set", mapping.start + offset - mapping.offset)
      return memory:read(4) ~= file:read(offset, 4)
    end
  end
  error("the workload is not mapped")
end

describe("a probe with inherit = false", function()
  needs.in_each_test(probing.needs_uprobes)

  it("sets no breakpoint in another process", function()
    local target <close> = probing.stopped("stop 1")
    local bystander <close> = probing.stopped("stop 1")
    for options, spreads in pairs { [ALONE] = false, [{}] = true } do
      local _ <close> = assert(pb.probe(probing.WORK, function() end, { pid = target.pid }, options))
      assert.same({ true, spreads }, { has_breakpoint(target.pid), has_breakpoint(bystander.pid) })
    end
  end)

  it("sees the later threads of several processes, and none of their children", function()
    local first <close> = probing.stopped("stop 1 call 3 threads 5 fork 100")
    local second <close> = probing.stopped("stop 1 call 7 fork 100")
    local hits <close>, count = probing.tally()
    local _ <close> = assert(pb.probe(probing.WORK, count, { pid = { first.pid, second.pid } }, ALONE))
    probing.finish(first)
    probing.finish(second)
    assert.equal(3 + 4 * 5 + 7, hits:get(0))
  end)

  it("holds for pb.funcstat", function()
    local result = assert(pb.funcstat("work", { command = probing.command("call 3 fork 100") }, ALONE))
    assert.same({ 3, {} }, { result.calls, result.notes })
  end)

  it("has no note when the threads end together, and one when some ran on and have ended since", function()
    local path = support.workload("brood")
    local function first_note_after(step)
      local link
      do
        local server <close> = counted.serve { path }
        link = assert(pb.probe("uprobe:" .. path .. ":work", function() end, server.child, ALONE))
        step(server)
      end
      link:close()
      return link.notes[1]
    end
    assert.is_nil(first_note_after(function(server) server:run("calls", 1) end))
    support.contains(first_note_after(function(server)
      server:end_main_thread()
      support.shell("sleep 0.15")
    end), "no longer fires")
  end)

  it("says so when it ends with the main thread, and can be attached after that", function()
    local path = support.workload("brood")
    local server <close> = counted.serve { path }
    local hits <close>, count = probing.tally()
    local early <close> = assert(pb.probe("uprobe:" .. path .. ":work", count, { pid = server.pid }, ALONE))
    server:end_main_thread()
    early:stats()
    support.contains(early.notes[1], "no longer fires", "attach it again")
    early:close()
    local _ <close> = assert(pb.probe("uprobe:" .. path .. ":work", count, { pid = server.pid }, ALONE))
    server:run("calls", 10)
    assert.equal(10, hits:get(0))
  end)
end)
