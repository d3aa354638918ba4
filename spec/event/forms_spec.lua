local event = require "perfbpf.event"
local events = require "spec.event.support"
local support = require "spec.support"

local column, raises, show = events.column, support.raises, events.show

local function parse(given, options)
  return assert(event.parse(given, options))
end

local function field_of(given, name)
  local values = {}
  for index, spec in ipairs(parse(given)) do
    values[index] = spec.attr[name]
  end
  return values
end

describe("lists of events", function()
  it("are keyed by the names as written, trimmed", function()
    local spaced = parse " cs ,\tPAGE_FAULTS:u,\r\ndummy\n"
    assert.same({ "cs", "PAGE_FAULTS:u", "dummy" }, column(spaced, "name"))
    local named = parse { { "cs", name = "switches" }, "software/config=2,name='a,b/c'/" }
    assert.same({ "switches", "a,b/c" }, column(named, "name"))
  end)

  it("number a repeated name, round the keys that are taken", function()
    assert.same({ "cs", "cs#2", "cs#3" }, column(parse "cs,cs,cs", "name"))
    local list = parse { "cs", "cs", { "faults", name = "cs#2" } }
    assert.same({ "cs", "cs#3", "cs#2" }, column(list, "name"))
  end)

  it("are independent unless grouped", function()
    assert.same({ false, false }, column(parse "cs,faults", "group"))
    assert.same({ 1, 1, false, 2 }, column(parse "{cs, faults},dummy,timers{cpu-clock}", "group"))
    assert.same({ 1, 1, 2, 2 }, column(parse { "{cs,cs}", { "cs", "cs", group = true } }, "group"))
    assert.same({ 1, false, 1 }, column(parse "{cs,user_time,faults}", "group"))
    local merged = column(parse { "{cs,faults}", "dummy", group = true }, "group")
    assert.same({ merged[1], merged[1], merged[1] }, merged)
    assert.is_number(merged[1])
  end)

  it("add a group's modifiers to each member's own", function()
    assert.same({ true, false }, field_of("{cs,faults:k}:u", "exclude_kernel"))
    assert.same({ false, false }, field_of("{cs,faults:k}:u", "exclude_user"))
  end)

  it("pin only a group's leader, as the kernel demands", function()
    assert.same({ true, false }, field_of("{cs,faults}:D", "pinned"))
    assert.same({ true, false }, field_of({ "cs", "cs", group = true, pinned = true }, "pinned"))
    assert.same({ true, true }, field_of({ "cs", "faults", pinned = true }, "pinned"))
  end)

  it("apply their named keys to every member, whose own fields win", function()
    local list = { "cs", "cs:k", { "cs", exclude_kernel = false }, "cs", exclude_kernel = true }
    assert.same({ true, false, false, true }, field_of(list, "exclude_kernel"))
    local rates = { "cs", "cs/period=7/", event.attr { "cs", sample_period = 8 }, sample_freq = 9 }
    assert.same({ 9, 7, 8 }, field_of(rates, "sample_period"))
    assert.same({ true, false, false }, field_of(rates, "freq"))
  end)

  it("let a single event's table override its name", function()
    assert.same({ 3 }, field_of({ "cs/period=7/", sample_period = 3 }, "sample_period"))
    assert.same({ 8 }, field_of({ "mem:0x1000", bp_len = 8 }, "bp_len"))
  end)

  it("keep what :S adds to a table's sample_type", function()
    assert.same({ 0x12 }, field_of({ "cs:S", sample_type = "tid" }, "sample_type"))
  end)

  it("record the fields that the user set", function()
    local given = parse { "cs:I", sample_freq = 9 }[1].given
    assert.same({ exclude_idle = true, sample_freq = true }, given)
  end)

  it("turn on the bit without which a field would be ignored", function()
    assert.same({ true }, field_of({ "cs", clockid = "realtime" }, "use_clockid"))
    assert.same({ true }, field_of({ "cs", wakeup_watermark = 64 }, "watermark"))
  end)

  it("name and classify events given as fields", function()
    local list = parse {
      { type = "software", config = 2 }, { type = "hardware", config = 3 },
      { type = "raw", config = 0x73003c }, { type = "hw_cache", config = 0x10002 },
      { type = "breakpoint", bp_addr = 16, bp_len = 4, bp_type = "w" }, { type = 9999, config = 1 },
      { { config = 3 }, type = "software" },
    }
    assert.same({
      "page-faults", "cache-misses", "r73003c", "LLC-load-misses", "mem:0x10/4:w",
      "type=9999,config=0x1", "context-switches",
    }, column(list, "name"))
    assert.same({ "software", "hardware", "hardware", "hardware", "breakpoint", "pmu", "software" },
      column(list, "kind"))
  end)

  it("give fresh attrs, except through from_attr", function()
    local attr = event.attr "cs"
    assert.is_false(rawequal(attr, parse(attr)[1].attr))
    assert.is_true(rawequal(attr, event.from_attr(attr).attr))
    parse("cs")[1].attr.config = 9
    assert.equal("config=0x3 type=0x1", show(parse("cs")[1].attr))
  end)

  it("fail as a whole, or keep the failures when asked", function()
    events.refused("cs,nosuchevent", "'nosuchevent'")
    local given = { "cs,nosuchevent", "faults:z", "dummy", inherit = true }
    local list = parse(given, { keep_going = true })
    assert.same({ "cs", "nosuchevent", "faults:z", "dummy" }, column(list, "name"))
    assert.same({ false, 2, 22, false }, column(list, "errno"))
    support.contains(list[3].error, "unknown modifier 'z'")
  end)

  it("raise on mistakes in the call", function()
    local cyclic = {}
    cyclic[1] = cyclic
    raises(function() event.parse(nil) end, "a string, a table or an attr")
    raises(function() event.parse(0x73003c) end, '"r73003c"')
    raises(function() event.parse { "cs", io.stdout } end, "FILE*")
    raises(function() event.parse {} end, "names no event")
    raises(function() event.parse { sample_period = 1 } end, "names no event")
    raises(function() event.parse { "cs", nil, "faults" } end, "no holes")
    raises(function() event.parse { "cs", "faults", name = "x" } end, "one event")
    raises(function() event.parse { "cs", group = 1 } end, "boolean")
    raises(function() event.parse { "duration_time", bogus = 1 } end, "bogus")
    raises(function() event.parse(cyclic) end, "contains itself")
  end)
end)
