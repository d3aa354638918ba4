local errno = require "perfbpf.util.errno"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local function load(programs, watched)
  local switches = { ["*"] = false }
  for _, name in ipairs(programs) do
    switches[name] = true
  end
  local object, message, code = pb.load {
    path = support.BUILD .. "/bpf/iterators.bpf.o", programs = switches,
    constants = { watched_pid = watched },
  }
  local is_forbidden = code == errno.EPERM and message:find("forbids this use")
  needs.that(not is_forbidden, "a kernel that allows this iterator")
  return assert(object, message)
end

local function all(iterator)
  local items = {}
  for item in iterator do
    items[#items + 1] = item
  end
  return items
end

describe("an iterator", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.btf()
  end)

  it("gives its lines, and runs anew each time", function()
    local child <close> = assert(pb.spawn { "true" })
    local object <close> = load({ "threads" }, child.pid)
    local link = assert(object:attach())
    assert.same({ child.pid .. " " .. child.pid }, all(link:lines()))
    assert(child:wait())
    assert.same({}, all(link:lines()))
    support.contains(support.refusal(link:read()), "link:lines()")
    link:close()
    support.raises(function() link:lines() end, "closed link")
  end)

  it("keeps to a process or a thread, or says that the kernel cannot", function()
    local child <close> = assert(pb.spawn { "true" })
    local object <close> = load { "threads" }
    for _, target in ipairs { child, { pid = child.pid }, { tid = child.pid } } do
      local link, message = object.programs.threads:attach(target)
      if needs.has_kernel(6, 1) then
        assert.same({ child.pid .. " " .. child.pid }, all(link:lines()))
      else
        support.contains(message, "Linux 6.1")
      end
    end
    support.contains(support.refusal(object.programs.threads:attach { cpu = 0 }), "one process or one thread")
  end)

  it("gives records, past the size of the kernel's buffer", function()
    local COUNT = 10000
    local map <close> = assert(pb.map { type = "array", value = "u32", max_entries = COUNT })
    for key = 0, COUNT - 1 do
      map:set(key, key + 1)
    end
    local object <close> = load { "entries" }
    local link = assert(object.programs.entries:attach(map))
    local records = all(link:records("struct entry"))
    assert.equal(COUNT, #records)
    for index, record in ipairs(records) do
      assert(record.key == index - 1 and record.twice == 2 * index, index)
    end
    support.raises(function() link:records("u8[7]") end, "80000 bytes", "7 bytes")
    support.contains(support.refusal(object:attach()), "program:attach(map)", "entries = false")
  end)

  it("ends with an error if its program never goes on", function()
    local object <close> = load { "stubborn" }
    support.raises(function() object.programs.stubborn:attach():lines() end, "keeps returning 1")
  end)

  it("is not taken for another link, or one of several for all", function()
    local object <close> = load { "threads", "stubborn" }
    support.raises(function() object:attach():lines() end, "2 iterators")
    local child <close> = assert(pb.spawn { "true" })
    local link <close> = assert(pb.probe("page-faults", function() end, child))
    support.raises(function() link:lines() end, "has no output")
  end)
end)
