local core = require "perfbpf.native"
local event = require "perfbpf.event"
local events = require "spec.event.support"
local glob = require "perfbpf.event.glob"
local property = require "spec.support.property"

local chance, pick = property.chance, property.pick

local function spaces()
  return chance(0.8) and "" or pick { " ", "  ", "\t", "\r\n" }
end

--- The same name, as someone else might type it.
local function retype(name)
  return (name:gsub(".", function(letter)
    local other = letter:find("[_-]") and pick { "_", "-" } or letter:upper()
    return chance(0.2) and other or letter
  end))
end

local function number(value)
  return (value >= 0 and chance(0.5) and "%d" or pick { "0x%x", "0X%X", "0x000%x" }):format(value)
end

-- Each gives a head, its terms, and the attr fields that those mean on events.SERVER.
local MAKERS = {
  function()
    local name, type, config = table.unpack(pick {
      { "cycles", 0, 0 }, { "branch-misses", 0, 5 }, { "task-clock", 1, 1 },
      { "bpf-output", 1, 10 }, { "L1-icache-load-misses", 3, 0x10001 }, { "node-prefetches", 3, 0x206 },
    })
    return retype(name), {}, { type = type, config = config }
  end,
  function()
    local code = math.random(0) >> math.random(0, 63)
    return retype(("r%x"):format(code)), {}, { type = 4, config = code }
  end,
  function()
    local address, length, access = math.random(0), pick { 1, 2, 4, 8 }, math.random(3)
    local head = ("mem:%s/%d:%s"):format(number(address), length, ({ "r", "w", "rw" })[access])
    return head, {}, { type = 5, bp_addr = address, bp_len = length, bp_type = access }
  end,
  function()
    local code, mask = math.random(0, 0xfff), math.random(0, 0xff)
    local equals = spaces() .. "=" .. spaces()
    local terms = { retype "event=" .. number(code), retype "umask" .. equals .. number(mask) }
    return retype "cpu", terms, { type = 4, config = code >> 8 << 32 | mask << 8 | code & 0xff }
  end,
  function()
    local fields = { type = 4, config = 0x1cd, config1 = math.random(0, 0xffff) }
    return "cpu", { retype "mem-loads", "ldlat=" .. number(fields.config1) }, fields
  end,
}

local function random_modifiers(fields)
  local levels, precise = pick { "", "u", "k", "hu", "kuh" }, math.random(0, 3)
  for letter, field in pairs { u = "exclude_user", k = "exclude_kernel", h = "exclude_hv" } do
    fields[field] = levels ~= "" and not levels:find(letter)
  end
  fields.precise_ip, fields.exclude_idle = precise, chance(0.2)
  return ("p"):rep(precise) .. levels .. (fields.exclude_idle and "I" or "")
end

local function random_member()
  local head, terms, fields = pick(MAKERS)()
  if chance(0.3) then
    fields.sample_period = math.random(1, math.maxinteger)
    table.insert(terms, math.random(#terms + 1), "period=" .. number(fields.sample_period))
  end
  local letters, attr = random_modifiers(fields), core.attr()
  for field, value in pairs(fields) do
    attr[field] = value
  end
  local middle = terms[1] and "/" .. table.concat(terms, "," .. spaces()) .. "/"
    or letters ~= "" and ":" or ""
  return head .. middle .. letters, attr
end

local function random_list()
  local items, expected, groups = {}, {}, 0
  for index = 1, math.random(4) do
    local is_group, members = chance(0.3), {}
    groups = groups + (is_group and 1 or 0)
    for position = 1, is_group and math.random(3) or 1 do
      local text, attr = random_member()
      members[position] = spaces() .. text .. spaces()
      expected[#expected + 1] = { text, events.show(attr), is_group and groups }
    end
    items[index] = (is_group and "{%s}" or "%s"):format(table.concat(members, ","))
  end
  return table.concat(items, ","), expected
end

local FRAGMENTS = {
  "{", "}", ",", ":", "::", "/", "=", "'", "*", "?", "[", "]", "[!", "%", "%s", "-", ".", " ", "0x",
  "mem:", "name=", "sched:", "imc/", "sensor/by_chip", "duration_time", "event=", "kprobe:", "(",
  "18446744073709551616", "config=", "branch_type=", "call-graph=", "perf::", ":u", "D", "S",
}

local function damaged_list()
  return property.mutate(random_list(), FRAGMENTS)
end

local function check_outcome(text)
  local list, message, code = event.parse(text, { keep_going = #text % 2 == 0 })
  local seen = {}
  local is_refusal = type(message) == "string" and math.type(code) == "integer"
  assert(list and list[1] or is_refusal, "no result")
  for _, spec in ipairs(list or {}) do
    assert(spec.name ~= "" and not seen[spec.name], "a key is empty or repeated")
    assert(spec.error and spec.errno or spec.kind == "tool" or core.is_attr(spec.attr), "no attr")
    seen[spec.name] = true
  end
end

--- The definition of a glob, with no care for speed.
local function matches_by_definition(pattern, name)
  local token, rest = pattern:match("^(%b[])(.*)$")
  token, rest = token or pattern:sub(1, 1), rest or pattern:sub(2)
  if token == "*" then
    return matches_by_definition(rest, name) or name ~= "" and matches_by_definition(pattern, name:sub(2))
  elseif token == "" or name == "" then
    return token == name
  end
  local letter = name:sub(1, 1)
  local sets = { ["?"] = true, ["[a-b]"] = letter:find("[ab]"), ["[!a]"] = letter ~= "a" }
  return (token == letter or sets[token] or false) and matches_by_definition(rest, name:sub(2))
end

local function random_word(pieces)
  local word = {}
  for index = 1, math.random(0, 7) do
    word[index] = pick(pieces)
  end
  return table.concat(word)
end

describe("the event parser", function()
  local server

  setup(function() server = events.machine(events.SERVER) end)
  teardown(function() local _ <close> = server end)

  it("reads back any list that is written by the grammar", function()
    property.check(500, random_list, function(text, expected)
      local actual = {}
      for index, spec in ipairs(assert(event.parse(text))) do
        actual[index] = { spec.name:gsub("#%d+$", ""), events.show(spec.attr), spec.group or false }
      end
      assert.same(expected, actual)
    end)
  end)

  it("answers damaged text with events or a refusal, and never raises", function()
    property.check(100, damaged_list, check_outcome)
  end)

  it("matches globs as they are defined", function()
    property.check(3000, function()
      local pattern = random_word { "a", "b", ".", "%", "*", "*", "?", "[a-b]", "[!a]" }
      return pattern, random_word { "a", "b", ".", "%" }
    end, function(pattern, name)
      assert.equal(matches_by_definition(pattern, name), glob.compile(pattern)(name), name)
    end)
  end)
end)
