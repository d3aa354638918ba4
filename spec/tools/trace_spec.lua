local harness = require "spec.compiler.harness"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel
local EVENT = "syscalls:sys_enter_gettid"
local gettid = require("perfbpf.native").gettid

--- The lines that a function prints when it runs once, and the result.
local function lines_of(fn)
  local lines = {}
  local result = assert(pb.trace(EVENT, fn, gettid, { output = function(line) lines[#lines + 1] = line end }))
  return lines, result
end

local function refusal_of(fn)
  return (support.refusal(pb.trace(EVENT, fn, gettid)))
end

describe("print in the kernel", function()
  needs.in_each_test(function()
    needs.bpf()
    needs.tracepoints()
  end)

  it("makes each line as Lua would", function()
    local word, long = "word", ("long/"):rep(800)
    local function show(say, n, short, path, maybe)
      say()
      say(n, -n, n > 0, nil, short, "constant\ttext", maybe)
      say(("%5d|%-6s|%x|%%|%q|%.1f|%c|%s"):format(n, short, -n, short, n, n + 23, n < 0))
      say(short .. ":" .. n .. "/" .. tostring(n == 42) .. tostring(maybe), string.format("[%10s]", n .. "%"))
      say(path, short, path:sub(4000), path)
      say(("%s and %s"):format(math.mininteger + n, maybe), 1 << 63, true)
    end
    local expected = {}
    show(function(...)
      local parts = table.pack(...)
      for index = 1, parts.n do
        parts[index] = tostring(parts[index])
      end
      expected[#expected + 1] = table.concat(parts, "\t")
    end, 42, word, long, nil)
    local at_word, at_long = harness.address_of(word), harness.address_of(long)
    local lines, result = lines_of(function()
      local n = k.time() > 0 and 42 or 1
      show(print, n, k.user_string(at_word, 16), k.user_string(at_long), k.user_read("u8", 0))
    end)
    assert.same({ expected, {} }, { lines, result.notes })
  end)

  it("escapes traced text, and only that", function()
    local name = "a\27[2J\n\tb\xff"
    local address = harness.address_of(name)
    assert.same({ "\27[1m\ta\\x1b[2J\\x0a\\x09b\\xff\t<a\\x1b>" }, (lines_of(function()
      print("\27[1m", k.user_string(address), ("<%s>"):format(k.user_bytes(address, 2)))
    end)))
  end)

  it("escapes what a format makes of traced values", function()
    local name = "\tab"
    local address = harness.address_of(name)
    assert.same({ '\\x1b[31m \\x09a "\\9ab" 100%' }, (lines_of(function()
      local text = k.user_string(address)
      print(("%c[31m %.2s %q %d%%"):format(k.time() > 0 and 27 or 32, text, text, 100))
    end)))
  end)

  it("needs no load, which a host may leave out", function()
    local output = support.lua [[
      local pb, gettid = require "perfbpf", require("perfbpf.native").gettid
      load = nil
      pb.trace("syscalls:sys_enter_gettid", function() print "hit" end, gettid)
      print(pb.count("syscalls:sys_enter_gettid", nil, gettid))]]
    assert.equal("hit\n1\n", output)
  end)

  it("spells out names and pointers", function()
    needs.btf()
    local lines = lines_of(function()
      print(k.name("signal", 9), k.cast("struct task_struct", k.time() < 0 and 8 or 0), k.current(),
        ("0x%x"):format(k.task()))
    end)
    assert.matches("^SIGKILL\tnil\t(0x%x+)\t%1$", lines[1])
  end)

  it("prints many strings of unknown length, each read more than once", function()
    local word = "word"
    local address = harness.address_of(word)
    for count = 1, 8 do
      assert.same({ word:rep(count, "\t") }, (lines_of(function()
        local words = {}
        for index = 1, count do
          words[index] = k.user_string(address)
          local _ = words[index] == "" and error "empty"
        end
        print(table.unpack(words))
      end)))
    end
  end)

  it("notes a string that it cuts short", function()
    local long = ("x"):rep(5000)
    local address = harness.address_of(long)
    local lines, result = lines_of(function() print(k.user_string(address)) end)
    assert.equal(4096, #lines[1])
    support.contains(result.notes[1], "print cut a string short at 4096 bytes")
  end)

  it("refuses what Lua would, and what only the script could know", function()
    support.contains(refusal_of(function() print(("%d"):format(k.comm())) end), "for %d, must be an integer")
    support.contains(refusal_of(function() print(("%d %d"):format(k.pid())) end), "bad argument #3")
    support.contains(refusal_of(function() print(("%y"):format(k.pid())) end), "invalid conversion")
    support.contains(refusal_of(function() print(k.comm():format(1)) end), "must be a constant")
    support.contains(refusal_of(function() print("a" .. (k.pid() > 1)) end), "use tostring")
    support.contains(refusal_of(function(ctx) print(ctx) end), "give its fields one by one")
    support.contains(refusal_of(function() return k.comm() .. "!" == "a!" end), "cannot compare it")
    support.contains(refusal_of(function() print(tostring(k.pid()):upper()) end),
      "only the script can spell out")
  end)

  it("ends the run where Lua would raise", function()
    local lines, result = lines_of(function() print(("%d"):format(k.user_read("u8", 0))) end)
    assert.same({ {}, 1 }, { lines, result.stats.errors })
  end)

  it("keeps the lines of several threads and links in order", function()
    local output = support.lua(([[
      local pb = require "perfbpf"
      local child <close> = assert(pb.spawn { %q, "call", "3" })
      for _, side in ipairs { "enter", "exit" } do
        assert(pb.probe("syscalls:sys_" .. side .. "_getppid", function() print(side, pb.kernel.comm()) end,
          child))
      end
      pb.run { child }
      print "done"]]):format(probing.PATH))
    assert.equal(("enter\tprobed\nexit\tprobed\n"):rep(3) .. "done\n", output)
  end)

  it("delivers lines after child:wait, and at the end of the script", function()
    local output = support.lua(([[
      local pb = require "perfbpf"
      local child <close> = assert(pb.spawn { %q, "call", "1" })
      assert(pb.probe("syscalls:sys_enter_getppid", function() print "child" end, child))
      assert(pb.probe("syscalls:sys_enter_unlink*", function() print "self" end, "self"))
      child:wait()
      print "waited"
      os.remove ""]]):format(probing.PATH))
    assert.equal("child\nwaited\nself\n", output)
  end)

  it("accounts for every line of a flood", function()
    local calls, count, padding = 6000, 0, ("x"):rep(4000)
    local address = harness.address_of(padding)
    local result = assert(pb.trace(EVENT, function() print(k.user_string(address)) end, function()
      for _ = 1, calls do
        gettid()
      end
    end, { output = function() count = count + 1 end }))
    assert.equal(calls, count + result.stats.dropped)
    assert.is_true(result.stats.dropped > 0)
    support.contains(tostring(result), "note: printed lines were lost")
  end)

  it("stops when output says so or raises, and calls it no more", function()
    local count, endless = 0, { command = probing.command "call 1000000000" }
    local result = assert(pb.trace(probing.GETPPID, function() print(k.pid()) end, endless, {
      output = function()
        count = count + 1
        return count == 3 and pb.STOP or nil
      end,
    }))
    assert.same({ "stop", 3 }, { result.ended, count })
    assert.error_matches(function()
      pb.trace(probing.GETPPID, function() print(k.pid()) end, endless, {
        output = function()
          count = count + 1
          error("no more")
        end,
      })
    end, "no more")
    assert.equal(4, count)
  end)
end)
