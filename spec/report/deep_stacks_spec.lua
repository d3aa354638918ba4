-- Reports on made-up trees, of shapes that no quick workload has.
local result = require "perfbpf.tools.profile.result"
local support = require "spec.support"

local Builder = {}
Builder.__index = Builder

local function builder()
  local tree = { size = 0, parent = {}, location = {}, samples = {}, events = {}, known = {} }
  return setmetatable(tree, Builder)
end

function Builder:add(parent, name, weight)
  local kind = parent == 0 and "thread" or name:find("^%[") and "state" or "user"
  self.known[name] = self.known[name] or { frame = { name = name, kind = kind } }
  local node = self.size + 1
  self.size, self.parent[node], self.location[node] = node, parent, self.known[name]
  self.samples[node], self.events[node] = weight or 0, weight or 0
  return node
end

function Builder:profile(fields)
  fields = fields or { event = "cpu-clock", unit = "samples" }
  fields.tree, fields.threads, fields.notes, fields.samples = self, {}, {}, 1
  fields.target, fields.rate, fields.elapsed, fields.started = "a tree", "at 999 Hz", 1, 0
  return result.new(fields)
end

local function count_frames(svg)
  return select(2, svg:gsub("<g data%-at", "")), tonumber(svg:match('viewBox="0 0 %d+ (%d+)"'))
end

describe("a profile of a tree", function()
  it("has the totals that its stacks add up to, with each function once in a stack", function()
    math.randomseed(13)
    local tree = builder()
    tree:add(0, "thread")
    for _ = 1, 2000 do
      tree:add(math.random(math.max(1, tree.size - 30), tree.size), "f" .. math.random(12), math.random(3))
    end
    local profile, selves, totals = tree:profile(), {}, {}
    assert.is_nil(rawget(profile, "stacks"))
    for _, stack in ipairs(profile.stacks) do
      local seen, innermost = {}, stack.frames[#stack.frames]
      selves[innermost] = (selves[innermost] or 0) + stack.weight
      for _, frame in ipairs(stack.frames) do
        totals[frame], seen[frame] = (totals[frame] or 0) + (seen[frame] and 0 or stack.weight), true
      end
    end
    assert.equal(12, #profile.functions)
    for _, entry in ipairs(profile.functions) do
      assert.same({ selves[entry], totals[entry] }, { entry.self, entry.total })
    end
  end)

  it("lists `stacks` and `functions` among its fields", function()
    local fields = {}
    for key, value in pairs(builder():profile()) do
      fields[key] = value
    end
    assert.same({ {}, {} }, { fields.stacks, fields.functions })
  end)

  it("takes recursion of any depth, and draws it folded", function()
    local tree = builder()
    local node = tree:add(0, "thread")
    for depth = 1, 20000 do
      node = tree:add(node, depth % 2 == 0 and "even" or "odd")
    end
    tree:add(node, "leaf", 7)
    local profile = tree:profile()
    assert.equal("thread;" .. ("odd;even;"):rep(10000) .. "leaf 7\n", profile:folded())
    assert.same({ 7, 7 }, { profile.functions[2].total, profile.functions[3].total })
    assert.equal(5, (count_frames(profile:svg())))
    support.contains(profile:svg(), "<title>leaf  7 samples, 100.00%", "recursive calls are drawn as part of")
  end)

  it("keeps its flame graph small and low, and says what is left out", function()
    local tree = builder()
    local thread = tree:add(0, "thread")
    for tower = 1, 100 do
      local node = thread
      for depth = 1, 100 do
        node = tree:add(node, ("f%d_%d"):format(tower, depth), depth == 100 and tower or 0)
      end
    end
    tree:add(thread, "wide", 10000)
    local svg = tree:profile():svg()
    local frames, height = count_frames(svg)
    assert.is_true(frames > 2000 and frames <= 3300 and height < 1100)
    support.contains(svg, "<title>wide ", "<title>f100_1 ", "are not drawn above row 48")
  end)

  it("shortens a long name by its template arguments, and keeps the whole in the tooltip", function()
    local tree, name = builder(), "std::map<" .. ("std::pair<int, int>, "):rep(20) .. "int>::find"
    tree:add(tree:add(0, "thread"), name, 1)
    local profile = tree:profile()
    support.contains(tostring(profile), "std::map<\u{2026}>::find")
    support.contains(profile:svg(), ">std::map&lt;\u{2026}&gt;::find</text>", "int&gt;::find  1 samples")
  end)

  it("of wall-clock time tells running from blocked", function()
    local tree = builder()
    local main = tree:add(tree:add(0, "thread"), "main")
    tree:add(main, "compute", 1000000)
    tree:add(tree:add(main, "read"), "[blocked]", 3000000)
    local time = { running = 1000000, blocked = 3000000, preempted = 0, lost = 0 }
    local profile = tree:profile { event = "wall", unit = "nanoseconds", time = time }
    assert.equal("thread;main;compute 1000000\nthread;main;read;[blocked] 3000000\n", profile:folded())
    assert.same({ "blocked", "running" }, { profile.stacks[1].state, profile.stacks[2].state })
    local read, _, outer = table.unpack(profile.functions)
    assert.same({ 3, "read", 3000000 }, { #profile.functions, read.name, read.self })
    assert.same({ 1000000, 3000000, 0 }, { outer.running, outer.blocked, outer.preempted })
    support.contains(tostring(profile), "The threads were running for 1.00 ms and blocked for 3.00 ms.")
    assert.matches("75.00%% +75.00%% +3.00 ms +0.00%% +75.00%% +0.00%% +read", tostring(profile))
    support.contains(profile:svg(), "<title>main  4.00 ms, 100.00% (running 1.00 ms, blocked 3.00 ms)<")
  end)
end)
