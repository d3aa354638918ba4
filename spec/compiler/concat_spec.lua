-- table.concat on values that are known only in the kernel.
local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local support = require "spec.support"

local k = pb.kernel

describe("table.concat in the kernel", function()
  needs.in_each_test(needs.bpf)

  local LETTERS = { "a", "b", "c" }

  local function texts_of(n, word)
    local squares = {}
    for i = 1, 4 do
      if i > n then break end
      squares[i] = i * n
    end
    return table.concat(squares, ", "), table.concat { word, n, "%d" }, table.concat(LETTERS, n),
      table.concat({ n, word, -n, word }, word, 2, 3), table.concat({ n, n }, nil, 2)
  end

  it("joins as Lua does", function()
    local word, joined <close> = "word", pb.count()
    local address = harness.address_of(word)
    local run <close> = harness.in_kernel(function(n) joined:add(texts_of(n, k.user_string(address, 8))) end)
    for _, n in ipairs { 0, 1, 3, 9 } do
      run(n)
      assert.equal(1, joined:get(texts_of(n, word)), tostring(joined))
    end
  end)

  for expected, fn in pairs {
    ["which table.concat cannot join"] = function() print(table.concat { k.pid(), k.pid() > 0 }) end,
    ["an operand of table.concat"] = function() print(table.concat({ k.pid() }, " ", 1, 2)) end,
    ["table.concat needs a table"] = function() print(table.concat(k.pid())) end,
    ["the last index must be a constant"] = function() print(table.concat(LETTERS, " ", 1, k.pid())) end,
    ["as s:sub(1, 255) does"] = function()
      local words = {}
      for i = 1, 16 do
        if i > k.pid() then break end
        words[i] = k.user_string(k.time())
      end
      print(table.concat(words))
    end,
  } do
    it("refuses with: " .. expected, function()
      support.contains(support.refusal(pb.program("raw_tracepoint", fn)), expected)
    end)
  end
end)
