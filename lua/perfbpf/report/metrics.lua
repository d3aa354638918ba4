-- pb.metrics: counts, maps and histograms for Prometheus.
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local entries = require "perfbpf.report.entries"
local exposition = require "perfbpf.report.exposition"
local handle = require "perfbpf.util.handle"
local histogram = require "perfbpf.report.histogram"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"
local without_metrics = require("perfbpf.perf.counts").without_metrics

local metrics = {}

--- What all the metrics of a collection share.
---@class perfbpf.MetricsOptions
---@field prefix string? the start of every metric's name; "perfbpf" by default, and "" for none
---@field labels table<string, string|number|boolean>? added to every sample

--- How one Prometheus metric is written.
---@class perfbpf.MetricOptions
---@field help string? the text of the metric's `# HELP` line
---@field labels table<string, string|number|boolean>? added to each of the metric's samples
---@field label string? the name of the label for a key that is not a struct; "key" by default, or key1, key2
--- and so on for an aggregation's keys
---@field scale number? multiplies values, or a histogram's bounds: 1e-9 converts nanoseconds to seconds
---@field bucket string? for a histogram, the field of a struct key that holds the bucket
---@field first integer? for a histogram from a list, the bucket of its first item: 0 for a C array
---@field sum number|function|nil for a histogram, the sum of its values. A `pb.hist` has its own; for other
--- sources, the sum is written as NaN without this option.

---@class perfbpf.report.Metric: perfbpf.MetricOptions
---@field name string
---@field kind "counter"|"gauge"|"histogram"
---@field source any

--- A collection of Prometheus metrics. It reads its sources again each time that it is printed or saved.
---@class perfbpf.Metrics
---@field package prefix string
---@field package labels table<string, any>
---@field package list perfbpf.report.Metric[]
local Metrics = { __name = "perfbpf.metrics" }
Metrics.__index = Metrics

---@param labels any
---@param what string
---@return table<string, any>
local function check_labels(labels, what)
  local copy = {}
  for name, value in pairs(check.type(labels, what, "table")) do
    check.type(name, what .. ": a name", "string")
    copy[name] = check.type(value, what .. "." .. name, "string|number|boolean")
  end
  return copy
end

---@param scale any
---@param what string
---@return number
local function check_scale(scale, what)
  local is_positive = type(scale) == "number" and scale > 0 and scale < math.huge
  if not is_positive then
    check.wrong_type(scale, what, "a number above 0")
  end
  return scale
end

local VALUE_RULES = { help = "string", labels = check_labels, label = "string", scale = check_scale }
local HISTOGRAM_RULES = {
  help = "string", labels = check_labels, label = "string", scale = check_scale, bucket = "string",
  first = histogram.check_first, sum = "number|function",
}

---@type fun(self: any): perfbpf.Metrics
local check_self = check.instance_of(Metrics, "metrics")

---@param source any
---@return any
local function current(source)
  if type(source) == "function" then
    return core.call_script(source)
  end
  return source
end

---@param output perfbpf.report.Exposition
---@param metric perfbpf.report.Metric
---@param field string?
---@return perfbpf.report.Family
local function family_of(output, metric, field)
  local name = exposition.identifier(metric.name .. (field and "_" .. field or ""))
  local help = metric.help or ""
  if not help:find("%S") then
    help = name:gsub("_", " ")
  end
  return output:family(name .. (metric.kind == "counter" and "_total" or ""), metric.kind, help)
end

---@param output perfbpf.report.Exposition
---@param metric perfbpf.report.Metric
---@param labels string
---@param value any a number, or a struct, whose numbers each make a metric
local function add_value(output, metric, labels, value)
  if type(value) ~= "table" then
    check.type(value, ("metrics: a value of '%s'"):format(metric.name), "number")
    exposition.add(family_of(output, metric), "", labels, value * (metric.scale or 1))
    return
  end
  local fields = entries.fields(value)
  for _, field in ipairs(suggest.keys(fields)) do
    if type(fields[field]) == "number" then
      local scaled = fields[field] * (metric.scale or 1)
      exposition.add(family_of(output, metric, field), "", labels, scaled)
    end
  end
end

--- An aggregation's rows, each with its keys as `labels`. A stack is its frames, the outermost first.
---@param aggregation table
---@param metric perfbpf.report.Metric
---@return table[]
local function labelled_rows(aggregation, metric)
  if (aggregation.kind == "hist") ~= (metric.kind == "histogram") then
    check.raise("metrics: '%s' is a pb.%s; add it with %s", metric.name, aggregation.kind,
      aggregation.kind == "hist" and "metrics:histogram" or "metrics:counter or metrics:gauge")
  end
  local rows, names = aggregation:rows(), aggregation.keys or {}
  for _, row in ipairs(rows) do
    row.labels = {}
    for index, key in ipairs(row) do
      local name = #row == 1 and (metric.label or names[1] or "key") or names[index] or "key" .. index
      local frames = {}
      for depth, frame in ipairs(type(key) == "table" and key or {}) do
        frames[#key + 1 - depth] = frame
      end
      row.labels[name] = type(key) == "table" and table.concat(frames, ";") or key
    end
  end
  return rows
end

---@param output perfbpf.report.Exposition
---@param metric perfbpf.report.Metric
---@param shared table<string, any>
local function add_values(output, metric, shared)
  local source, own = current(metric.source), metric.labels or {}
  if type(source) == "number" then
    add_value(output, metric, exposition.labels(shared, own), source)
    return
  elseif entries.is_aggregation(source) then
    for _, row in ipairs(labelled_rows(source, metric)) do
      add_value(output, metric, exposition.labels(shared, own, row.labels), row.value)
    end
    return
  end
  for key, value in entries.of(source, ("metrics: the source of '%s'"):format(metric.name)) do
    local labels = type(key) == "table" and entries.fields(key) or { [metric.label or "key"] = key }
    add_value(output, metric, exposition.labels(shared, own, labels), value)
  end
end

--- One histogram of a metric. Each bucket holds the values up to its bound that no earlier one does.
---@class perfbpf.report.Bounded
---@field [integer] { bound: integer, count: integer }
---@field labels table<string, any>
---@field total integer
---@field sum number

local EMPTY_SERIES = { labels = {}, name = "", buckets = {}, total = 0 }

---@param source any
---@param metric perfbpf.report.Metric
---@return perfbpf.report.Bounded[]
local function bounded_series(source, metric)
  local all = histogram.new(source, { bucket = metric.bucket, first = metric.first }).series
  local sum, list = check.type(current(metric.sum or (0 / 0)), "metrics: sum", "number"), {}
  for index, series in ipairs(all[1] and all or { EMPTY_SERIES }) do
    if metric.sum and series.name ~= "" then
      check.raise("metrics: '%s' has a struct key, so one sum cannot describe it", metric.name)
    end
    list[index] = { labels = series.labels, total = series.total, sum = sum }
    for bucket = 0, math.min(select(2, histogram.span(series)), 62) do
      table.insert(list[index], { bound = (2 << bucket) - 1, count = series.buckets[bucket] or 0 })
    end
  end
  return list
end

--- Prometheus adds histograms up by their bounds, so every key gets all that any has.
---@param aggregation table
---@param metric perfbpf.report.Metric
---@return perfbpf.report.Bounded[]
local function bounded_rows(aggregation, metric)
  local rows, bounds, list = labelled_rows(aggregation, metric), {}, {}
  local is_listed = { [math.maxinteger] = true } -- the open end, which is +Inf
  for _, row in ipairs(rows) do
    row.counts = {}
    for _, bucket in ipairs(row.value.buckets) do
      bounds[#bounds + 1] = not is_listed[bucket.high] and bucket.high - 1 or nil
      is_listed[bucket.high], row.counts[bucket.high - 1] = true, bucket.count
    end
  end
  table.sort(bounds)
  for index, row in ipairs(rows) do
    list[index] = { labels = row.labels, total = row.value.count, sum = row.value.sum }
    for position, bound in ipairs(bounds) do
      list[index][position] = { bound = bound, count = row.counts[bound] or 0 }
    end
  end
  return list
end

---@param output perfbpf.report.Exposition
---@param metric perfbpf.report.Metric
---@param shared table<string, any>
local function add_histogram(output, metric, shared)
  local family, scale, source = family_of(output, metric), metric.scale or 1, current(metric.source)
  local read = entries.is_aggregation(source) and bounded_rows or bounded_series
  for _, series in ipairs(read(source, metric)) do
    local function labels(bound)
      return exposition.labels(shared, metric.labels or {}, series.labels, { le = bound })
    end
    local count = 0
    for _, bucket in ipairs(series) do
      count = count + bucket.count
      local bound = bucket.bound
      bound = scale == 1 and bound or assert(tonumber(("%.15g"):format(bound * (scale + 0.0))))
      exposition.add(family, "_bucket", labels(exposition.number(bound)), count)
    end
    exposition.add(family, "_bucket", labels("+Inf"), series.total)
    exposition.add(family, "_sum", labels(nil), series.sum * scale)
    exposition.add(family, "_count", labels(nil), series.total)
  end
end

---@param self perfbpf.Metrics
---@param kind "counter"|"gauge"|"histogram"
---@param name string
---@param source any
---@param options table?
---@return perfbpf.Metrics
local function register(self, kind, name, source, options)
  local what, is_histogram = "metrics:" .. kind, kind == "histogram"
  check_self(self)
  if check.type(name, what .. ": name", "string") == "" then
    check.raise("%s: name must not be empty", what)
  end
  check.type(source, what .. ": source", (is_histogram and "" or "number|") .. "table|function")
  local metric = check.options(options, what, is_histogram and HISTOGRAM_RULES or VALUE_RULES)
  metric.name = self.prefix .. (kind == "counter" and name:gsub("_total$", "") or name)
  metric.kind, metric.source = kind, source
  self.list[#self.list + 1] = metric
  return self
end

--- Adds a counter, a value that only grows. Its name ends in `_total`. A map, an aggregation or a table gives
--- one sample for each key. A struct key gives one label for each field, and a struct value gives one metric
--- for each field.
---@param name string
---@param source number|table|function a number, a map, an aggregation, a table, or a function that returns
--- one of those
---@param options? perfbpf.MetricOptions
---@return perfbpf.Metrics self
function Metrics:counter(name, source, options)
  return register(self, "counter", name, source, options)
end

--- Adds a gauge, a value that may go up or down. It takes the same sources as `metrics:counter`.
---@param name string
---@param source number|table|function
---@param options? perfbpf.MetricOptions
---@return perfbpf.Metrics self
function Metrics:gauge(name, source, options)
  return register(self, "gauge", name, source, options)
end

--- Adds a histogram: the buckets of a `pb.hist`, or log2 buckets from anything that `pb.histogram` takes.
---@param name string
---@param source table|function
---@param options? perfbpf.MetricOptions
---@return perfbpf.Metrics self
function Metrics:histogram(name, source, options)
  return register(self, "histogram", name, source, options)
end

--- Adds event counts as the counter `events_total`, with the label `event`.
---@param source table a `Set`, a `Link`, the result of `pb.stat` or `pb.funcstat`, or a table of counts
---@param options? perfbpf.MetricOptions
---@return perfbpf.Metrics self
function Metrics:counts(source, options)
  check_self(self)
  check.type(source, "metrics:counts: source", "table")
  options = check.options(options, "metrics:counts", VALUE_RULES)
  options.label, options.help = options.label or "event", options.help or "Perf event counts."
  return register(self, "counter", "events", function()
    if type(source.read) == "function" then
      return without_metrics(assert(source:read()))
    end
    return type(source.counts) == "table" and source.counts or without_metrics(source)
  end, options)
end

--- The current values, in Prometheus's text format.
---@return string
function Metrics:text()
  local output = exposition.new()
  for _, metric in ipairs(check_self(self).list) do
    local add = metric.kind == "histogram" and add_histogram or add_values
    add(output, metric, self.labels)
  end
  return output:text()
end

--- Writes the current values. The file is replaced atomically, as node_exporter's textfile
--- collector requires.
---@param path string
---@return true?, string?, integer?
function Metrics:save(path)
  check_self(self)
  return core.replace_file(check.text(path, "metrics:save: path"), self:text())
end

---@param self perfbpf.Metrics
---@return string
function Metrics.__tostring(self)
  local lines = self:text():gsub("\n$", ""):gsub("[^\n]+", text.printable)
  return #self.list == 0 and "# no metrics yet" or lines
end

handle.enclose(Metrics)

--- Makes an empty collection of metrics for Prometheus.
---@param options? perfbpf.MetricsOptions
---@return perfbpf.Metrics
function metrics.metrics(options)
  options = check.options(options, "metrics", { prefix = "string", labels = check_labels })
  local prefix = options.prefix or "perfbpf"
  return setmetatable({
    prefix = prefix == "" and "" or prefix .. "_", labels = options.labels or {}, list = {},
  }, Metrics)
end

return metrics
