-- What compiles must mean in the kernel what it means in the interpreter.
local differential = require "spec.compiler.differential"
local generator = require "spec.compiler.generator"
local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local property = require "spec.support.property"
local support = require "spec.support"
local value_generator = require "spec.compiler.value_generator"

local ARGUMENT_SETS = 12
local CASES = tonumber(os.getenv("PERFBPF_COMPILER_CASES"))

local function interpreted(fn, ...)
  local succeeded, result = pcall(fn, ...)
  if not succeeded then
    return "error"
  end
  return result
end

local function assert_agree(fn, compiled, ...)
  local expected, actual = interpreted(fn, ...), compiled(...)
  if expected ~= actual then
    error(("for (%s) Lua gives %s, and the kernel %s")
      :format(table.concat({ ... }, ", "), expected, actual), 2)
  end
end

--- How large a function the verifier gets through depends on the kernel, so one in fifty may be refused as
--- too large.
local function check_functions(cases, generate, check)
  local tried, too_large = 0, 0
  property.check(cases, generate, function(...)
    local held, problem = pcall(check, ...)
    tried, too_large = tried + 1, too_large + (held and 0 or 1)
    assert(held or tostring(problem):find("program is too large. Processed", 1, true), problem)
  end)
  assert(too_large <= 1 + tried // 50, ("%d of %d are too large"):format(too_large, tried))
end

describe("a function in the kernel", function()
  needs.in_each_test(needs.bpf)

  it("agrees with the interpreter, whatever it is", function()
    check_functions(CASES or 150, generator.source, function(source)
      local fn = assert(load(source, "=generated"))()
      local compiled <close> = harness.in_kernel(fn)
      local integer = generator.integer
      for _ = 1, ARGUMENT_SETS do
        assert_agree(fn, compiled, integer(), integer(), integer(), integer())
      end
    end)
  end)

  it("agrees with the interpreter on maps, structs, local tables and strings", function()
    local agreed, refused = 0, 0
    check_functions(CASES or 30, value_generator.source, function(source, maps)
      local runs = {}
      for index = 1, ARGUMENT_SETS do
        runs[index] = value_generator.arguments()
      end
      local refusal = differential.check(source, maps, runs)
      if refusal then
        support.contains(refusal, "a table that has two names")
        refused = refused + 1
      else
        agreed = agreed + 1
      end
    end)
    if CASES then
      print(("%d functions agree, and %d are refused"):format(agreed, refused))
    end
    assert.is_true(refused <= 1 + agreed // 10)
  end)

  local EXTREMES = {
    0, 1, -1, 2, -3, 7, 63, 64, -63, -64, 65, 1 << 31, 1 << 32, math.maxinteger, math.mininteger,
  }
  for _, expression in ipairs {
    "a + b", "a - b", "a * b", "a // b", "a % b", "a << b", "a >> b", "a < b", "a <= b",
    "math.ult(a, b)", "math.abs(a)", "a // -1", "a % -4", "a // 8", "a and b", "a == 0 and nil or b",
  } do
    it("gives " .. expression .. " at the extremes", function()
      local fn = load("return function(a, b) return " .. expression .. " end")()
      local compiled <close> = harness.in_kernel(fn)
      for _, a in ipairs(EXTREMES) do
        for _, b in ipairs(EXTREMES) do
          assert_agree(fn, compiled, a, b)
        end
      end
    end)
  end

  it("reads upvalues once, and inlines closures", function()
    local step = 3
    local function scaled(by)
      return function(x) return x * by + step end
    end
    local double = scaled(2)
    local compiled <close> = harness.in_kernel(function(a) return double(double(a)) end)
    step = 100
    assert.equal(29, compiled(5))
  end)

  it("stays small when a loop makes a closure in only one branch", function()
    local function fn(a, b)
      local total = 0
      for round = 1, 1000 do
        if (a + round) % 3 == 0 then
          local function add() total = total + b end
          add()
        end
      end
      return total
    end
    local compiled <close> = harness.in_kernel(fn)
    assert_agree(fn, compiled, 1, 7)
    assert.is_true(#compiled.loaded.compiled.instructions < 8 * 200)
  end)

  it("needs no source text and no debug information", function()
    local fn = load(string.dump(function(a, b) return a * 10 + b end, true))
    local compiled <close> = harness.in_kernel(fn)
    assert.equal(42, compiled(4, 2))
  end)
end)
