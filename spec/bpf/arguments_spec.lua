-- ctx.NAME, ctx.retval and k.user_cast, in the kernel.
local core = require "perfbpf.native"
local handle = require "perfbpf.util.handle"
local needs = require "spec.support.needs"
local pb = require "perfbpf"
local probing = require "spec.support.probing"
local support = require "spec.support"

local k = pb.kernel
local PASSING = support.workload("passing")

local function bit(condition)
  return condition and 1 or 0
end

--- Runs a workload under some probes, each a function of ctx and of `tell(name, integer)`. Gives all that
--- was told, with the sum for a name that was told more than once.
local function told_by(path, probes)
  local child <close> = assert(pb.spawn { path, stdout = "/dev/null", stderr = "/dev/null" })
  local told <close> = assert(pb.map { type = "hash", key = "char[64]", value = "s64", max_entries = 256 })
  local function tell(name, value) told:add(name, value) end
  local guard <close>, links = handle.guard(), {}
  for event, fn in pairs(probes) do
    local name = event:gsub(":", ":" .. path .. ":", 1)
    links[#links + 1] = assert(guard:hold(pb.probe(name, function(ctx) fn(ctx, tell) end, child)))
  end
  child:wait()
  for _, link in ipairs(links) do
    assert.equal(0, link:stats().errors)
  end
  local all = {}
  for name, value in pairs(told) do
    all[name] = value
  end
  return all
end

local AFTER_EACH = {
  ["uprobe:after_*"] = function(ctx, tell) tell(ctx.last == -77 and "right" or "wrong", 1) end,
}

local function refusal(event, fn)
  return (support.refusal(pb.probe(event, fn, { pid = core.getpid() })))
end

describe("arguments by name", function()
  needs.in_each_test(function()
    probing.needs_uprobes()
    needs.libdw()
  end)

  it("have their C types, and lead to the structs behind them", function()
    assert.same({
      tiny = -3, port = 65535, yes = 1, colour = 200, text = 1, big = 4000000000, nothing = 1, first = 1,
      second = 2, ends = 1, tag = 1, grid = -6, byte = 3, low = 5, middle = -9, flag = 1, below = -3,
      cast = 2, released = 4000000000, is_at_ip = 1,
    }, told_by(PASSING, {
      ["uprobe:scalars"] = function(ctx, tell)
        tell("tiny", ctx.tiny)
        tell("port", ctx.port)
        tell("yes", bit(ctx.yes))
        tell("colour", ctx.colour)
        tell("text", bit(ctx.text == "text"))
        tell("big", ctx.big)
        tell("nothing", bit(ctx.nothing == nil))
        local node = ctx.node
        tell(node.label, node.id)
        tell(node.next.label, node.next.id)
        tell("ends", bit(node.next.next == nil))
        tell(node.tag, 1)
        tell("grid", node.grid[2][3])
        tell("byte", node.bytes:byte(3))
        tell("low", node.low)
        tell("middle", node.middle)
        tell("flag", bit(node.flag))
        tell("below", node.colour)
        tell("cast", k.user_cast("struct node", ctx.untyped).next.id)
        tell("released", k.arg(9) & 0xffffffff)
        tell("is_at_ip", bit(ctx.ip == k.ip()))
      end,
    }))
  end)

  it("take structs by value, from registers and from memory", function()
    assert.same({ x = 3, y = -4, pair = 1, count = -2, bits = 21, ok = 1, value = 50, result = 4, name = 1 },
      told_by(PASSING, {
        ["uprobe:structs"] = function(ctx, tell)
          tell("x", ctx.pair.x)
          tell("y", ctx.pair.y)
          tell(ctx.pair.name, 1)
          tell("count", ctx.mixed.count)
          tell("bits", ctx.mixed.bits)
          tell(ctx.mixed.code, 1)
          tell("value", ctx.large.values[5])
        end,
        ["uretprobe:structs"] = function(ctx, tell)
          tell("result", ctx.retval.x)
          tell("name", bit(ctx.retval.name == "pair"))
        end,
      }))
  end)

  it("are right in each function of a glob, wherever it has them", function()
    assert.same({ right = 16 }, told_by(PASSING, AFTER_EACH))
  end)

  it("are nil in those functions of a glob that lack them", function()
    assert.same({ with = 3 * 3, without = 13 }, told_by(PASSING, {
      ["uprobe:after_*"] = function(ctx, tell)
        if ctx.pair then
          tell("with", ctx.pair.x)
        else
          tell("without", 1)
        end
      end,
    }))
  end)

  it("are right before the prologue of unoptimised C++ has stored them", function()
    assert.same({ right = 11 }, told_by(needs.workload("classes-plain", "g++"), AFTER_EACH))
  end)

  it("are right in what clang builds", function()
    needs.program("clang")
    local dir <close> = support.directory()
    local path = dir.path .. "/passing"
    local output, status = support.shell("clang -g -O2 spec/support/workloads/passing.c -o " .. path)
    assert(status == 0, output)
    assert.same({ right = 16, cloned = 82, changed = 41 }, told_by(path, {
      ["uprobe:after_*"] = AFTER_EACH["uprobe:after_*"],
      ["uprobe:cloned"] = function(ctx, tell) tell("cloned", ctx.wanted) end,
      ["uprobe:changed"] = function(ctx, tell) tell("changed", ctx.wanted) end,
    }))
    support.contains(refusal("uprobe:" .. path .. ":after_pair", function(ctx) return ctx.pair.x end),
      "its callers need not pass it")
    -- Newer versions of clang mark a function whose calls they have changed.
    local is_marked = support.shell("readelf --debug-dump=info " .. path):find("(nocall)", 1, true)
    support.contains(refusal("uretprobe:" .. path .. ":cloned", function(ctx) return ctx.retval end),
      is_marked and "a calling convention of its own" or "local function", "k.retval()")
  end)

  it("are what gdb shows, inside a function", function()
    needs.program("gdb")
    needs.decoder()
    for _, path in ipairs { PASSING, PASSING .. "-plain" } do
      local output = support.shell("gdb -nx -batch -iex 'set debuginfod enabled off' "
        .. "-iex 'set auto-solib-add off' -ex 'break after_long_result' -ex run -ex finish "
        .. [[-ex 'printf "at %d: %d\n", $pc - stepped, wanted' ]] .. path)
      local offset, wanted = output:match("at (%d+): (%d+)")
      assert(wanted == "41", output)
      assert.same({ wanted = 41 }, told_by(path, {
        ["uprobe:stepped+" .. offset] = function(ctx, tell) tell("wanted", ctx.wanted) end,
      }))
      local function is_noted(places)
        local link <close> = assert(pb.probe(places, function(ctx) return ctx.wanted end, "self"))
        return table.concat(link.notes):find("inside optimised code") ~= nil
      end
      local start = ("uprobe:%s:stepped"):format(path)
      assert.equal(path == PASSING, is_noted { start, start .. "+" .. offset })
      assert.is_false(is_noted { start })
    end
  end)

  it("are Go's, as far as its DWARF tells", function()
    needs.decoder()
    local path = needs.workload("growing", "Go")
    assert.same({ lengths = 20 * 16384 }, told_by(path, {
      ["uprobe:main.use"] = function(ctx, tell)
        if ctx.room.len > 256 then
          tell("lengths", ctx.room.len)
        end
      end,
    }))
  end)

  it("are right in a clone that takes other arguments", function()
    assert.same({ wanted = 82, constant = 14 }, told_by(PASSING, {
      ["uprobe:cloned"] = function(ctx, tell)
        tell("wanted", ctx.wanted)
        tell("constant", ctx.constant)
      end,
    }))
  end)

  it("are the entry's at a return, beside the typed result", function()
    assert.same({ retval = -5, tiny = -3, big = 4000000000, first = 1 },
      told_by(PASSING .. "-plain", {
        ["uretprobe:scalars"] = function(ctx, tell)
          tell("retval", ctx.retval)
          tell("tiny", ctx.tiny)
          tell("big", ctx.big)
          tell(ctx.node.label, 1)
        end,
      }))
  end)

  it("include `this`, references and inherited members", function()
    assert.same({ by = 10, radius = 4, other = 9, circle = 1, count = 5, hidden = 2, id = 3, fill = 250 },
      told_by(needs.workload("classes", "g++"), {
        ["uprobe:shapes::Circle::grow"] = function(ctx, tell)
          tell("by", ctx.by)
          tell("radius", ctx.this.radius)
          tell(ctx.other.name, ctx.other.id)
          tell(ctx.this.name, 1)
          tell("count", ctx.this.count)
          tell("hidden", ctx.this["Counted::count"])
          tell("id", ctx.this["Counted::id"])
          tell("fill", k.user_cast("shapes::Circle", k.arg(1)).fill)
        end,
      }))
  end)

  it("come from the C library's debug file", function()
    needs.that(select(2, support.shell("ls /usr/lib/debug/.build-id")) == 0, "libc6-dbg")
    local child <close> = assert(pb.spawn { support.LUA, "-e", 'io.stderr:setvbuf("full", 4321)' })
    local sizes <close> = assert(pb.map { type = "hash", key = "s32", value = "u64" })
    local _ <close> = assert(pb.probe("uprobe:libc:setvbuf", function(ctx)
      if not ctx.buf then
        sizes:add(ctx.fp._fileno, ctx.size)
      end
    end, child))
    assert(child:wait())
    assert.equal(4321, sizes:get(2))
  end)

  it("are refused with the reason and the remedy", function()
    local function at(name, variant) return ("uprobe:%s%s:%s"):format(PASSING, variant or "", name) end
    support.contains(refusal(at "stepped", function(ctx) return ctx.wnated end),
      "arguments_spec.lua:", "long int stepped(long int wanted, long int other)", "did you mean 'wanted'?")
    support.contains(refusal(at "stepped", function(ctx) return ctx.pid end), "use k.pid()")
    support.contains(refusal(at "stepped", function(ctx) return ctx.retval end), "use a uretprobe")
    support.contains(refusal(at "after_*", function(ctx) return ctx.lost end), "has no argument 'lost'")
    support.contains(refusal(at("stepped", "-nodwarf"), function(ctx) return ctx.wanted end),
      "has no DWARF", "-g", "-dbgsym", "k.arg(n)")
    support.contains(refusal(at "structs", function(ctx) return ctx.real end), "no floats")
    support.contains(refusal(at "structs", function(ctx) return ctx.mixed.weight end), "ctx.mixed.weight")
    support.contains(refusal(at "structs", function(ctx) return ctx.pair.nmae end), "did you mean 'name'?")
    support.contains(refusal(at "after_wide", function(ctx) return ctx.wide end), "16 bytes", "k.arg(n)")
    support.contains(refusal(at "cloned", function(ctx) return ctx.unused end), "optimised it out")
    support.contains(refusal(at "stepped", function() return k.user_cast("struct nod", 1) end),
      "did you mean 'struct node'?")
    local function leaving(name) return (at(name):gsub("^uprobe", "uretprobe")) end
    support.contains(refusal(leaving "cloned", function(ctx) return ctx.retval end), "k.retval()")
    support.contains(refusal(leaving "after_pair", function(ctx) return ctx.retval end), "returns nothing")
    support.contains(refusal(leaving "structs", function(ctx) return ctx.large end), "may have changed")
  end)
end)

describe("arguments by name", function()
  it("are refused in a build without libdw", function()
    probing.needs_uprobes()
    needs.that(not core.has_libdw(), "a build without libdw")
    support.contains(refusal("uprobe:" .. PASSING .. ":stepped", function(ctx) return ctx.wanted end),
      "needs libdw", "k.arg(n)")
  end)

  it("come from BTF in the kernel's functions", function()
    needs.bpf()
    needs.pmu("kprobe")
    needs.btf()
    local child <close> = assert(pb.spawn {
      support.LUA, "-e", 'local f = io.open("/dev/null", "w"); f:write(("x"):rep(1234)); f:close()',
    })
    local told <close> = assert(pb.map { type = "hash", key = "char[16]", value = "s64" })
    local _ <close> = assert(pb.probe("kprobe:vfs_write", function(ctx)
      told:add(ctx.file.f_path.dentry.d_name.name, ctx.count)
    end, child))
    local _ <close> = assert(pb.probe("kretprobe:vfs_write", function(ctx)
      told:add("result", ctx.retval)
      told:add("count", ctx.count)
    end, child))
    assert(child:wait())
    assert.same({ 1234, 1234, 1234 }, { told:get("null"), told:get("result"), told:get("count") })
    support.contains(refusal("kprobe:vfs_write", function(ctx) return ctx.cuont end),
      "vfs_write(struct file *file", "did you mean 'count'?")
    support.contains(refusal("kprobe:vfs_write+5", function(ctx) return ctx.count end), "function's start")
  end)
end)
