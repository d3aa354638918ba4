local k = require "perfbpf.compiler.k"
local offline = require "spec.compiler.offline"
local support = require "spec.support"

--- The interpreter's work in a call, in thousands of instructions, which no other load changes.
local function work_of(fn)
  local count = 0
  debug.sethook(function() count = count + 1 end, "", 1000)
  local succeeded, result = pcall(fn)
  debug.sethook()
  assert(succeeded, result)
  return count, result
end

describe("the compiler", function()
  it("removes a chain of ifs whose result is unused, in linear time", function()
    local function compile(count)
      local source = ("local k = ... return function() local x = k.time() %s end")
        :format(("if x > 9 then x = x - 1 else x = x + 3 end "):rep(count))
      local fn = assert(load(source))(k)
      return work_of(function() return offline.compile("raw_tracepoint", fn) end)
    end
    compile(1) -- which loads what is loaded on first use
    local short, long, compiled = compile(100), compile(400)
    assert.is_true(long < short * 5)
    assert.is_true(#compiled.instructions <= 3 * 8)
  end)

  it("gives up on unrolled loops as soon as they are too long", function()
    local map = offline.map { type = "hash", key = "u64", value = { { "list", "u64[16]" }, { "n", "u64" } } }
    local function refusal_of(rounds)
      return work_of(function()
        return offline.refusal(function()
          local entry = map:get(0) or error()
          for _ = 1, rounds do
            entry = map:get(k.time()) or entry
            map:set(1, { n = 1 })
          end
          entry.n = 1
        end)
      end)
    end
    local short, long, message = refusal_of(1500), refusal_of(6000)
    support.contains(message, "too large", "make the loops shorter")
    assert.is_true(long < short * 2)
  end)

  it("refuses a table that is too large to search, and blames the table", function()
    local map = offline.map { type = "array", value = "u64", max_entries = 1 }
    local function refusal_of(count, key_of, index)
      local sparse = {}
      for number = 1, count do
        sparse[key_of(number)] = number
      end
      return offline.refusal(function() map:set(0, sparse[index()] or 0) end)
    end
    local function spread(number) return number * 1000 end
    support.contains(refusal_of(10001, spread, k.time), "table of 10001 keys", "only 10000", "in a map")
    support.contains(refusal_of(5001, tostring, k.comm), "table of 5001 keys", "only 5000")
    support.contains(refusal_of(5100, spread, k.time), "searches 5100 keys", "in a map")
  end)
end)
