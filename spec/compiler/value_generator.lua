-- Writes random Lua functions over maps, nested structs, local tables and strings. Keys and indexes come
-- from small ranges, so that names often turn out to mean the same thing.
local property = require "spec.support.property"

local value_generator = {}

local pick, chance, random = property.pick, property.chance, math.random

local POINT = { { "x", "s64" }, { "y", "s64" } }
--- Its size is no multiple of 8.
local CELL = { { "low", "u8" }, { "bits", "s32", bits = 5 }, { "word", "s32" }, { "half", "u16" } }
local PAIR = { { "first", POINT }, { "second", POINT } }

--- The options of the maps H, G, A, P and N, which a function's chunk takes in that order, followed by `k`.
local function maps()
  local entry = {
    { "n", "s64" }, { "cur", POINT }, { "prev", POINT }, { "name", "char[8]" }, { "flag", "u8" },
    { "cells", { array = CELL, count = 2 } }, { "counts", "s64[2]" },
    { "items", { array = POINT, count = 2 } }, chance(0.5) and { "pair", PAIR } or nil,
  }
  local other = pick { "hash", "hash", "lru_hash" }
  return {
    { type = "hash", key = "u32", value = entry, max_entries = 8 },
    { type = other, key = "s64", value = entry, max_entries = other == "hash" and 8 or 4096 },
    { type = "array", value = entry, max_entries = 3 },
    { type = "hash", key = "u8", value = POINT, max_entries = 8 },
    { type = "hash", key = pick { "char[8]", "char[16]" }, value = "s64", max_entries = 512 },
  }, entry[9] ~= nil
end

--- By kind: i an integer, b a boolean, k a map's key, j a position in a string, e an entry, p a point,
--- c a cell, s a string, P the place of a point. A capital E, Q, C, S or T is a variable of such a kind.
local TEMPLATES = {
  i = {
    "$p.x", "$p.y", "$p.x", "$e.n", "$e.counts[$2]", "$c.bits", "$c.word", "($i + $i)", "($i * 3 ~ $i)",
    "#$s", "($s:byte($j) or -1)", "select('#', $s:byte($j))", "math.max(-1, $s:byte($j))",
    "#{ $s:byte($j) }", "count($i, $s:byte($j))", "(N:get($s) or -1)",
    "$T[$2]", "($T[$i % 7 - 1] or -1)", "#$T", "total($T)",
    "($b and $i or $i)", "($e.counts[$i % 4] or -1)", "(P:get($k) or ORIGIN).x", "norm($p)",
  },
  b = {
    "($i < $i)", "($i & 1 == 0)", "($s == $s)", "($s ~= $s)", "($m:get($k) ~= nil)", "(ORIGIN == $p)",
    "$h:delete($k)", "$h:set($k, $v, 'exist')", "$h:set($k, $v, 'noexist')",
  },
  k = { "0", "1", "2", "$a % 3", "$a % 3", "$i % 3" },
  j = { "1", "-1", "3", "9", "256", "300", "-300", "$a", "$a % 12", "$a * 40" },
  e = { "$E", "$E", "$E", "$E", "assert($h:ensure($k))", "A:get($k)", "($b and $E or $E)" },
  P = { "$e.cur", "$e.prev", "$e.items[$2]", "$w" },
  p = { "$Q", "$Q", "$Q", "$P", "$P", "$P", "assert(P:ensure($k))", "$l", "($b and $p or $p)" },
  l = { "{ x = $i, y = $i }" },
  c = { "$C", "$e.cells[$2]" },
  v = { "$e", "$e", "{ n = $i }", "{ n = $i, cur = $p, prev = $p }", "{ name = $s, items = { $p, $p } }" },
  s = {
    "$S", "$S", "$S", "$S", "k.user_string($u)", "k.user_string($u, $z)", "$e.name", "$S:sub($f)",
    "$S:sub($f, $f)", "$S:sub(-$f)", "$t",
  },
}

local expand

local function variable(list, otherwise)
  return function(scope)
    return scope[list][1] and pick(scope[list]) or expand(scope, 0, otherwise)
  end
end

local function one_of(list)
  return function(scope) return expand(scope, 0, pick(list)) end
end

local LEAVES = {
  i = one_of { "$a", "$a", "$a", "$n" }, b = one_of { "($a & 1 == 0)", "($a < $a)" },
  k = one_of { "0", "1", "$a % 3" }, j = one_of(TEMPLATES.j), P = one_of { "$E.cur", "$E.prev" },
  l = one_of { "{ x = $a, y = $n }" }, v = one_of { "$E", "{ n = $a }" },
  a = variable("integers"), E = variable("entries", "A:get($k)"), Q = variable("points", "$P"),
  C = variable("cells", "$E.cells[$2]"), S = variable("strings", "k.user_string($u)"), T = variable("lists"),
  h = one_of { "H", "H", "G" }, m = one_of { "H", "H", "G", "A" }, u = one_of { "first", "second" },
  z = one_of { "1", "8", "9", "10", "17", "301", "1000" },
  f = one_of { "1", "2", "3", "8", "9", "16", "299" },
  t = one_of { '("")', '("abc")', '("abcdefgh")' },
  ["2"] = one_of { "1", "2", "$a % 2 + 1" },
  n = function() return ("(%d)"):format(random(-1000, 1000)) end,
  w = function(scope)
    return expand(scope, 0, scope.has_pair and pick { "$E.pair.first", "$E.pair.second" } or "$E.cur")
  end,
}
LEAVES.e, LEAVES.p, LEAVES.c, LEAVES.s = LEAVES.E, LEAVES.Q, LEAVES.C, LEAVES.S

function expand(scope, depth, template)
  return (template:gsub("%$(%w)", function(kind)
    if not TEMPLATES[kind] or depth <= 0 or chance(0.15) then
      return LEAVES[kind](scope)
    end
    -- A constructor cannot be indexed without parentheses.
    return (expand(scope, depth - 1, pick(TEMPLATES[kind])):gsub("^{.*}$", "(%0)"))
  end))
end

local LISTS = { "integers", "entries", "points", "cells", "strings", "lists" }

local function inner(scope, changes)
  local new = changes or {}
  for _, list in ipairs(LISTS) do
    new[list] = table.move(scope[list], 1, #scope[list], 1, {})
  end
  return setmetatable(new, { __index = scope })
end

local function fresh(scope, list)
  scope.whole.names = scope.whole.names + 1
  local name = list:sub(1, 1) .. scope.whole.names
  table.insert(scope[list], name)
  return name
end

--- Folds what a scope's own variables hold into the result, so that each is still needed at its end.
local function digest(scope, outer)
  local FORMATS = {
    entries = "@.n + @.cur.x * 3 + @.items[2].y * 5 + #@.name", points = "norm(@)", cells = "@.word + @.low",
    strings = "(@:byte(-1) or 0)", lists = "total(@)", integers = "@",
  }
  local lines = {}
  for _, list in ipairs(LISTS) do
    for index = #outer[list] + 1, #scope[list] do
      if chance(0.8) then
        lines[#lines + 1] = "v = v * 31 + " .. FORMATS[list]:gsub("@", scope[list][index])
      end
    end
  end
  return table.concat(lines, "\n")
end

local statements

local function block(scope, length, changes)
  local own = inner(scope, changes)
  own.depth = scope.depth + 1
  local before = inner(own)
  return statements(own, length) .. "\n" .. digest(own, before)
end

local function simple(template)
  return function(scope) return expand(scope, 2, template) end
end

local function declaration(list, template)
  return function(scope)
    local value = expand(scope, 2, template)
    return ("local %s = %s"):format(fresh(scope, list), value)
  end
end

local function swap(places)
  return function(scope)
    local entry, text = expand(scope, 0, "$E"), expand(scope, 0, pick(places))
    local left, right = text:gsub("@", entry):match("(.*);(.*)")
    return ("%s, %s = %s, %s"):format(left, right, right, left)
  end
end

local function branch(scope)
  return expand(scope, 2, "if $b then\n") .. block(scope, random(2))
    .. (chance(0.4) and "\nelse\n" .. block(scope, 1) or "") .. "\nend"
end

local function if_found(scope)
  local own, lookup = inner(scope), expand(scope, 1, "$h:get($k)")
  local name = fresh(own, "entries")
  return ("local %s = %s\nif %s then\n%s\nv = v + %s.n\nend")
    :format(name, lookup, name, block(own, random(3)), name)
end

local function loop(scope)
  if scope.in_loop then
    return ""
  end
  -- Past 32 rounds, it stays a loop if it can.
  local own, limit = inner(scope), expand(scope, 0, pick { "2", "3", "$a % 4", "34", "math.min($a, 33)" })
  return ("for %s = 1, %s do\n%s\nend"):format(fresh(own, "integers"), limit,
    block(own, random(2), { in_loop = true }))
end

local MOVES = {
  "@1, @2 = @2, @1", "@1, @2, @3 = @2, @3, @1", "@3 = @2 @2 = @1", "@3 = @2 @2 = @1 @1 = $l",
  "if round < 3 then @3 = @2 @2 = @1 @1 = $l end", "@3, @2 = @2, @1 @1 = $l @1.y = round",
}

--- Passes points along three places in a loop that stays one, so that a name which was taken before it
--- meets a change after it only if the right number of rounds come between.
local function relay(scope)
  if scope.in_loop then
    return ""
  end
  local spots, members = {}, { ".cur", ".prev", ".items[1]", ".items[2]" }
  local entry = expand(scope, 0, "$E")
  for index = 1, 3 do
    local owner = chance(0.85) and entry or expand(scope, 0, "$E")
    spots[tostring(index)] = owner .. table.remove(members, random(#members))
  end
  local limit = pick { "33", "34", "35", "math.min($a, 33)" }
  local body = ("for round = 1, %s do %s end @%d.x = $a"):format(limit, pick(MOVES), random(3))
  local text = expand(scope, 0, body)
  if chance(0.5) then
    text = ("local %s = @%d %s"):format(fresh(scope, "points"), random(3), text)
  end
  return (text:gsub("@(%d)", spots))
end

--- Defines a function of an entry and a point, and calls it while the caller holds its own.
local function helper(scope)
  local own, arguments = inner(scope), expand(scope, 1, "$e, $p")
  local entry, point = fresh(own, "entries"), fresh(own, "points")
  local text = ("local function helper(%s, %s)\n%s\nreturn %s\nend\n")
    :format(entry, point, block(own, random(2)), expand(own, 1, "$p"))
  return ("%slocal %s = helper(%s)"):format(text, fresh(scope, "points"), arguments)
end

local function reassignment(list, template)
  return function(scope)
    local name = scope[list][1] and not scope.in_loop and pick(scope[list])
    return name and name .. expand(scope, 1, " = " .. template) or ""
  end
end

local function add_item(scope)
  return expand(scope, 1, scope.in_loop and "$T[$2] = $i" or "$T[$a % 7 - 1] = $i")
end

--- Each with how often it is chosen. The last few contain other statements.
local STATEMENTS = {
  { 6, declaration("entries", "$e") }, { 6, declaration("points", "$p") }, { 2, declaration("cells", "$c") },
  { 3, declaration("strings", "$s") }, { 2, declaration("integers", "$i") },
  { 1, declaration("lists", "{ $a, $a, $n }") }, { 1, declaration("lists", "$T") },
  { 1, reassignment("entries", "$e") }, { 1, reassignment("points", "$p") },
  { 8, simple "$m:set($k, $v)" }, { 3, simple "$h:delete($k)" }, { 2, simple "P:set($k, $p)" },
  { 1, simple "P:delete($k)" }, { 2, simple "$m:add($k, { n = $i, cur = { x = 1 } })" },
  { 3, simple "N:add($s, $a)" }, { 1, simple "N:delete($s)" }, { 1, simple "k.add($e, 'n', $i)" },
  { 4, simple "$e.n = $i" }, { 5, simple "$p.x = $i" }, { 1, simple "$e.counts[$2] = $i" },
  { 2, simple "$c.word, $c.bits = $i % 1000 - 500, $i % 32 - 16" }, { 2, simple "$e.name = $s:sub(1, 8)" },
  { 1, simple "$p.x, $p.y = $p.y, $p.x" }, { 4, simple "$P = $l" }, { 2, simple "$P = $p" },
  { 1, simple "$e.items = { $l, $l }" }, { 1, simple "$e.counts = { $i, $i }" },
  { 1, simple "$e.cells[$2] = { low = $i & 255, bits = -3, word = $n, half = 9 }" },
  { 3, swap { "@.cur;@.prev", "@.items[1];@.items[2]", "@.items[$2];@.cur", "@.cells[$2];@.cells[$2]" } },
  { 1, swap { "@.cur;$E.cur", "@.items;$E.items", "@.n;@.cur.x", "@.name;$E.name" } },
  { 4, simple "v = v * 31 + $i" }, { 2, add_item }, { 1, simple "$T[$2], $T[$2] = $T[$2], $i" },
  { 4, branch, true }, { 4, if_found, true }, { 4, loop, true }, { 3, helper, true },
  { 2, relay, true },
}
local ANY, FLAT = {}, {}
for _, statement in ipairs(STATEMENTS) do
  for _ = 1, statement[1] do
    ANY[#ANY + 1] = statement[2]
    FLAT[#FLAT + 1] = not statement[3] and statement[2] or nil
  end
end

function statements(scope, length)
  local lines = {}
  for index = 1, length do
    lines[index] = pick(scope.depth < 3 and ANY or FLAT)(scope) .. ";"
  end
  return table.concat(lines, "\n")
end

local PRELUDE = [[
local H, G, A, P, N, k = ...
local ORIGIN = setmetatable({ x = 0, y = 0 }, { __eq = function(a, b) return a.x & 1 == b.x & 1 end })
local function norm(point) return point.x * 7 + point.y end
local function count(...) return select("#", ...) end
local function total(list)
  local sum = 0
  for _, item in ipairs(list) do sum = sum * 3 + item end
  return sum
end
return function(a, b, first, second)
local v, list = 0, { a, b, 0 }
]]

--- The source of a chunk that returns a function of two integers and the addresses of two strings; and the
--- options of its maps.
function value_generator.source()
  local options, has_pair = maps()
  local scope = {
    integers = { "a", "b" }, entries = {}, points = {}, cells = {}, strings = {}, lists = { "list" },
    depth = 0, has_pair = has_pair, whole = { names = 0 },
  }
  local held = declaration("entries", "assert(H:ensure($k))")(scope)
  return ("%s%s;\n%s\nreturn v\nend"):format(PRELUDE, held, block(scope, random(3, 7))), options
end

local LENGTHS = { 0, 1, 3, 7, 8, 8, 9, 15, 16, 16, 17, 255, 256, 300, 300, 1000, 4096 }

--- A string that often has the same start as others, and sometimes differs from them only at its end.
local function text()
  local whole = ("abcdefghijklmnopqrstuvw"):rep(180):sub(1, pick(LENGTHS))
  return chance(0.2) and whole:gsub(".$", "\255") or whole
end

--- The arguments of one run.
function value_generator.arguments()
  return { random(-9, 9), random(-9, 9), text(), text() }
end

return value_generator
