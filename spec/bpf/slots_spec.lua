local file = require "perfbpf.system.file"
local handle = require "perfbpf.util.handle"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local PATH = support.BUILD .. "/bpf/slots.bpf.o"
local COUNTED = support.workload("counted")

local function new_counts()
  return assert(pb.map { type = "array", value = "u64", max_entries = 1 })
end

local function load()
  local model <close> = new_counts()
  return assert(pb.load { path = PATH, maps = { undeclared = { inner = model } } })
end

describe("a slot", function()
  needs.in_each_test(needs.bpf)

  it("takes a map, and gives its id", function()
    local object <close>, first, second = load(), new_counts(), new_counts()
    assert(object.maps.declared:set(0, first))
    assert(object.maps.undeclared:set(0, first))
    assert.equal(2, object.programs.count_twice:run())
    assert(object.maps.declared:set(0, second))
    assert(object.maps.undeclared:delete(0))
    assert.equal(1, object.programs.count_twice:run())
    assert.same({ 2, 1, second:info().id }, { first:get(0), second:get(0), object.maps.declared:get(0) })
    assert.equal(1, object.maps.declared:count())
    assert(object.maps.declared:clear())
    assert.equal(0, object.programs.count_twice:run())
    first:close()
    second:close()
  end)

  it("of a new map of maps takes maps like its model, and names the cause for others", function()
    local model <close> = new_counts()
    local outer <close> = assert(pb.map { type = "hash_of_maps", key = "char[8]", inner = model })
    assert(outer:set("a", model))
    support.contains(outer, ("[a] = %d"):format(model:info().id))
    local other <close> = assert(pb.map { type = "hash", key = "u32", value = "u64" })
    support.contains(support.refusal(outer:set("b", other)), "inner map")
    support.raises(function() outer:set("b", "words") end, "a map")
    assert(outer:set("c", ("I4"):pack(model:fileno())))
    support.refusal(outer:set("d", outer))
    assert.equal(model:info().id, select(2, outer:drain()()))
    support.raises(function() pb.map { type = "array_of_maps", max_entries = 1 } end, "needs inner")
    support.raises(function() pb.map { type = "queue", value = "u8", inner = model } end, "map of maps")
    support.contains(support.refusal(pb.load { path = PATH }), "`inner`", "undeclared = {")
  end)

  it("makes a drain of its map leave a note only while a program can reach that map", function()
    needs.tracepoints()
    local object <close> = load()
    local held <close> = new_counts()
    local swapped_out <close> = new_counts()
    assert(object.maps.declared:set(0, swapped_out))
    assert(object.maps.declared:set(0, held))
    assert(object.programs.count_twice:attach_raw_tracepoint("task_rename"))
    held:drain()
    swapped_out:drain()
    support.contains(held.notes[1], "drain() can lose")
    assert.same({}, swapped_out.notes)
  end)

  it("takes a program, for a tail call", function()
    local object <close> = load()
    local programs, jumps = object.programs, object.maps.jumps
    assert.equal(1, programs.jump:run())
    assert(jumps:set(0, programs.landing))
    assert.same({ 42, programs.landing:info().id }, { programs.jump:run(), (jumps:get(0)) })
    support.contains(support.refusal(jumps:set(1, programs.on_call)), "same type")
  end)

  it("takes a cgroup, by its directory or its name", function()
    local group = needs.new_cgroup("slots")
    local _ <close> = handle.finally(function() os.remove(group) end)
    for _, name in ipairs { group, group:match("/[^/]*$") } do
      local object <close> = load()
      assert(object.maps.groups:set(0, name))
      local outside <close> = assert(pb.spawn { COUNTED, "marks", "3" })
      local inside <close> = assert(pb.spawn { COUNTED, "marks", "5" })
      assert(file.write(group .. "/cgroup.procs", tostring(inside.pid)))
      for _, child in ipairs { outside, inside } do
        assert(object.programs.on_call:attach_perf_event("uprobe:" .. COUNTED .. ":marked", child,
          { inherit = false }))
        assert(child:wait())
      end
      assert.equal(5, object.globals.calls_in_group)
      support.contains(support.refusal(object.maps.groups:set(0, "no-such-group")), "no such cgroup")
    end
  end)
end)
