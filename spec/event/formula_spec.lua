local formula = require "perfbpf.event.metrics.formula"
local property = require "spec.support.property"
local support = require "spec.support"

--- The tree, in which `#on` is 1 and any other constant 0; and the events that it needs.
local function bound(text)
  local parsed, problem = formula.parse(text)
  if not parsed then
    return nil, problem
  end
  local needed = {}
  return formula.bind(parsed, function(leaf)
    if leaf.op ~= "name" then
      return formula.number(leaf.name == "on" and 1 or 0)
    end
    needed[#needed + 1] = leaf.name
    return { op = "event", spec = { name = leaf.name } }
  end), needed
end

local function value_of(text, counts)
  local readings = {}
  for name, count in pairs(counts or {}) do
    readings[name] = { count = count }
  end
  return formula.evaluate(assert(bound(text)), formula.reader(readings))
end

describe("a formula", function()
  it("has perf's operators, with its precedence", function()
    for text, expected in pairs {
      ["1 + 2 * 3 - 4 / 8"] = 6.5, ["10 - 4 - 3"] = 3, ["24 / 4 / 2"] = 3, ["-2 * -3 - -1"] = 7,
      ["7.9 % 4"] = 3,
      ["-7 % 4"] = -3, ["1 + 1 > 1"] = 1, ["2 < 1"] = 0, ["1 | 0 & 0"] = 1, ["2 & 4"] = 1, ["1 ^ 1 | 0"] = 0,
      ["3 > 2 & 1 < 2"] = 1, ["min(3, 2) + max(3, 2)"] = 5, ["d_ratio(1, 4)"] = 0.25, ["d_ratio(1, 0)"] = 0,
      ["1e3 + .5 + 2. + 25e-2"] = 1002.75, ["1 if 0 else 2 if 0 else 3"] = 3, ["2 * (1 if #on else 5)"] = 2,
      ["1 + 1 if #off < 1 else 5"] = 2,
    } do
      assert.same({ text, expected }, { text, (value_of(text)) })
    end
  end)

  it("names events as perf's -e does", function()
    assert.same({ "cpu/UOPS.ANY,cmask=1/k", "topdown-fe-bound", "4K_alias", "cycles:u", "maximum" },
      (select(2, bound [[cpu@UOPS.ANY\,cmask\=1@k/topdown\-fe\-bound-4K_alias*cycles:u+maximum]])))
  end)

  it("needs no event of a branch that a constant rules out", function()
    assert.same({ "b", "d" }, (select(2, bound "(a if #off else b) + (c if 2 * #on < 1 else d)")))
    assert.same({ "c", "a", "b" }, (select(2, bound "a if c > 1 else b")))
  end)

  it("has no value, and never 0, without the count of an event that it reads", function()
    for _, text in ipairs {
      "a", "0 * a", "d_ratio(a, 0)", "d_ratio(1, a)", "max(a, 0)", "min(0, a)", "1 if a else 1", "a > 1",
      "a & 1",
    } do
      assert.same({ nil, "the event 'a' never ran" }, { value_of(text) })
    end
    assert.same({ 5, 1, 0 }, { value_of("a if b else 5", { b = 0 }), value_of "a | 1", (value_of "0 & a") })
  end)

  it("has no value where it divides by zero, or gives NaN", function()
    assert.same({ nil, formula.DIVIDES_BY_ZERO }, { value_of("1 + 2 / a", { a = 0 }) })
    assert.is_nil((value_of "1 % 0.5"))
    assert.is_nil((value_of "d_ratio(NaN * 2, 3)"))
    assert.is_nil((value_of "1e308 * 10"))
  end)

  it("multiplies large counts without wrapping round", function()
    assert.equal(2.0 ^ 124, (value_of("a * a", { a = 1 << 62 })))
  end)

  it("that is malformed says what was expected", function()
    for text, expected in pairs {
      [""] = "found the end", ["a +"] = "a number or a name", ["(a"] = "expected ')'",
      ["a b"] = "an operator",
      ["a if b"] = "expected 'else'", ["min(a)"] = "expected ','", ["has_event(1)"] = "a name",
      ["a $ b"] = "'$'",
      [("("):rep(100000)] = "nests more than", [("1 if 1 else "):rep(100000)] = "nests more than",
    } do
      support.contains(select(2, formula.parse(text)), expected)
    end
  end)

  local function random_sum(depth)
    if depth == 0 or property.chance(0.2) then
      return property.pick { "a", "b", "2.5", "3.0", "1e1" }
    end
    local text = ("%s %s %s")
      :format(random_sum(depth - 1), property.pick { "+", "-", "*" }, random_sum(depth - 1))
    return property.pick({ "%s", "(%s)", "-(%s)", "max(%s, b)", "(%s) / a" }):format(text)
  end

  it("gives what Lua gives for the same arithmetic", function()
    property.check(300, function() return random_sum(4) end, function(text)
      local expected = load("return " .. text, "=formula", "t", { a = 7.0, b = 11.0, max = math.max })()
      assert.equal(expected, (value_of(text, { a = 7, b = 11 })))
    end)
  end)

  it("gives a value or a reason, whatever its text", function()
    local fragments =
      { " if ", " else ", "(", ")", "#", "\\", "@", "%", ",", "NaN", "d_ratio(", "has_event(", "e-" }
    property.check(1000, function() return property.mutate(random_sum(3), fragments) end, function(text)
      local tree, problem = bound(text)
      if tree then
        tree, problem = formula.evaluate(tree, formula.reader { a = { count = 0 }, b = { count = 3 } })
      end
      assert.is_true(type(tree) == "number" or type(problem) == "string")
    end)
  end)
end)
