local errno = require "perfbpf.util.errno"
local event = require "perfbpf.event"
local events = require "spec.event.support"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local TRACEFS = "/sys/kernel/tracing"
local UNMOUNT = "umount -l -a -t tracefs,debugfs 2>/dev/null; "

--- Runs Lua in a mount namespace of its own, in which tracefs starts out unmounted.
local function in_namespace(preparation, source)
  needs.program("unshare")
  local script = UNMOUNT .. preparation .. ' "$@"'
  local prelude = 'local event, pb = require "perfbpf.event", require "perfbpf"\n'
  return (support.lua(prelude .. source, "unshare -m sh -c " .. support.quote(script) .. " sh"))
end

local function names(text)
  return events.column(assert(event.parse(text)), "name")
end

describe("tracepoints", function()
  it("count the calls that they are named for", function()
    needs.tracepoints()
    local counter <close> = assert(pb.perf_event_open(pb.attr "syscalls:sys_enter_gettid", 0, -1))
    for _ = 1, 10 do require("perfbpf.native").gettid() end
    assert.equal(10, (counter:read()))
  end)

  it("take any case, modifiers and terms", function()
    needs.tracepoints()
    local expected = pb.attr { "sched:sched_switch:k", sample_period = 2 }
    assert.equal(2, expected.type)
    assert.equal(expected, pb.attr " Sched : sched-SWITCH /period=2/k")
    assert.equal("sched:sched_switch", event.parse_one("SCHED:sched_switch").tracepoint)
  end)

  it("give one key for each match of a glob", function()
    needs.tracepoints()
    local both = { "sched:sched_process_exec:u", "sched:sched_process_exit:u" }
    assert.same(both, names "sched:sched_process_ex*:u")
    assert.same(both, names "sc?ed:*_process_ex[e-i][!x]:u")
    assert.same({ "sched:sched_switch" }, names "*:sched_switch")
    assert.same({ 1, 1, 1 }, events.column(event.parse "{sched:*_process_ex*,cs}", "group"))
    support.contains(support.refusal(pb.attr "sched:*"), "one is needed")
  end)

  it("suggest the nearest, and the system that was left out", function()
    needs.tracepoints()
    for _, typed in ipairs { "sched:sched_swich", "sched_switch", "tracepoint:sched:sched_switch" } do
      assert.equal(errno.ENOENT, events.refused(typed, "did you mean 'sched:sched_switch'"))
    end
    events.refused("sched:nothing_*", "unknown event")
    events.refused("sched:enable", "unknown event")
    events.refused("sched:sched_switch:z", "unknown modifier")
  end)

  it("have their format as a payload, by id alone", function()
    needs.tracepoints()
    local spec = assert(event.parse_one "sched:sched_process_exec")
    local payload = assert(event.payload_of_id(spec.attr.config))
    assert.same({ "common_type", "common_flags", "common_preempt_count", "common_pid" },
      table.move(events.column(payload.fields, "name"), 1, 4, 1, {}))
    local output = support.lua(([[
      local event = require "perfbpf.event"
      print(event.payload_of_id(%d).name, event.parse_one({ type = 2, config = %d }).name)
    ]]):format(spec.attr.config, spec.attr.config))
    assert.equal("sched:sched_process_exec\tsched:sched_process_exec\n", output)
    support.contains(support.refusal(event.payload_of_id(1 << 40)), "no tracepoint has the id")
  end)

  it("all have a format that the codec accepts, and that a recording would not take for damaged", function()
    needs.tracepoints()
    needs.real_speed()
    local Context = require "perfbpf.event.context"
    local context <close> = Context.new()
    local list = assert(event.parse "*:*")
    for _, spec in ipairs(list) do
      local payload = assert(require("perfbpf.event.tracepoint").payload(spec.attr.config, context))
      local layout = require("perfbpf.native").layout(payload)
      assert.equal(0, layout:decode(("\0"):rep(payload.size)).common_pid, spec.name)
      local text = assert(require("perfbpf.event.tracefs").read(context, payload.name, "format"))
      assert.is_nil(require("perfbpf.event.format").damage_in(text, payload), spec.name)
    end
    assert.is_true(#list > 100)
  end)

  it("work with tracefs unmounted, and leave the mount table alone", function()
    needs.tracepoints()
    local output = in_namespace("", [[
      local function mounts() return io.open("/proc/self/mountinfo"):read("a") end
      local before = mounts()
      local spec = assert(event.parse_one "sched:sched_switch")
      local id = spec.attr.config
      print(id, event.payload_of_id(id).name, pb.list("sched:sched_swi")[1].name)
      print(before:find("tracefs"), mounts() == before)
    ]])
    local id = pb.attr("sched:sched_switch").config
    assert.equal(id .. "\tsched:sched_switch\tsched:sched_switch\nnil\ttrue\n", output)
  end)

  it("are found where tracefs is mounted, even without the right to mount", function()
    needs.tracepoints()
    needs.program("setpriv")
    local directory <close> = support.directory()
    local place = support.quote(directory.path .. "/with space")
    local preparation = ("mkdir %s; mount -t tracefs none %s; setpriv --bounding-set -sys_admin")
    local output = in_namespace(preparation:format(place, place), [[
      print(pb.attr("sched:sched_switch").config, (require("perfbpf.native").open_tracefs()))
    ]])
    assert.equal(pb.attr("sched:sched_switch").config .. "\tnil\n", output)
  end)

  it("name the remedy when tracefs is out of reach", function()
    needs.tracepoints()
    needs.program("setpriv")
    local source = [[
      pb.on_note = print
      print(pb.attr "sched:sched_switch")
      print(#pb.list "sched:", pb.attr("cs:u").config)
    ]]
    local unmounted = in_namespace("setpriv --bounding-set -sys_admin", source)
    support.contains(unmounted, "nil\tevent 'sched:sched_switch'", "mount -t tracefs", "not listed", "0\t3")
    local library <close> = support.readable_library()
    local locked = in_namespace(("mount -t tmpfs none %s; mkdir -m 0 %s/events; "):format(TRACEFS, TRACEFS)
      .. library.prefix .. "setpriv --bounding-set -sys_admin,-dac_override,-dac_read_search", source)
    support.contains(locked, "may not read tracepoints", "remount", "\t13\n", "not listed")
  end)
end)
