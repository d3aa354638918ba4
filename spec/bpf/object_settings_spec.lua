local errno = require "perfbpf.util.errno"
local handle = require "perfbpf.util.handle"
local has_trampolines = require "spec.support.has_trampolines"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local suggest = require "perfbpf.util.suggest"
local support = require "spec.support"

local COUNTED = support.workload("counted")

local function with(defaults, given)
  for name, value in pairs(given or {}) do
    defaults[name] = value
  end
  return defaults
end

local function try(options)
  return pb.load(with({ path = support.BUILD .. "/bpf/unfinished.bpf.o" }, options))
end

local function sizes(given)
  return with({ stacks = { max_entries = 8, value_size = 16 * 8 }, totals = { max_entries = 4 } }, given)
end

local function with_maps(maps)
  return try { maps = sizes(maps), programs = { ["*_twin"] = false } }
end

local function with_programs(programs, child)
  return try {
    maps = sizes(), programs = with({ ["*"] = false }, programs),
    constants = { watched_pid = child and child.pid },
  }
end

describe("an object that leaves choices to its loader", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.btf()
  end)

  it("loads when the options in its errors are pasted in", function()
    local function advised(options, pattern)
      return load("return " .. assert(support.refusal(try(options)):match(pattern)))()
    end
    local maps = advised({}, "maps = (%b{})")
    assert.same({ "stacks", "totals" }, suggest.keys(maps))
    support.contains(support.refusal(try { maps = maps }),
      'programs = { entry_twin = { attach_target = "NAME" } }', "programs = { entry_twin = false }")
    local programs = advised({ maps = maps }, "all of its kind with programs = (%b{})")
    local object <close> = assert(try { maps = maps, programs = programs })
    assert.same({ "add" }, suggest.keys(object.programs))
  end)

  describe("in its programs", function()
    it("goes by the name first, and then by the longer glob", function()
      local object <close> = assert(with_programs { ["on_*"] = true, ["tp_bt?"] = false, on_call = false })
      assert.same({ "on_raw", "on_sample", "on_tracepoint" }, suggest.keys(object.programs))
    end)

    for name, case in pairs {
      on_typed = { "sched_process_exit", 1 }, on_raw = { "sched_process_exit", 1 },
      on_tracepoint = { "sched:sched_process_exit", 1 }, on_call = { COUNTED .. ":marked", 7 },
      entry_twin = { "do_exit", 1 },
    } do
      it("attaches " .. name .. " to its attach_target", function()
        needs.tracepoints()
        if name == "entry_twin" then
          needs.that(has_trampolines(), "a kernel that allows fentry")
        end
        local child <close> = assert(pb.spawn { COUNTED, "marks", "7" })
        local object <close> = assert(with_programs({ [name] = { attach_target = case[1] } }, child))
        local link <close> = assert(object:attach())
        assert(child:wait())
        assert.equal(case[2], object.globals.hits)
        support.contains(link.name, case[1]:match("[%w_]+$"))
      end)
    end

    it("names the options when one cannot be attached, and leaves one alone if told to", function()
      local failing <close> = assert(with_programs { on_raw = true })
      support.contains(support.refusal(failing:attach()), "on_raw = { attach_target", "on_raw = false")
      local object <close> = assert(with_programs {
        on_raw = { attach = false }, add = { attach = false }, on_typed = { attach_target = "task_rename" },
      })
      assert.equal("tp_btf/task_rename", assert(object:attach()).name)
      assert.same({}, object.notes)
    end)

    it("passes options on when it attaches", function()
      local child <close> = assert(pb.spawn { COUNTED, "marks", "7" })
      local object <close> = assert(with_programs { on_call = { attach_target = COUNTED .. ":marked" } })
      local link = assert(object:attach(child, { count = true, inherit = false }))
      assert(child:wait())
      assert.same({ 7, {} }, { select(2, next(link:read())), link.notes })
      support.raises(function() object:attach(nil, { cuont = true }) end, "'count'")
    end)

    it("leaves a note if twins are both attached", function()
      local same = { attach_target = "task_rename" }
      local object <close> = assert(with_programs { on_typed = same, on_raw = same })
      assert(object:attach())
      support.contains(object.notes[1], "'on_typed' and 'on_raw'", '["raw_tp/*"] = false')
    end)

    it("refuses a target that is missing, or that the kernel lacks", function()
      support.contains(support.refusal(with_programs { on_typed = true }), "on_typed = { attach_target")
      local message, code = support.refusal(with_programs { on_typed = { attach_target = "no_such" } })
      support.contains(message, "'on_typed'", "no_such")
      assert.equal(errno.ESRCH, code)
    end)

    it("raises for mistakes", function()
      for programs, text in pairs {
        [{ on_cal = false }] = "did you mean 'on_call'", [{ ["kprobe/*"] = false }] = "matches",
        [{ "on_call" }] = "names as keys", [{ on_call = "x" }] = "programs.on_call",
        [{ on_call = { target = "x" } }] = "'attach_target'",
        [{ on_call = { attach_target = "" } }] = "empty",
        [{ on_sample = { attach_target = "cycles" } }] = "attach_perf_event",
        [{ on_tracepoint = { attach_target = "sched_switch" } }] = "needs its group",
      } do
        support.raises(function() with_programs(programs) end, text)
      end
    end)
  end)

  describe("in its maps", function()
    it("takes sizes and flags", function()
      local object <close> = assert(with_maps { totals = { max_entries = 3, flags = 1, numa_node = 0 } })
      local info = object.maps.totals:info()
      assert.same({ 128, 3, 1 | 4 }, { object.maps.stacks:info().value_size, info.max_entries, info.flags })
    end)

    it("reads keys and values by the types given, or as bytes where only a size changed", function()
      local typed <close> = assert(with_maps { totals = { max_entries = 1, value = "struct row" } })
      assert(typed.maps.totals:set(1, { low = 0xffffffff, high = 1 }))
      assert.equal(1, typed.programs.add:run())
      assert.same({ low = 9, high = 2 }, typed.maps.totals:get(1))
      local wider <close> = assert(with_maps { totals = { max_entries = 1, value_size = 16 } })
      assert(wider.maps.totals:set(1, ("I8I8"):pack(1, 2)))
      assert.equal(1, wider.programs.add:run())
      assert.equal(("I8I8"):pack(11, 2), wider.maps.totals:get(1))
    end)

    it("takes another type, with the sizes that it requires", function()
      local object <close> = assert(with_maps {
        totals = { type = "percpu_hash", max_entries = 2 }, ring = { type = "perf_event_array" },
      })
      assert(object.maps.totals:set(1, {}))
      assert.equal(1, object.programs.add:run())
      assert.equal(10, object.maps.totals:sum(1))
      local reader <close> = assert(object.maps.ring:reader())
      assert.same({ "perf_event_array", {} }, { object.maps.ring.type, reader.notes })
    end)

    it("leaves out one that is switched off", function()
      local object <close> = assert(with_maps { stacks = false })
      assert.same({ "cells", "ring", "totals" }, suggest.keys(object.maps))
      support.contains(support.refusal(with_maps { totals = false }), "'totals'", "add = false")
    end)

    it("shares one of the script's, which outlives it", function()
      local totals <close> = assert(pb.map { type = "hash", key = "u32", value = "u64" })
      assert(totals:set(1, 0))
      for _ = 1, 2 do
        local object <close> = assert(with_maps { totals = totals })
        assert.equal(totals, object.maps.totals)
        assert.equal(1, object.programs.add:run())
      end
      assert.equal(20, totals:get(1))
      local narrow <close> = assert(pb.map { type = "hash", key = "u16", value = "u64" })
      support.raises(function() with_maps { totals = narrow } end, "key_size = 4", "has 2")
      local short <close> = assert(pb.map { type = "array", value = "u64", max_entries = 1 })
      support.raises(function() with_maps { cells = short } end, "max_entries = 2", "has 1")
    end)

    it("pins one, and finds it there again", function()
      local directory <close> = support.directory()
      local pinned = { totals = { max_entries = 4, pinned = directory.path .. "/totals" } }
      support.contains(support.refusal(with_maps(pinned)), "totals = { pinned = PATH }")
      needs.that(select(2, support.shell("mount -t bpf bpf " .. directory.path)) == 0, "a bpf file system")
      local _ <close> = handle.finally(function() support.shell("umount " .. directory.path) end)
      local dotted = { totals = { max_entries = 4, pinned = directory.path .. "/a.b" } }
      support.contains(support.refusal(with_maps(dotted)), "no dot")
      for round = 1, 2 do
        local object <close> = assert(with_maps(pinned))
        object.maps.totals:set(1, 0, "noexist")
        assert.equal(1, object.programs.add:run())
        assert.equal(10 * round, object.maps.totals:get(1))
      end
    end)

    it("says what a map was given when the kernel refuses it", function()
      support.contains(support.refusal(with_maps { stacks = { max_entries = 1, value_size = 7 } }),
        "value_size = 7", "maps = { stacks = ")
      support.contains(support.refusal(with_maps { totals = { max_entries = 1, map_extra = 5 } }),
        "map_extra = 5")
    end)

    it("raises for mistakes", function()
      for maps, text in pairs {
        [{ totals = true }] = "a map or false", [{ totals = { type = "hsah" } }] = "did you mean 'hash'",
        [{ totals = { value = "u64", value_size = 4 } }] = "value_size is 4",
        [{ totals = { pinned = true } }] = "pinned", [{ totals = { inner = {} } }] = "a map",
        [{ ring = { max_entries = 0xffffffff } }] = "out of range",
      } do
        support.raises(function() with_maps(maps) end, text)
      end
    end)
  end)
end)
