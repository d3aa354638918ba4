local events = require "spec.event.support"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local raises = support.raises

local function word_at(attr, offset)
  return (string.unpack("<i8", attr:bytes(), offset + 1))
end

--- The named members of a struct, through its anonymous unions, with their places in bits.
local function members(struct, base, found)
  for _, field in ipairs(struct.fields) do
    local first = base + field.offset * 8 + (field.bit_offset or 0)
    if not field.name then
      members(field.type, first, found)
    elseif not field.name:find("^__reserved") then
      found[field.name] = { first = first, width = field.bit_size or field.type.size * 8 }
    end
  end
  return found
end

local function set_bits(bytes)
  local bits = {}
  for bit = 0, #bytes * 8 - 1 do
    local is_size = bit // 32 == 1
    bits[#bits + 1] = not is_size and bytes:byte(bit // 8 + 1) >> bit % 8 & 1 == 1 and bit or nil
  end
  return bits
end

describe("pb.attr", function()
  it("puts every field where the running kernel has it", function()
    needs.btf()
    local struct = assert(require("perfbpf.types.kernel").type("struct perf_event_attr"))
    local fields, checked = members(struct, 0, {}), 0
    fields.size = nil
    for name, place in pairs(fields) do
      local attr, ones = pb.attr {}, name == "clockid" and -1 or (1 << place.width) - 1
      attr[name] = place.width == 1 or ones
      assert.equal(place.width == 1 or ones, attr[name], name)
      attr.freq = name == "freq"
      local bits = set_bits(attr:bytes())
      assert.same({ name, place.first, place.width }, { name, bits[1], #bits })
      checked = checked + 1
    end
    assert.is_true(checked > 55)
  end)

  it("holds what the event says and no defaults", function()
    local attr = pb.attr "page-faults"
    assert.same({ type = 1, config = 2, size = #attr:bytes() }, attr:fields())
    assert.is_false(attr.disabled)
  end)

  it("packs disabled and precise_ip into the flags word", function()
    assert.equal(0x10001, word_at(pb.attr { disabled = true, precise_ip = 2 }, 40))
  end)

  it("names the nearest field for one that does not exist", function()
    local attr = pb.attr {}
    raises(function() pb.attr { "cycles", precise = 2 } end, "'precise'", "precise_ip")
    raises(function() attr.exclude_kernal = true end, "exclude_kernel")
    raises(function() return attr.period end, "sample_period")
    raises(function() attr[1] = 1 end, "must be a string")
    raises(function() attr.clone = 1 end, "clone")
  end)

  it("refuses values of the wrong type or range, and stays as it was", function()
    local attr = pb.attr "cs"
    for _, case in ipairs {
      { "precise_ip", 4, "0..3" }, { "precise_ip", true, "integer" }, { "disabled", 0, "boolean" },
      { "type", 1 << 32, "range" }, { "type", -1, "range" }, { "config", "2", "integer" },
      { "config", 1.5, "integer" }, { "config", 2.0 ^ 60, "integer" }, { "config", nil, "nil" },
      { "sample_max_stack", 65536, "0..65535" }, { "clockid", 1 << 31, "range" },
      { "size", 4096, "range" }, { "size", 8, "range" }, { "freq", 99, "sample_freq" },
      { "sample_type", { "tid", "adr" }, "'addr'" }, { "sample_type", { tid = true }, "list" },
      { "sample_type", { {} }, "name" }, { "type", "sofware", "'software'" },
      { "uprobe_path", "a\0b", "NUL" }, { "read_format", true, "name" },
    } do
      raises(function() attr[case[1]] = case[2] end, case[1], case[3])
    end
    assert.equal(pb.attr "cs", attr)
  end)

  it("takes names and reads back integers", function()
    for _, case in ipairs {
      { "type", "hw_cache", 3 }, { "type", "PERF_TYPE_RAW", 4 },
      { "sample_type", { "tid", "addr" }, 10 }, { "sample_type", "TID|ADDR", 10 },
      { "sample_type", { "phys_addr", 1 }, 0x80001 }, { "sample_type", "PERF_SAMPLE_CPU", 128 },
      { "sample_type", "weight_struct", 1 << 24 }, { "sample_type", {}, 0 },
      { "read_format", { "id", "group", "lost" }, 28 }, { "bp_type", "rw", 3 },
      { "branch_sample_type", { "any_call", "user" }, 17 }, { "bp_type", { "r", "w" }, 3 },
      { "clockid", "monotonic_raw", 4 }, { "clockid", "CLOCK_BOOTTIME", 7 },
    } do
      assert.equal(case[3], pb.attr { [case[1]] = case[2] }[case[1]])
    end
  end)

  it("keeps all 64 bits", function()
    for _, value in ipairs { (1 << 53) + 1, -1, math.mininteger } do
      local attr = pb.attr { config = value }
      assert.same({ value, value }, { attr.config, word_at(attr, 8) })
    end
  end)

  it("switches between a period and a frequency", function()
    local attr = pb.attr { sample_freq = 99 }
    assert.is_true(attr.freq)
    attr.sample_period = 5
    assert.is_false(attr.freq)
    assert.is_true(pb.attr { sample_period = 99, freq = true }.freq)
    raises(function() pb.attr { sample_period = 1, sample_freq = 2 } end,
      "sample_freq and sample_period")
    raises(function() pb.attr { bp_addr = 1, config1 = 2 } end, "bp_addr and config1")
  end)

  it("clones independently, and never changes an attr that it is given", function()
    local attr = pb.attr "cs"
    local clone, derived = attr:clone(), pb.attr { attr, pinned = true }
    clone.config = 5
    assert.same({ 3, false, true }, { attr.config, attr.pinned, derived.pinned })
    assert.is_false(rawequal(attr, pb.attr(attr)))
  end)

  it("keeps a probe's string alive, in clones too", function()
    local path = "/" .. ("long"):rep(50)
    local clone = pb.attr { uprobe_path = path .. "/x" }:clone()
    collectgarbage()
    assert.equal(path .. "/x", clone.uprobe_path)
    local memory <close> = assert(io.open("/proc/self/mem", "rb"))
    memory:setvbuf("no")
    memory:seek("set", clone.config1)
    assert.equal(path .. "/x\0", memory:read(#path + 3))
    clone.config1 = 7
    assert.equal(7, clone.uprobe_path)
  end)

  it("prints as perf -vv does", function()
    local attr = pb.attr { "faults:u", sample_freq = 99, sample_type = { "ip", "tid", 1 << 40 } }
    assert.equal(table.concat({
      "perf_event_attr:",
      "  type                             1",
      "  size                             144",
      "  config                           0x2",
      "  { sample_period, sample_freq }   99",
      "  sample_type                      IP|TID|0x10000000000",
      "  exclude_kernel                   1",
      "  exclude_hv                       1",
      "  freq                             1",
    }, "\n"), tostring(attr))
  end)

  it("checks what its methods are called on", function()
    local attr = pb.attr {}
    raises(function() attr.clone() end, "perfbpf.attr")
    raises(function() attr.bytes(io.stdout) end, "perfbpf.attr")
    raises(function() getmetatable(attr).__newindex({}, "type", 1) end, "perfbpf.attr")
    assert.is_false(attr == io.stdout)
  end)

  it("refuses what is not one kernel event", function()
    support.contains(support.refusal(pb.attr "cs,faults"), "2 events")
    support.contains(support.refusal(pb.attr "duration_time"), "pb.stat")
    assert.equal("config=0x3 type=0x1", events.show(pb.attr "{cs}"))
  end)
end)
