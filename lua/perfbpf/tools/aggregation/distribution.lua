-- What pb.hist gives for one key.
local buckets = require "perfbpf.tools.aggregation.buckets"
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local format = require "perfbpf.util.format"
local handle = require "perfbpf.util.handle"
local histogram = require "perfbpf.report.histogram"
local json = require "perfbpf.util.json"
local numbers = require "perfbpf.util.numbers"
local pretty = require "perfbpf.util.pretty"
local text = require "perfbpf.util.text"

--- One bucket of a `Distribution`: the `count` of the values from `low` up to but not including `high`. In a
--- bucket that is open at one end, that end is `math.mininteger` or `math.maxinteger`.
---@class perfbpf.Bucket
---@field low integer
---@field high integer
---@field count integer

--- The values that were added under one key of a `pb.hist`. It prints as bars.
---@class perfbpf.Distribution
---@field count integer How many values were added.
---@field sum integer The sum of the values. It wraps round at 64 bits, as Lua's integers do.
---@field min integer
---@field max integer
---@field mean number
---@field buckets perfbpf.Bucket[] The buckets that are not empty, the lowest first.
local Distribution = { __name = "perfbpf.distribution" }
Distribution.__index = Distribution

--- The values of one key, as they are added up.
---@class perfbpf.tools.Tally
---@field sum integer
---@field min integer
---@field max integer
---@field counts table<integer, integer> by `buckets.place`

---@class perfbpf.tools.Fine
---@field [integer] { least: integer, greatest: integer, count: integer, place: integer } in order
---@field steps perfbpf.tools.Steps?
---@field unit string?

--- Kept apart, so that a distribution is plain data.
---@type table<perfbpf.Distribution, perfbpf.tools.Fine>
local fine_of = setmetatable({}, { __mode = "k" })
local check_self = check.instance_of(Distribution, "distribution")

--- Adding up 64-bit values can wrap round, and then the sum says nothing of the mean.
---@param self perfbpf.Distribution
---@param fine perfbpf.tools.Fine
---@return number
local function mean_of(self, fine)
  local estimate = 0.0
  for _, bucket in ipairs(fine) do
    estimate = estimate + (bucket.least / 2 + bucket.greatest / 2) * bucket.count
  end
  local has_wrapped = math.abs(estimate - self.sum) >= 2.0 ^ 63
  return (has_wrapped and estimate or self.sum) / self.count
end

---@package
---@param tally perfbpf.tools.Tally
---@param steps perfbpf.tools.Steps?
---@param unit string?
---@return perfbpf.Distribution
function Distribution.new(tally, steps, unit)
  local fine = { steps = steps, unit = unit } ---@type perfbpf.tools.Fine
  for place, count in pairs(tally.counts) do
    local least, greatest = buckets.range(place, steps)
    fine[#fine + 1] = { least = least, greatest = greatest, count = count, place = place }
  end
  table.sort(fine, function(a, b) return a.least < b.least end)
  local self, last =
    { count = 0, sum = tally.sum, min = tally.min, max = tally.max, buckets = pretty {} }, nil
  for _, each in ipairs(fine) do
    local low, high = buckets.shown(each.place, steps)
    if not last or last.low ~= low then
      last = pretty { low = low, high = high, count = 0 }
      table.insert(self.buckets, last)
    end
    last.count, self.count = last.count + each.count, self.count + each.count
  end
  self.mean, fine_of[self] = mean_of(self, fine), fine
  return setmetatable(self, Distribution)
end

--- The least value that `p` percent of the values do not exceed, to within 3.2%.
---@param p number From 0 to 100.
---@return integer
function Distribution:percentile(p)
  local fine = fine_of[check_self(self)]
  if type(p) ~= "number" or not (p >= 0 and p <= 100) then
    check.wrong_type(p, "percentile: p", "a number from 0 to 100")
  end
  local rank, seen = math.ceil(p * self.count / 100 - 1e-9), 0
  if rank <= 1 then
    return self.min
  end
  for _, bucket in ipairs(fine) do
    seen = seen + bucket.count
    if seen >= rank and rank < self.count then
      local least, greatest = math.max(bucket.least, self.min), math.min(bucket.greatest, self.max)
      return least + (greatest - least) // 2
    end
  end
  return self.max
end

local SPELLERS = { ns = format.duration, bytes = format.bytes }

--- A value with its unit, for people.
---@package
---@param value number
---@param unit string?
---@return string
function Distribution.spell(value, unit)
  return (SPELLERS[unit] or format.number)(value)
end

---@param bound integer
---@param fine perfbpf.tools.Fine
---@return string
local function spell_bound(bound, fine)
  if bound == math.mininteger or bound == math.maxinteger then
    return "..."
  elseif fine.steps or bound == 0 then
    return format.number(bound)
  end
  return histogram.power_of_two(numbers.log2(bound))
end

--- A long run of empty buckets is shown as one.
local MOST_EMPTY = 12

--- The buckets from the lowest that holds anything to the highest.
---@param self perfbpf.Distribution
---@param fine perfbpf.tools.Fine
---@return perfbpf.Bucket[]
local function with_gaps(self, fine)
  local all = {}
  for _, bucket in ipairs(self.buckets) do
    local gap, low = {}, all[1] and all[#all].high or bucket.low
    while low < bucket.low and #gap <= MOST_EMPTY do
      local _, high = buckets.shown(buckets.place(buckets.locate(low, fine.steps)), fine.steps)
      gap[#gap + 1], low = { low = low, high = high, count = 0 }, high
    end
    if #gap > MOST_EMPTY then
      gap = { { low = gap[1].low, high = bucket.low, count = 0 } }
    end
    table.move(gap, 1, #gap, #all + 1, all)
    all[#all + 1] = bucket
  end
  return all
end

---@return string
function Distribution:__tostring()
  local fine, bars, figures = fine_of[self], {}, {}
  for index, bucket in ipairs(with_gaps(self, fine)) do
    local range = ("%s%s, %s)"):format(bucket.low == math.mininteger and "(" or "[",
      spell_bound(bucket.low, fine), spell_bound(bucket.high, fine))
    bars[index] = { range = range, count = bucket.count }
  end
  for index, figure in ipairs {
    { "min", self.min }, { "median", self:percentile(50) }, { "mean", self.mean },
    { "p99", self:percentile(99) }, { "max", self.max },
  } do
    figures[index] = figure[1] .. " " .. Distribution.spell(figure[2], fine.unit)
  end
  return ("%s\ncount %s; %s"):format(histogram.draw(bars, text.printable(fine.unit or "value")),
    format.number(self.count), table.concat(figures, "; "))
end

---@package
---@param self perfbpf.Distribution
---@return perfbpf.util.Json
function Distribution.in_json(self)
  return json.object(self, "count sum min max mean buckets",
    { buckets = json.objects(self.buckets, "low high count") })
end

--- The fields, as JSON.
---@return string
function Distribution:json()
  return json.encode(Distribution.in_json(check_self(self)))
end

--- A row for each bucket, as CSV.
---@return string
function Distribution:csv()
  return csv.encode("low high count", check_self(self).buckets)
end

handle.enclose(Distribution, "__tostring")

return Distribution
