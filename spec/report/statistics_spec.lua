local statistics = require "perfbpf.report.statistics"

local function change(first, second)
  local spread = statistics.spread(second)
  statistics.add_change(statistics.spread(first), spread)
  return spread
end

local function normal()
  return math.sqrt(-2 * math.log(1 - math.random())) * math.cos(2 * math.pi * math.random())
end

-- Each has a mean of 0 and a standard deviation of 1.
local NOISES = {
  normal = normal,
  skewed = function() return -math.log(1 - math.random()) - 1 end,
  ["two-peaked"] =
    function() return ((math.random() < 0.5 and -1 or 1) + 0.1 * normal()) / math.sqrt(1.01) end,
}

--- Of 200 seeded comparisons, how many call the two different, and how many intervals hold the true change.
local function simulate(noise, runs, shift)
  local different, covering = 0, 0
  for seed = 1, 200 do
    math.randomseed(seed)
    local first, second = {}, {}
    for run = 1, runs do
      first[run], second[run] = 1000 + 20 * noise(), 1000 + 20 * (shift + noise())
    end
    local spread = change(first, second)
    different = different + (spread.significant and 1 or 0)
    covering = covering + (spread.low <= shift * 0.02 and shift * 0.02 <= spread.high and 1 or 0)
    assert.equal(spread.low > 0 or spread.high < 0, spread.significant)
  end
  return different, covering
end

describe("the statistics of a comparison", function()
  it("give the spread, and the outliers", function()
    local spread = statistics.spread { 4, 2, 4, 4, 5, 5, 7, 9, 50 }
    assert.same({ 10, 5, 2, 50, { 50 } },
      { spread.mean, spread.median, spread.min, spread.max, spread.outliers })
    assert.near(math.sqrt(1832 / 8), spread.stddev, 1e-12)
    assert.equal(2.5, statistics.spread({ 4, 1, 2, 3 }).median)
    assert.is_nil(statistics.spread({ 1 }).stddev)
  end)

  it("keep the noise of counts that are too large for a float", function()
    local base = 1 << 60
    local spread = statistics.spread { base + 1, base + 2, base + 3 }
    assert.same({ 1, base + 2, base + 3 }, { spread.stddev, spread.median, spread.max })
  end)

  it("use Student's t", function()
    local by_degrees = { 12.706, 4.303, 3.182, 2.776, [9] = 2.262, [30] = 2.042, [1000000] = 1.962 }
    by_degrees[1.5], by_degrees[2.5] = 6.017, 3.575
    for degrees, expected in pairs(by_degrees) do
      assert.near(expected, statistics.critical_t(degrees), 0.001)
    end
  end)

  it("give a change with its interval", function()
    local exact = change({ 100, 100, 100 }, { 108, 110, 112 })
    assert.near(0.1, exact.change, 1e-12)
    assert.near(0.1 - 4.303 * 2 / math.sqrt(3) / 100, exact.low, 1e-4)
    assert.near(0.1 + 4.303 * 2 / math.sqrt(3) / 100, exact.high, 1e-4)
    local same, less = change({ 5, 5 }, { 5, 5 }), change({ 5, 5 }, { 4, 4 })
    assert.same({ 0, 0, 0, false }, { same.change, same.low, same.high, same.significant })
    assert.same({ -0.2, -0.2, -0.2, true }, { less.change, less.low, less.high, less.significant })
    assert.is_nil(change({ 5 }, { 6, 7 }).change)
  end)

  it("put no bound on a change from a mean that may be 0", function()
    local from_nothing = change({ 0, 0 }, { 3, 3 })
    local from_little = change({ 0, 0, 1, 0 }, { 100, 101, 100, 99 })
    assert.same({ math.huge, true }, { from_nothing.change, from_nothing.significant })
    assert.same({ 399, math.huge, true }, { from_little.change, from_little.high, from_little.significant })
    assert.is_true(from_little.low > 50 and from_little.low < 399)
    local unsure, nothing = change({ 0, 0, 1, 0 }, { 0, 1, 1, 0 }), change({ 0, 0 }, { 0, 0 })
    assert.same({ -1, math.huge, false }, { unsure.low, unsure.high, unsure.significant })
    assert.same({ 0, false }, { nothing.change, nothing.significant })
    local noisy = change({ 0, 0, 0 }, { 100, 101, 102 })
    assert.same({ math.huge, math.huge }, { noisy.low, noisy.high })
  end)

  for name, noise in pairs(NOISES) do
    for _, runs in ipairs { 10, 20 } do
      it(("seldom find a change in %s noise, and nearly always one of 3 deviations, in %d runs")
        :format(name, runs), function()
        local false_alarms, found, covering = simulate(noise, runs, 0), simulate(noise, runs, 3)
        assert.is_true(false_alarms <= 16, false_alarms .. " of 200")
        assert.is_true(found >= 190, found .. " of 200")
        assert.is_true(covering >= 184, covering .. " of 200")
      end)
    end
  end
end)
