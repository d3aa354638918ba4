local core = require "perfbpf.native"
local format = require "perfbpf.event.format"
local property = require "spec.support.property"

local pick = property.pick

local INTEGERS = {
  { "u8", "I1" }, { "s16", "i2" }, { "unsigned short", "I2" }, { "int", "i4" }, { "pid_t", "i4" },
  { "const __u32", "I4" }, { "unsigned long", "I8" }, { "long long", "i8" }, { "void *", "I8" },
}

--- Random values of one integer type: its C name, its sign, the values and their bytes.
local function random_integers(count)
  local name, code = table.unpack(pick(INTEGERS))
  local values, bytes = {}, ""
  for index = 1, count do
    local word = string.pack("<i8", math.random(0)):sub(1, string.packsize(code))
    values[index], bytes = string.unpack("<" .. code, word), bytes .. word
  end
  return name, code:find("i") ~= nil, values, bytes
end

local function random_text()
  return ("some/text \255"):sub(1, math.random(0, 11))
end

-- Each gives a declaration with NAME in it, its sign, its value and its bytes.
local MAKERS = {
  function()
    local name, signed, values, bytes = random_integers(1)
    return name .. " NAME", signed, values[1], bytes
  end,
  function()
    local name, signed, values, bytes = random_integers(math.random(5))
    return ("%s NAME[%s]"):format(name, pick { #values, "(N + 1)" }), signed, values, bytes
  end,
  function()
    local text = random_text()
    return "char NAME[" .. #text + 3 .. "]", false, text, text .. "\0xy"
  end,
  function()
    local text = random_text()
    return pick { "__data_loc", "__rel_loc" } .. " char[] NAME", false, text, text .. "\0"
  end,
  function()
    local name, signed, values, bytes = random_integers(math.random(0, 4))
    return ("%s %s[] NAME"):format(pick { "__data_loc", "__rel_loc" }, name), signed, values, bytes
  end,
}

local DYNAMIC_START = 512

--- A format file, and a record in that format with the values that it holds.
local function random_format()
  local lines, values, fixed, dynamic = { "name: test", "format:" }, {}, "", ""
  for index = 1, math.random(8) do
    local declaration, signed, value, bytes = pick(MAKERS)()
    fixed = fixed .. ("\170"):rep(math.random(0, 3))
    if declaration:find("_loc") then
      local start = DYNAMIC_START + #dynamic - (declaration:find("__rel") and #fixed + 4 or 0)
      dynamic, bytes = dynamic .. bytes, string.pack("<I2I2", start, #bytes)
    end
    lines[#lines + 1] = ("\tfield:%s;\toffset:%d;\tsize:%d;\tsigned:%d;")
      :format(declaration:gsub("NAME", "f" .. index), #fixed, #bytes, signed and 1 or 0)
    values["f" .. index], fixed = value, fixed .. bytes
  end
  local record = fixed .. ("\0"):rep(DYNAMIC_START - #fixed) .. dynamic
  return table.concat(lines, "\n") .. "\n", { record = record, values = values }
end

local FRAGMENTS = {
  "[", "]", "[0]", "[]", "[99999]", ";", "*", "\n", "\tfield:", "size:0;", "offset:65535;",
  "f1", "f1_2", "__data_loc ", "__rel_loc ", "struct ", "char ", "bool ", "u0 ", "9", "0", "%",
  "u99999999999999999999 ",
}

local function damaged_format()
  return property.mutate(random_format(), FRAGMENTS)
end

describe("the tracepoint format parser", function()
  it("gives a type that decodes any record written in the format", function()
    property.check(1000, random_format, function(text, case)
      assert.same(case.values, core.layout(assert(format.parse(text, "test"))):decode(case.record))
    end)
  end)

  it("answers damaged text with a reason, or with a type that the codec can use", function()
    property.check(2000, damaged_format, function(text)
      local payload, problem = format.parse(text, "test")
      if not payload then
        return assert.is_string(problem)
      end
      local decoded = core.layout(payload):decode(("\0\1\255"):rep(payload.size // 3 + 1))
      for _, field in ipairs(payload.fields) do
        assert(field.offset + field.type.size <= payload.size, "a field lies outside the record")
        assert(decoded[field.name] ~= nil, "a field is missing")
        decoded[field.name] = nil
      end
    end)
  end)
end)
