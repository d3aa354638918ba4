local k = require "perfbpf.compiler.k"
local offline = require "spec.compiler.offline"
local support = require "spec.support"

describe("the compiler refuses, with file, line and remedy,", function()
  for name, case in pairs {
    ["a float"] = { "map:set(0, x * 1.5)", "no floats", "x * 3 // 2" },
    ["a division"] = { "map:set(0, x / 2)", "no floats", "//" },
    ["a power"] = { "map:set(0, x ^ 2)", "no floats" },
    ["an endless while"] = { "while k.time() > 0 do x = x + 1 end", "bound", "for i = 1, 100" },
    ["a for without a bound"] = { "for i = 1, x do map:add(i, 1) end", "bound", "math.min(n, 100)" },
    ["recursion"] = { "local function f(n) return n > 0 and f(n - 1) end f(x)", "recursion", "for loop" },
    ["arithmetic on what may be nil"] = { "map:set(0, map:get(x) + 1)", "may be nil", "or 0" },
    ["one of two variables that are nil"] = {
      "local first, second map:set(0, second + 1) return first", "may be nil", lacks = "'first'",
    },
    ["an assignment to an upvalue"] = { "total = total + 1", "upvalue 'total'", "map" },
    ["an assignment to a global"] = { "hits = 1", "global 'hits'", "map" },
    ["io.write"] = { "io.write(x)", "io.write cannot run in the kernel", "use print" },
    ["the clock of os"] = { "map:set(0, os.time())", "k.time()" },
    ["joining strings"] = { "local n = #(k.comm() .. 'x')", "has no length" },
    ["ordering strings"] = { "return k.comm() < 'x'", "only with ==" },
    ["several bytes at once"] = { "return k.comm():byte(1, 2)", "s:byte(i), s:byte(i + 1)" },
    ["unpacking an array"] = { "return table.unpack(assert(k.read('u8[2]', x)))", "an array", "index it" },
    ["pairs on an array"] = { "for _ in pairs(assert(k.read('u8[2]', x))) do end", "use ipairs" },
    ["__call"] = { "proxy(x)", "has __call", "that function itself" },
    ["__pairs"] = { "for _ in pairs(proxy) do end", "__pairs does not run", "plain table" },
    ["a map used as a table"] = { "map[x] = 1", "map:set(key, value)" },
    ["a method that a map lacks"] = { "map:output(x)", "only the methods", "get" },
    ["a misspelt builtin"] = { "map:set(0, k.pdi())", "pdi", "'pid'" },
    ["a string for a number"] = { "map:set(0, k.comm())", "integer", "string" },
    ["an address as a string key"] = { "names:add(x, 1)", "the key ('x') must be a string", "k.user_string" },
    ["an address as a string"] = { "return x:sub(1, 4) == '/tmp'", "k.user_string" },
    ["an address that is compared with a string"] = {
      "return ctx.addr == '/tmp'", "never equals a string", "k.user_string", kind = "perf_event",
    },
    ["the length of an address"] = { "return #x", "k.user_string" },
    ["a field that ctx lacks"] = { "return ctx.phys_addr", "link:reader()", kind = "perf_event" },
    ["arguments at a return"] = { "return k.arg(1)", "on its entry", kind = "uretprobe" },
    ["a result at an entry"] = { "return k.retval()", "a uprobe has no result", kind = "uprobe" },
    ["a register at a tracepoint"] = { "return k.ip()", "no registers", "from ctx", kind = "tracepoint" },
    ["a field in place of a builtin"] = { "return ctx.pid", "use k.pid()", kind = "uprobe" },
    ["a thirteenth raw argument"] = { "return k.arg(13)", "from 1 to 12" },
  } do
    it(name, function()
      local map = offline.map { type = "hash", key = "u64", value = "u64" }
      local fn = assert(load(table.concat({
        "local map, names, k, total, proxy = ... return function(ctx)", "local x = k.time()", case[1], "end",
      }, "\n"), "@script.lua"))(map, offline.map { type = "hash", key = "char[16]", value = "u64" }, k, 0,
        setmetatable({}, { __call = print, __pairs = print }))
      local message = offline.refusal(fn, case.kind)
      support.contains(message, "script.lua:3: ", table.unpack(case, 2))
      assert.falsy(case.lacks and message:find(case.lacks, 1, true), message)
    end)
  end

  for _, type in ipairs { "u8", "s16", "s32" } do
    it("a constant that a field of type " .. type .. " cannot hold", function()
      local map = offline.map { type = "array", value = type }
      support.contains(offline.refusal(function() map:set(0, 1 << 32) end), "cannot hold 4294967296")
    end)
  end

  it("a metamethod that uses a map, before it does", function()
    local map, calls = offline.map { type = "hash", key = "u64", value = "u64" }, 0
    function map.get(_) calls = calls + 1 end
    local function get() return map:get(1) end
    local proxy = setmetatable({}, { __index = get, __len = get, __eq = get, __tostring = get })
    for _, fn in ipairs {
      function() return proxy[1] end, function() return #proxy end, function() return proxy == k end,
      function() return tostring(proxy) end,
    } do
      support.contains(offline.refusal(fn), "refusals_spec.lua:", "uses a map", "make it a function")
    end
    assert.equal(0, calls)
  end)

  it("many entries that change after many writes that may replace them", function()
    local map = offline.map { type = "hash", key = "u64", value = { { "n", "u64" } } }
    local fn = load([[local map, k = ... return function()
      local held = {}
      for i = 1, 6 do held[i] = map:get(k.arg(i)) or error() end
      for i = 1, 6 do map:delete(i) end
      for i = 1, 6 do held[i].n = 1 end
    end]], "@script.lua")(map, k)
    support.contains(offline.refusal(fn), "script.lua:4: 6 entries", "change them before it")
  end)

  it("a map that was a local of an earlier line at the REPL", function()
    local output = support.shell(("printf '%%s\\n' %s | %s -i 2>&1"):format(table.concat({
      support.quote 'offline = require "spec.compiler.offline"',
      support.quote 'local counts = offline.map { type = "array", value = "u64" }',
      support.quote "offline.refusal(function() counts:add(0, 1) end)",
    }, " "), support.LUA))
    support.contains(output, "('counts') is nil", "at the REPL", "leave out 'local'")
  end)

  it("a closed map", function()
    local map = offline.map { type = "array", value = "u64", max_entries = 1, is_closed = true }
    support.contains(offline.refusal(function() map:add(0, 1) end), "the array map is closed")
  end)

  it("a tracepoint's field while the event is not known, and says that knowing it would help", function()
    local message, refusal = offline.refusal(function(ctx) return ctx.prev_pid end, "tracepoint")
    support.contains(message, "pb.probe(event, fn)")
    assert.is_true(refusal.needs_event)
    assert.is_nil(select(2, offline.refusal(function() return k.time() / 2 end, "tracepoint")).needs_event)
  end)

  it("a C function", function()
    support.contains(offline.refusal(print), "write it in Lua")
    support.contains(offline.refusal(k.retval), "call it from a function")
  end)
end)
