-- The spread of some measurements, and the change from one lot to another.
local statistics = {}

local CONFIDENCE = 0.95
local MOST_DEGREES = 1000 -- beyond these, Student's t changes by less than 0.2%
local FENCE = 3 -- interquartile ranges: Tukey's "far out"

--- One event's or metric's values over the runs of one target. From the second target on it also has the
--- change from the first, if both have two values or more.
---@class perfbpf.Spread
---@field values number[] in the order of the runs
---@field mean number
---@field median number
---@field stddev number? of the sample; nil for a single value
---@field min number
---@field max number
---@field outliers number[] the values that are more than 3 interquartile ranges beyond the quartiles. They
--- count in all the other figures.
---@field change number? of the mean: 0.1 is 10% more; infinite if the first's mean is 0
---@field low number? of the change's 95% interval, which may be infinite
---@field high number? likewise
---@field significant boolean? whether that interval leaves out 0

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

--- The chance that Student's t lies within tan(angle) * sqrt(degrees) of 0, by its finite series
--- (Abramowitz and Stegun, 26.7.3 and 26.7.4).
---@param angle number
---@param degrees integer
---@return number
local function chance_within(angle, degrees)
  local is_odd, cosine = degrees % 2 == 1, math.cos(angle)
  local term, sum = is_odd and cosine or 1, 0
  for power = degrees % 2, degrees - 2, 2 do
    sum, term = sum + term, term * cosine ^ 2 * (power + 1) / (power + 2)
  end
  sum = sum * math.sin(angle)
  return is_odd and (angle + sum) * 2 / math.pi or sum
end

--- How many standard errors the interval reaches to each side.
---@param degrees integer of freedom
---@return number
function statistics.critical_t(degrees)
  degrees = math.min(degrees, MOST_DEGREES)
  local low, high = 0, math.pi / 2
  while high - low > 1e-10 do
    local middle = (low + high) / 2
    if chance_within(middle, degrees) < CONFIDENCE then
      low = middle
    else
      high = middle
    end
  end
  return math.tan(low) * math.sqrt(degrees)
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
  local t = statistics.critical_t(math.max(1, math.floor(degrees + 1e-9)))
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
end

return statistics
