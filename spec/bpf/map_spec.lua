local cpus = require "perfbpf.system.cpus"
local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function new(options)
  needs.bpf()
  return assert(pb.map(options))
end

local function contents(...)
  local all = {}
  for key, value in ... do
    assert.is_nil(all[key], "a key came twice")
    all[key] = value
  end
  return all
end

local function filled(type, count)
  local map, expected = new { type = type, key = "u32", value = "u64", max_entries = count * 2 }, {}
  for key = 0, count - 1 do
    expected[key] = key * 3 + 1
    assert(map:set(key, map.per_cpu and { [0] = expected[key] } or expected[key]))
  end
  return map, expected
end

describe("a map", function()
  it("gets, sets and deletes", function()
    local map <close> = new { type = "hash", key = "u64", value = "s32" }
    assert.is_nil(map:get(1))
    assert.is_true(map:set(-1, -5))
    assert.equal(-5, map:get(-1))
    assert.is_true(map:delete(-1))
    assert.is_false(map:delete(-1))
    assert.equal("hash map: u64 -> s32, at most 16384 entries", tostring(map))
  end)

  it("explains a refused write", function()
    local map <close> =
      new { type = "hash", key = "u8", value = "u8", max_entries = 1, name = "few" }
    assert.equal(errno.ENOENT, select(2, support.refusal(map:set(1, 1, "exist"))))
    assert(map:set(1, 1, "noexist"))
    assert.equal(errno.EEXIST, select(2, support.refusal(map:set(1, 1, "noexist"))))
    support.contains(support.refusal(map:set(2, 1)), "'few'", "raise max_entries")
  end)

  for _, type in ipairs { "hash", "lru_hash", "percpu_hash", "lru_percpu_hash" } do
    it("of type " .. type .. " shows each key once, though each is deleted meanwhile", function()
      local map <close>, expected = filled(type, 6000)
      local present = {}
      for key in pairs(expected) do
        present[key] = map:sum(key)
      end
      -- An LRU map may evict early, as each CPU has a free list of its own.
      assert.same(type:find("lru") and present or expected, contents(map:sums()))
      local seen = {}
      for key, total in map:sums() do
        assert.is_nil(seen[key])
        seen[key] = total
        assert.is_true(map:delete(key))
      end
      assert.same(present, seen)
      assert.equal(0, map:count())
    end)
  end

  it("drains everything before it iterates", function()
    local map <close>, expected = filled("hash", 10000)
    local taken = map:drain()
    assert.equal(0, map:count())
    assert(map:set(5, 5))
    assert.same(expected, contents(taken))
    assert.is_true(map:clear())
    assert.is_nil(map:get(5))
  end)

  for _, type in ipairs { "array", "percpu_array" } do
    it("of type " .. type .. " clears to zeros", function()
      local map <close> = filled(type, 3)
      assert.same({ [0] = 1, 4, 7, 0, 0, 0 }, contents(map:sums()))
      assert.is_nil(map:get(6))
      support.raises(function() map:delete(0) end, "no entries to delete")
      map:clear()
      assert.same({ [0] = 0, 0, 0, 0, 0, 0 }, contents(map:sums()))
    end)
  end

  for _, type in ipairs { "array", "percpu_array", "hash" } do
    it("of type " .. type .. " is cleared in constant memory", function()
      local count = 50000
      local map <close> = new { type = type, key = "u32", value = "u64", max_entries = count }
      for key = count - 1, 0, type == "hash" and -1 or -97 do
        assert(map:set(key, map.per_cpu and { [0] = 1 } or 1))
      end
      collectgarbage("stop")
      finally(function() collectgarbage("restart") end)
      local before = collectgarbage("count")
      map:clear()
      assert.is_true(collectgarbage("count") - before < 100)
      for _, total in map:sums() do
        assert(type ~= "hash" and total == 0)
      end
    end)
  end

  it("of a type that has no batches is cleared too", function()
    local trie <close> = new { type = "lpm_trie", key = { { "bits", "u32" }, { "n", "u8" } }, value = "u8" }
    local queue <close> = new { type = "queue", value = "u8" }
    for n = 0, 255 do
      assert(trie:set({ bits = 8, n = n }, n) and queue:push(n))
    end
    assert.same({ true, true, 0 }, { trie:clear(), queue:clear(), trie:count() })
    assert.is_nil(queue:pop())
  end)

  it("of type array is drained of every value, across batches", function()
    local map <close>, expected = filled("array", 6000)
    for key = 6000, 11999 do
      expected[key] = 0
    end
    assert.same(expected, contents(map:drain()))
    assert.same({ 0, 0 }, { map:get(0), map:get(5999) })
  end)

  it("raises when it is taken for a table", function()
    local map <close> = new { type = "hash", key = "char[8]", value = "u64" }
    support.raises(function() map[2] = 5 end, "map:set(2, value)")
    support.raises(function() map.bash = 5 end, "map:set('bash', value)")
    support.raises(function() return map[1] end, "map:get(1)")
    support.raises(function() return map.bash end, "map:get('bash')")
    support.raises(function() map:drian() end, "'drain'")
    support.raises(function() return #map end, "map:count()")
  end)

  it("is not the only handle that raises at an index", function()
    local ring <close> = new { type = "ringbuf", size = 1 }
    local set <close> = assert(pb.open("page-faults"))
    local child <close> = assert(pb.spawn { "true" })
    local program <close> = assert(pb.program("raw_tracepoint", function() end))
    for _, handle in ipairs { assert(ring:reader()), set, child, program, pb.timer(1, print) } do
      support.raises(function() return handle[1] end, "is no table, and has no item [1]")
      support.raises(function() handle[2] = 5 end, "has no item [2]")
    end
    local link = assert(program:attach_raw_tracepoint("sched_process_exec"))
    support.raises(function() link[2] = 5 end, "has no item [2]")
  end)

  it("keeps one u32 for each possible CPU, despite 8-byte slots", function()
    local map <close> = new { type = "percpu_hash", key = "u8", value = "u32" }
    local values, total = {}, 0
    for _, cpu in ipairs(cpus.possible()) do
      values[cpu], total = 0xffffffff - cpu, total + 0xffffffff - cpu
    end
    assert(map:set(1, values))
    assert.same(values, map:get(1))
    assert.same({ values }, contents(pairs(map)))
    assert.equal(total, map:sum(1))
    support.raises(function() map:set(1, 5) end, "indexed by CPU")
    support.raises(function() map:set(1, { [9999] = 1 }) end, "no CPU 9999")
  end)

  it("sums structs member by member", function()
    needs.cpus(2)
    local value = { { "n", "u64" }, { "comm", "char[4]" }, { "bins", "u8[2]" } }
    local map <close> = new { type = "percpu_array", value = value, max_entries = 1 }
    assert(
      map:set(0, { [0] = { n = 1, bins = { 200, 1 } }, { n = 2, comm = "ls", bins = { 200 } } }))
    assert.same({ n = 3, comm = "ls", bins = { 400, 1 } }, map:sum(0))
  end)

  it("of type queue or stack pushes and pops", function()
    for type, order in pairs { queue = { 1, 2, 3 }, stack = { 3, 2, 1 } } do
      local map <close> = new { type = type, value = "u16", max_entries = 3 }
      for value = 1, 3 do
        assert(map:push(value))
      end
      support.contains(support.refusal(map:push(4)), "full")
      assert.equal(order[1], map:peek())
      assert.equal(order[1], map:pop())
      support.raises(function() pairs(map) end, "pop, peek or drain")
      assert.same({ order[2], order[3] }, contents(map:drain()))
      assert.is_nil(map:pop())
    end
  end)

  it("of type lpm_trie finds the longest prefix, and survives deletes while iterating", function()
    local key = { { "prefixlen", "u32" }, { "address", "u8[4]" } }
    local map <close> = new { type = "lpm_trie", key = key, value = "u32" }
    assert(map:set({ prefixlen = 8, address = { 10 } }, 0))
    for second = 1, 50 do
      assert(map:set({ prefixlen = 16, address = { 10, second } }, second))
    end
    assert.equal(7, map:get { prefixlen = 32, address = "\10\7\1\1" })
    assert.equal(0, map:get { prefixlen = 32, address = { 10, 99, 1, 1 } })
    local seen = 0
    for each, value in pairs(map) do
      seen = seen + 1
      assert(value % 2 == 0 or map:delete(each))
    end
    assert.same({ 51, 26 }, { seen, map:count() })
  end)

  it("of type ringbuf rounds its size up", function()
    local ring <close> = new { type = "ringbuf", size = 100000, data = { { "pid", "u32" } } }
    assert.equal(131072, ring:info().max_entries)
    support.raises(function() ring:get(0) end, "map:reader()")
  end)

  it("opens by id with its types, or with others of the same size", function()
    local key = { { "pid", "u32" }, { "comm", "char[16]" } }
    local map <close> = new { type = "hash", key = key, value = { { "n", "s8", bits = 3 } } }
    assert(map:set({ pid = 1, comm = "init" }, { n = -3 }))
    local again <close> = new { id = map:info().id }
    assert.same({ n = -3 }, again:get { pid = 1, comm = "init" })
    local retyped <close> = new { id = map:info().id, value = "u8" }
    assert.equal(5, retyped:get { pid = 1, comm = "init" })
    support.raises(function() pb.map { id = map:info().id, value = "u64" } end, "takes 1 bytes")
    support.contains(support.refusal(pb.map { id = 0x7fffffff }), "bpftool map")
  end)

  it("without types gives bytes", function()
    local queue <close> = new { type = "queue", value = "u16" }
    assert(queue:push(0x4241))
    local again <close> = new { id = queue:info().id }
    assert.equal("AB", again:pop())
  end)

  it("outlives its process when pinned", function()
    needs.bpf()
    needs.program("unshare")
    local dir <close> = support.directory()
    local function lua(code)
      return ("%s -e %s"):format(support.LUA,
        support.quote(("local pb, path = require 'perfbpf', %q "):format(dir.path .. "/m") .. code))
    end
    local output = support.shell("unshare -m sh -c " .. support.quote(table.concat({
      "mount -t bpf bpf " .. dir.path,
      lua "local m = pb.map { type = 'hash', key = 'char[4]', value = 's16' } \z
        m:set('a', -2) m:pin(path)",
      lua "print(assert(pb.map { pinned = path }):get 'a')",
    }, " && ")))
    assert.equal("-2\n", output)
    local map <close> = new { type = "hash", key = "u8", value = "u8" }
    support.contains(support.refusal(map:pin(dir.path .. "/m")), "bpf file system")
    support.refusal(pb.map { pinned = dir.path .. "/missing" })
  end)

  it("raises for mistakes in the call", function()
    for options, text in pairs {
      [{ type = "hsah" }] = "did you mean 'hash'", [{ type = "hash", value = "u8" }] =
        "needs a key",
      [{ type = "hash", key = "u8", value = "u8", max_entires = 1 }] = "'max_entries'",
      [{ type = "array", value = "u8" }] = "needs max_entries", [{}] = "needs a type",
      [{ type = "array", key = "u64", value = "u8", max_entries = 1 }] = "must be u32",
      [{ type = "hash", key = "u8", value = "u8", size = 1 }] = "takes no 'size'",
      [{ id = 1, type = "hash" }] = "takes no 'type'",
    } do
      support.raises(function() pb.map(options) end, text)
    end
    local map = new { type = "hash", key = "u8", value = "u8" }
    support.raises(function() map:get("1") end, "key must be an integer")
    support.raises(function() map:set(1, 256) end, "value is out of range")
    support.raises(function() map:set(1, 1, "exists") end, "did you mean 'exist'")
    support.raises(function() map.get(1) end, "called with ':'")
    assert(map:set(1, 1) and map:set(2, 2))
    support.raises(function()
      for _ in pairs(map) do
        map:close()
      end
    end, "closed map")
    assert.is_true(map:close())
    support.raises(function() map:get(1) end, "closed map")
    assert.equal("map (closed)", tostring(map))
  end)
end)
