-- Histograms with log2 buckets: bucket 0 holds 0 and 1, and bucket n holds 2^n to 2^(n+1) - 1.
local check = require "perfbpf.util.check"
local csv = require "perfbpf.util.csv"
local entries = require "perfbpf.report.entries"
local json = require "perfbpf.util.json"
local notes = require "perfbpf.util.notes"
local pretty = require "perfbpf.util.pretty"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local histogram = {}

local BAR_WIDTH, RANGE_WIDTH = 40, 14
local LAST_BUCKET = 63
local BUCKET_FIELDS = { "bucket", "slot" }
local PREFIXES = { "K", "M", "G", "T", "P", "E" }

--- How `pb.histogram` reads and prints its buckets.
---@class perfbpf.HistogramOptions
---@field unit string? what the values measure, such as "us"; it heads the first column
---@field title string? a line above the bars
---@field bucket string? the field of a struct key that holds the bucket; "bucket" or "slot" if nil
---@field first integer? for a list, the bucket of its first item: 0 for an array that C indexes by log2
---@field print boolean? false returns the `Histogram` instead of printing it

--- One set of bars in a `Histogram`. With struct keys, there is one for each combination of the key's fields
--- other than the bucket.
---@class perfbpf.HistogramSeries
---@field labels table<string, any> the key's fields other than the bucket
---@field name string the labels as text, such as "disk = sda"; empty for a plain key
---@field buckets table<integer, integer> the counts that are not zero, by bucket number
---@field total integer the sum of the counts

--- Counts in log2 buckets. It prints as bars.
---@class perfbpf.Histogram
---@field series perfbpf.HistogramSeries[] sorted by name
---@field unit string? from the option `unit`
---@field title string? from the option `title`
local Histogram = { __name = "perfbpf.histogram" }
Histogram.__index = Histogram

local check_self = check.instance_of(Histogram, "histogram")

histogram.check_first = check.range(0, LAST_BUCKET)

local RULES = {
  unit = "string", title = "string", bucket = "string", first = histogram.check_first, print = "boolean",
}
local DECODED = getmetatable(pretty {})

---@param key any
---@param field string?
---@return any bucket
---@return table<string, any> labels
local function split_key(key, field)
  if type(key) ~= "table" then
    return key, {}
  end
  local labels = entries.fields(key)
  local candidates = field and { field } or BUCKET_FIELDS
  for _, name in ipairs(candidates) do
    local bucket = labels[name]
    if bucket then
      labels[name] = nil
      return bucket, labels
    end
  end
  check.raise("histogram: the key has no field '%s'; set the option bucket to one of: %s",
    candidates[1], table.concat(suggest.keys(labels), ", "))
  return nil, labels
end

---@param labels table<string, any>
---@return string
local function name_of(labels)
  local parts = {}
  for index, name in ipairs(suggest.keys(labels)) do
    parts[index] = ("%s = %s"):format(name, tostring(labels[name]))
  end
  return table.concat(parts, ", ")
end

--- What to add to a key to get its bucket. C's element 0 is a list's item 1, so there the two differ.
---@param buckets any
---@param first integer?
---@return integer
local function shift_of(buckets, first)
  local is_list = type(buckets) == "table" and not entries.is_map(buckets) and rawget(buckets, 0) == nil
  if first and not is_list then
    check.raise("histogram: first is for a list, such as a C array; other keys are the buckets themselves")
  elseif not first and is_list and getmetatable(buckets) == DECODED then
    notes.add({}, "histogram: an array's first element is taken for bucket 1, which doubles every bound if C "
      .. "indexes it by log2; give first = 0 for that, or first = 1 if this is right")
  end
  return (first or 1) - 1
end

--- Reads the buckets of a map or a table; a histogram passes through.
---@param buckets any
---@param options? perfbpf.HistogramOptions
---@return perfbpf.Histogram
function histogram.new(buckets, options)
  options = options or {}
  local self = setmetatable({ series = {}, unit = options.unit, title = options.title }, Histogram)
  if getmetatable(buckets) == Histogram then
    self.series = buckets.series
    self.unit = self.unit or buckets.unit
    self.title = self.title or buckets.title
    return self
  end
  local by_name, shift = {}, shift_of(buckets, options.first)
  for key, count in entries.of(buckets, "histogram: buckets") do
    count = check.integer(count, "histogram: a count", 0)
    if count > 0 then
      local bucket, labels = split_key(key, options.bucket)
      bucket = math.type(bucket) and bucket + shift or bucket
      bucket = check.integer(bucket, "histogram: a bucket (the log2 of a value)", 0, LAST_BUCKET)
      local name = name_of(labels)
      local series = by_name[name] or { labels = labels, name = name, buckets = {}, total = 0 }
      series.buckets[bucket] = (series.buckets[bucket] or 0) + count
      series.total = series.total + count
      by_name[name] = series
    end
  end
  for index, name in ipairs(suggest.keys(by_name)) do
    self.series[index] = by_name[name]
  end
  return self
end

--- The first and the last bucket that hold anything.
---@param series perfbpf.HistogramSeries
---@return integer, integer
function histogram.span(series)
  local first, last = LAST_BUCKET, 0
  for bucket in pairs(series.buckets) do
    first, last = math.min(first, bucket), math.max(last, bucket)
  end
  return first, last
end

--- Such as "512" or "4K".
---@param exponent integer
---@return string
function histogram.power_of_two(exponent)
  return (1 << exponent % 10) .. (PREFIXES[exponent // 10] or "")
end

--- A heading, and a line with a bar for each bucket.
---@param bars { range: string, count: integer }[]
---@param unit string
---@return string
function histogram.draw(bars, unit)
  local most, width = 0, RANGE_WIDTH
  for _, bar in ipairs(bars) do
    most, width = math.max(most, bar.count), math.max(width, #bar.range)
  end
  local row = "%-" .. width .. "s %" .. math.max(#tostring(most), 7) .. "s"
  local lines = { row:format(unit, "count") }
  for _, bar in ipairs(bars) do
    -- Rounded up, so that a rare outlier still shows.
    local filled = ("@"):rep(math.ceil(bar.count / most * BAR_WIDTH))
    lines[#lines + 1] = (row .. " |%-" .. BAR_WIDTH .. "s|"):format(bar.range, bar.count, filled)
  end
  return table.concat(lines, "\n")
end

---@param series perfbpf.HistogramSeries
---@return { range: string, count: integer }[]
local function bars_of(series)
  local bars, first, last = {}, histogram.span(series)
  for bucket = first, last do
    local low = bucket == 0 and "0" or histogram.power_of_two(bucket)
    local range = ("[%s, %s)"):format(low, histogram.power_of_two(bucket + 1))
    bars[#bars + 1] = { range = range, count = series.buckets[bucket] or 0 }
  end
  return bars
end

---@param self perfbpf.Histogram
---@return string
function Histogram.__tostring(self)
  local lines = { self.title and text.printable(self.title) }
  for index, series in ipairs(self.series) do
    if index > 1 then
      lines[#lines + 1] = ""
    end
    if series.name ~= "" then
      lines[#lines + 1] = text.printable(series.name)
    end
    lines[#lines + 1] = histogram.draw(bars_of(series), text.printable(self.unit or "value"))
  end
  if #self.series == 0 then
    lines[#lines + 1] = "(empty histogram)"
  end
  return table.concat(lines, "\n")
end

--- Those that hold anything, the lowest first. All from 2^62 up are one, which has no `high`.
---@param series perfbpf.HistogramSeries
---@return { series: string, low: integer, high: integer?, count: integer }[]
local function buckets_of(series)
  local list, last = {}, LAST_BUCKET - 1
  for bucket = 0, last do
    local low = bucket > 0 and 1 << bucket or 0
    local row = { series = series.name, low = low, count = series.buckets[bucket] or 0 }
    if bucket < last then
      row.high = 2 << bucket
    else
      row.count = row.count + (series.buckets[LAST_BUCKET] or 0)
    end
    list[#list + 1] = row.count > 0 and row or nil
  end
  return list
end

---@param self perfbpf.Histogram
---@return perfbpf.util.Json
function histogram.in_json(self)
  local series = json.objects(self.series, "name labels total buckets", function(each)
    return { labels = json.object(each.labels), buckets = json.objects(buckets_of(each), "low high count") }
  end)
  return json.object(self, "title unit series", { series = series })
end

--- The fields, as JSON. Each series' `buckets` becomes a list, whose items give the `count` of the values
--- from `low` up to but not including `high`.
---@return string
function Histogram:json()
  return json.encode(histogram.in_json(check_self(self)))
end

--- A row for each bucket that is not empty, as CSV.
---@return string
function Histogram:csv()
  local rows = {}
  for _, series in ipairs(check_self(self).series) do
    local buckets = buckets_of(series)
    table.move(buckets, 1, #buckets, #rows + 1, rows)
  end
  return csv.encode("series low high count", rows)
end

--- Prints a map or a table of log2 buckets as bars. The source maps `k.log2(value)` to a count. With struct
--- keys, one field is the bucket, and it prints one histogram for each combination of the other fields.
---@param source table a map, or a table of counts by bucket
---@param options? perfbpf.HistogramOptions
---@return true|perfbpf.Histogram # the histogram, with `print = false`
function histogram.histogram(source, options)
  options = check.options(options, "histogram", RULES)
  local result = histogram.new(source, options)
  if options.print == false then
    return result
  end
  print(tostring(result))
  return true
end

return histogram
