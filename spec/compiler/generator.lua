-- Writes random Lua functions of four integers, all within what the compiler must accept.
local property = require "spec.support.property"

local generator = {}

local pick, chance, random = property.pick, property.chance, math.random

local EDGES = {
  0, 1, -1, 2, -2, 3, 7, -7, 8, 10, 31, 32, 33, 63, 64, 65, -63, -64, -65, 127, 128, 255, 256, 1000,
  0x7fffffff, 0x80000000, -0x80000000, -0x80000001, 0xffffffff, 0x100000000, 1 << 53, 1 << 62,
  -(1 << 62), math.maxinteger, math.maxinteger - 1, math.mininteger, math.mininteger + 1,
}
local OPERATORS = { "+", "-", "*", "&", "|", "~", "<<", ">>", "+", "-", "~" }
local COMPARISONS = { "<", "<=", ">", ">=", "==", "~=" }
--- Roughly how many expressions a function has once its loops are unrolled and its calls inlined.
local BUDGET = 500

function generator.integer()
  return chance(0.5) and pick(EDGES) or chance(0.6) and random(-12, 12) or random(0) >> random(0, 63)
end

local function literal(number)
  return number == math.mininteger and "math.mininteger" or ("(%d)"):format(number)
end

--- A scope lists the names in sight, and `copies` says how often its code may be repeated.
local function inner(scope, changes)
  local new = changes or {}
  for _, list in ipairs { "integers", "assignable", "anything", "lists", "functions" } do
    new[list] = new[list] or table.move(scope[list], 1, #scope[list], 1, {})
  end
  return setmetatable(new, { __index = scope })
end

local function fresh(scope, prefix)
  scope.whole.names = scope.whole.names + 1
  return prefix .. scope.whole.names
end

--- Fills in each $kind of a template: i an integer, b a boolean, v any value, n a literal.
local expand

local function call(scope)
  local callee = pick(scope.functions[1] and scope.functions or { false })
  if not callee or callee.cost * scope.copies > BUDGET - scope.whole.spent then
    return "$i"
  end
  scope.whole.spent = scope.whole.spent + callee.cost * scope.copies
  return (chance(0.2) and "(select(2, %s($i, $i)))" or "(%s($i, $i))"):format(callee.name)
end

local TEMPLATES = {
  i = {
    "($i $o $i)", "($i $o $i)", "($i $o $i)", "($i $o $i)", "($i $o $n)", "($n $o $i)", "(- $i)",
    "(~ $i)", "($i $d ($i | 1))", "($i $d $z)", "($i $d $z)", "(($i & 0xffff) $d ($i % 9 + 1))",
    "($b and $i or $i)", "($v and $i or $i)", "($m or $i)", "math.min($i, $i)", "math.abs($i)",
    "math.max($i, $i, $n)", "k.log2($i)", "k.signed($i, $w)", "($i << $i % 70)", "DENSE[$i % 8 + 1]",
    "($i >> ($i & 127) - 64)", "$l[$i % 3 + 1]", "$l[2]", "#DENSE", "sum($i, $i, $i)", call, call,
    "#NAMES[$i % 5 + 1]", "GRID[$i % 2 + 1][$i % 2 + 1]", "POINTS[$i % 3 + 1].y", "$r",
  },
  -- What may end the run with an error is rare, or few runs would get far.
  r = { "($i $d $i)", "(DENSE[$i % 9] + 0)", "$i", "$i", "$i", "$i" },
  b = {
    "($i $c $i)", "($i $c $i)", "($i $c $n)", "($i & 3 $c 1)", "($b and $b)", "($b or $b)",
    "(not $v)", "math.ult($i, $i)", "($v == $v)", "($v ~= nil)", "FLAGS[$i % 4 + 1]",
    '(NAMES[$i % 5 + 1] == "read")', '(type($v) == "number")',
  },
  m = { "DENSE[$i]", "SPARSE[$i % 12]", "HOLES[$i % 9]", "($b and $i)", "($b and $i or nil)" },
  v = { "$i", "$b", "$m", "($v and $v)", "($v or $v)", "nil", "$a", "$a" },
}

local LEAVES = {
  i = function(scope) return chance(0.85) and pick(scope.integers) or literal(generator.integer()) end,
  b = function(scope) return ("(%s %s 3)"):format(pick(scope.integers), pick(COMPARISONS)) end,
  m = function(scope) return ("DENSE[%s]"):format(pick(scope.integers)) end,
  a = function(scope) return scope.anything[1] and pick(scope.anything) or "false" end,
  l = function(scope) return scope.lists[1] and pick(scope.lists) or "DENSE" end,
  x = function(scope) return pick(scope.assignable) end,
  n = function() return literal(generator.integer()) end,
  z = function() return literal(pick(table.move(EDGES, 2, #EDGES, 1, {}))) end,
  o = function() return pick(OPERATORS) end,
  d = function() return pick { "//", "%" } end,
  c = function() return pick(COMPARISONS) end,
  w = function() return random(64) end,
}
LEAVES.r, LEAVES.v = LEAVES.i, LEAVES.a

function expand(scope, depth, template)
  return (template:gsub("%$(%a)", function(kind)
    scope.whole.spent = scope.whole.spent + (TEMPLATES[kind] and scope.copies or 0)
    if not TEMPLATES[kind] or depth <= 0 or scope.whole.spent > BUDGET or chance(0.2) then
      return LEAVES[kind](scope)
    end
    local chosen = pick(TEMPLATES[kind])
    return expand(scope, depth - 1, type(chosen) == "function" and chosen(scope) or chosen)
  end))
end

local block

local function declare(scope, lists, prefix, template)
  local name, value = fresh(scope, prefix), expand(scope, 2, template)
  for _, list in ipairs(lists) do
    table.insert(scope[list], name)
  end
  return ("local %s = %s"):format(name, value)
end

local function define(scope)
  local name, before = fresh(scope, "f"), scope.whole.spent
  local own = inner(scope, { in_loop = false, result = "$i, $i", copies = 1 })
  local x, y = fresh(scope, "p"), fresh(scope, "p")
  table.move({ x, y }, 1, 2, #own.integers + 1, own.integers)
  table.insert(own.assignable, x)
  local text = ("local function %s(%s, %s)\n%s\nreturn %s\nend"):format(name, x, y,
    block(own, random(0, 2)), expand(own, 2, own.result))
  table.insert(scope.functions, { name = name, cost = scope.whole.spent - before })
  return text
end

--- Each head of a loop, with the most rounds that it makes. @ is its variable.
local LOOPS = {
  { "for @ = 1, 3 do", 3 }, { "for @ = 5, -4, -3 do", 4 }, { "for @ = 1, 0 do", 1 },
  { "for @ = 1, 40 do", 40 }, { "for @ = 100, 1, -3 do", 34 }, { "for @ = 1, $i % 5 do", 4 },
  { "for @ = 0, math.min($i, 36) do", 37 }, { "for @ = 4, $i % 4, -1 do", 5 },
  { "for @ = 70, $i % 70, -2 do", 36 }, { "for @ = math.maxinteger - 2, math.maxinteger do", 3 },
  { "for @ = math.mininteger + 70, math.mininteger, -2 do", 36 },
  { "for _, @ in ipairs(GRID[1]) do", 2 }, { "for _, @ in ipairs { $i, $i } do", 2 },
}
local MOST_COPIES = 160

local function loop(scope)
  local kind, index = pick(LOOPS), fresh(scope, "i")
  if scope.copies * kind[2] > MOST_COPIES then
    return ""
  end
  local head = expand(scope, 1, (kind[1]:gsub("@", index)))
  local own = inner(scope, { in_loop = index, copies = scope.copies * kind[2] })
  table.insert(own.integers, index)
  -- A long loop is compiled once, if its body allows.
  scope.whole.spent = scope.whole.spent - math.min(kind[2] * 8, BUDGET // 3)
  return ("%s\ndo\n%s\nend\n%s\n::next_%s:: end"):format(head, block(own, random(2)),
    expand(own, 0, "do local n = " .. index .. " v = v * 3 + n end"), index)
end

local function assignment(scope)
  return expand(scope, 3, chance(0.85) and "$x = $i" or "$x, v = $i, $i")
end

local function branch(scope)
  local text = expand(scope, 2, "if $v then\n") .. block(inner(scope), random(2))
  if chance(0.3) then
    text = text .. expand(scope, 2, "\nelseif $b then\n") .. block(inner(scope), 1)
  end
  return text .. (chance(0.5) and "\nelse\n" .. block(inner(scope), random(2)) or "") .. "\nend"
end

local function departure(scope)
  local how = scope.in_loop and pick { "break", "goto next_" .. scope.in_loop, false }
  return expand(scope, 1, ("if $i %% 5 == 0 then %s end"):format(how or "return " .. scope.result))
end

local STATEMENTS = {
  assignment, assignment, assignment, branch, branch, loop, loop, departure, define,
  function(scope) return declare(scope, { "integers", "assignable" }, "x", "$i") end,
  function(scope) return declare(scope, { "integers", "assignable" }, "x", "$i") end,
  function(scope) return declare(scope, { "anything" }, "m", "$v") end,
  function(scope) return declare(scope, { "lists" }, "t", "{ $i, $i, $i }") end,
  function(scope) return scope.anything[1] and expand(scope, 2, "$a = $v") or "" end,
  function(scope) return scope.lists[1] and expand(scope, 2, "$l[$i % 3 + 1] = $i") or "" end,
}

function block(scope, length)
  local lines = {}
  for index = 1, length do
    lines[index] = scope.whole.spent < BUDGET and pick(STATEMENTS)(scope) .. ";" or ""
  end
  return table.concat(lines, "\n")
end

local PRELUDE = [[
local k = require("perfbpf").kernel
local DENSE, SPARSE = { $n, $n, $n, $n, $n, $n, $n, $n }, { [0] = $n, [3] = $n, [11] = $n }
local HOLES, FLAGS = { 1, 200, nil, 70000, nil, 5, [8] = 9 }, { true, false, false, true }
local NAMES, GRID = { "read", "", "write", "readv", "x" }, { { $n, $n }, { $n, $n } }
local POINTS = { { y = $n }, { y = $n }, { y = $n } }
local function sum(...)
  local total = 0
  for index = 1, select("#", ...) do total = total + select(index, ...) end
  return total
end
]]

--- The source of a chunk that returns the function.
function generator.source()
  local scope = {
    integers = { "a", "b", "c", "d", "v" }, assignable = { "a", "b", "c", "d", "v" }, anything = {},
    lists = {}, functions = {}, copies = 1, result = "$v", whole = { names = 0, spent = 0 },
  }
  local lines = { expand(scope, 0, PRELUDE), "return function(a, b, c, d)", "local v = 0" }
  -- Some functions keep more values alive than there are registers, and a few than fit the stack.
  for _ = 1, chance(0.3) and random(8, 16) or chance(0.04) and 70 or 0 do
    scope.whole.spent = BUDGET - 4
    lines[#lines + 1] = declare(scope, { "integers", "assignable" }, "x", "$i $o $i")
  end
  scope.whole.spent = 0
  lines[#lines + 1] = block(scope, random(2, 8))
  for _, name in ipairs(scope.integers) do
    lines[#lines + 1] = ("v = v * 31 + %s"):format(name)
  end
  for _, name in ipairs(scope.anything) do
    lines[#lines + 1] = ("v = v * 3 + (%s == nil and 1 or %s and 2 or 0)"):format(name, name)
  end
  for _, name in ipairs(scope.lists) do
    lines[#lines + 1] = ("v = v + %s[1] * 5 + %s[2] * 7 + %s[3]"):format(name, name, name)
  end
  return table.concat(lines, "\n") .. expand(scope, 2, chance(0.1) and "\nreturn $v\nend"
    or "\nreturn v\nend")
end

return generator
