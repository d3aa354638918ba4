-- The spread of some measurements, and the change from one lot to another.
local statistics = {}

local CONFIDENCE = 0.95
local MOST_DEGREES = 1000 -- beyond these, Student's t changes by less than 0.2%
local STEPS = 2000 -- of its integral
local FENCE = 3 -- interquartile ranges: Tukey's "far out"

--- The values of one event or metric over the runs of one target. For every target but the first, it also has
--- the change from the first target, if both targets have two values or more.
---@class perfbpf.Spread
---@field values number[] in the order of the runs
---@field mean number
---@field median number
---@field stddev number? the sample standard deviation; nil for a single value
---@field min number
---@field max number
---@field outliers number[] the values that are more than 3 interquartile ranges beyond the quartiles. They
--- are still included in all the other figures.
---@field change number? the relative change of the mean from the first target's: 0.1 is 10% more. It is
--- infinite if the first target's mean is 0.
---@field low number? the lower bound of the 95% confidence interval of `change`; it may be infinite
---@field high number? the upper bound of that interval; it may be infinite
---@field significant boolean? whether the confidence interval excludes 0

---@param sorted number[]
---@param share number
---@return number
local function quantile(sorted, share)
  local below, fraction = math.modf(1 + (#sorted - 1) * share)
  local value = sorted[below]
  return fraction > 0 and value + (sorted[below + 1] - value) * fraction or value
end

---@param values number[] at least one
---@return perfbpf.Spread
function statistics.spread(values)
  local sorted = table.move(values, 1, #values, 1, {})
  table.sort(sorted)
  -- Distances from the least value are exact, however large the counts are.
  local least, sum, squares = sorted[1], 0.0, 0.0
  for _, value in ipairs(values) do
    sum = sum + (value - least)
  end
  local lower, upper, outliers = quantile(sorted, 0.25), quantile(sorted, 0.75), {}
  for _, value in ipairs(values) do
    squares = squares + (value - least - sum / #values) ^ 2
    local is_far_out = math.max(lower - value, value - upper) > FENCE * (upper - lower)
    outliers[#outliers + 1] = is_far_out and value or nil
  end
  return {
    values = values, mean = least + sum / #values, median = quantile(sorted, 0.5), min = least,
    max = sorted[#sorted], stddev = values[2] and math.sqrt(squares / (#values - 1)), outliers = outliers,
  }
end

--- How many standard errors the interval reaches to each side. Student's t is tan(angle) * sqrt(degrees),
--- where the angle has a density that goes as its cosine to the power of degrees - 1.
---@param degrees number of freedom, 1 or more; Welch's are not whole
---@return number
function statistics.critical_t(degrees)
  degrees = math.min(degrees, MOST_DEGREES)
  local step, sums = math.pi / 2 / STEPS, { [0] = 0 }
  for index = 1, STEPS do
    sums[index] = sums[index - 1] + math.cos((index - 0.5) * step) ^ (degrees - 1)
  end
  local wanted, index = CONFIDENCE * sums[STEPS], 1
  while sums[index] < wanted do
    index = index + 1
  end
  local overshoot = (sums[index] - wanted) / (sums[index] - sums[index - 1])
  return math.tan((index - overshoot) * step) * math.sqrt(degrees)
end

--- The squares of how far each mean may be off, by Welch's degrees of freedom.
---@param first perfbpf.Spread
---@param second perfbpf.Spread
---@return number, number
local function squared_margins(first, second)
  local a, b = first.stddev ^ 2 / #first.values, second.stddev ^ 2 / #second.values
  if a + b == 0 then
    return 0, 0
  end
  local degrees = 1 / ((a / (a + b)) ^ 2 / (#first.values - 1) + (b / (a + b)) ^ 2 / (#second.values - 1))
  local t = statistics.critical_t(degrees)
  return t * t * a, t * t * b
end

--- Adds the change from `first` to `second`. The interval is Fieller's, for a ratio of two means that both
--- have noise, and it leaves out 0 exactly when Welch's test finds a difference.
---@param first perfbpf.Spread
---@param second perfbpf.Spread
function statistics.add_change(first, second)
  if not (first.stddev and second.stddev) then
    return
  end
  local a, b = squared_margins(first, second)
  local base, difference = math.abs(first.mean), second.mean - first.mean
  second.change = difference == 0 and 0.0 or difference / base
  second.significant = difference ^ 2 > a + b
  if a + b == 0 then
    second.low, second.high = second.change, second.change
    return
  end
  -- The bounds are the roots of (difference - c * base)^2 = b + a * (1 + c * sign)^2.
  local square = base ^ 2 - a
  local linear, constant = difference * base + (first.mean < 0 and -a or a), difference ^ 2 - a - b
  local root = math.sqrt(math.max(linear ^ 2 - square * constant, 0))
  second.low, second.high = -math.huge, math.huge
  if square > 0 then
    second.low, second.high = (linear - root) / square, (linear + root) / square
  elseif second.significant and difference > 0 then -- the first's mean may be 0, so one side has no bound
    second.low = constant / (linear + root)
  elseif second.significant then
    second.high = constant / (linear - root)
  end
  if first.min >= 0 and second.min >= 0 then -- such a quantity cannot fall by more than all of it
    second.low = math.max(second.low, -1.0)
  end
end

return statistics
