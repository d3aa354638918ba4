-- Every row of the reference tables, which perf and the vendors' own data produced.
local core = require "perfbpf.native"
local events = require "spec.event.support"
local needs = require "spec.support.needs"

local TREES = { ["GenuineIntel-6-5E-3"] = "skylake", ["AuthenticAMD-25-1-1"] = "zen" }

--- The rows of a table, and also the comments that hold rows for several PMUs.
local function rows_of(name)
  local rows = {}
  for line in io.lines(needs.shared_data(name)) do
    if not line:find("^#") or line:find("\t.* | ") then
      rows[#rows + 1] = {}
      for cell in line:gsub("^# ", ""):gmatch("[^\t]+") do
        table.insert(rows[#rows], cell)
      end
    end
  end
  assert(#rows > 20, name .. " has too few rows")
  return rows
end

--- A row's "key=value" pairs as `events.encoding` would show them.
local function expected_encoding(text)
  local variants = {}
  for pairs_text in text:gmatch("[^|]+") do
    local attr = core.attr()
    for key, value in pairs_text:gmatch("([%w_]+)=(%w+)") do
      attr[key] = type(attr[key]) == "boolean" or tonumber(value)
    end
    variants[#variants + 1] = events.show(attr)
  end
  return text == "error" and "refused" or table.concat(variants, " | ")
end

local function check_row(name, expected)
  assert.equal(expected_encoding(expected), (events.encoding(name):gsub("^(refused):.*", "%1")), name)
end

--- Runs `cases[cpuid] = { force =, { name, expected }, ... }`, ignoring types.
local function check_vendor_rows(cases, path)
  for cpuid, rows in pairs(cases) do
    local environment = ("%s PERF_CPUID=%s LIBPFM_FORCE_PMU=%s SYSFS_PATH=%s")
      :format(path, cpuid, rows.force, needs.shared_data("sysfs/" .. TREES[cpuid]))
    local encodings = events.encodings_under(environment, events.column(rows, 1))
    assert.equal(#rows, #encodings)
    for index, row in ipairs(rows) do
      for variant in encodings[index]:gmatch("[^|]+") do
        assert.equal(expected_encoding(row[2]), variant:match("^ ?(.-) type=") or variant, row[1])
      end
    end
  end
end

local function vendor_cases(spell)
  needs.that(select(2, core.uname()) == "x86_64", "the tables for x86")
  local cases = {}
  for _, row in ipairs(rows_of("vendor-events.tsv")) do
    local name = spell(row[3], row[5])
    cases[row[1]] = cases[row[1]] or { force = row[2] }
    table.insert(cases[row[1]], name and { name, row[4] } or nil)
  end
  return cases
end

describe("the reference data", function()
  it("holds for perf's own names", function()
    local _ <close> = events.sysfs(needs.shared_data("sysfs/zen"))
    for _, row in ipairs(rows_of("perf-names.tsv")) do
      check_row(row[1], row[2])
    end
  end)

  it("holds for each sysfs tree", function()
    for _, row in ipairs(rows_of("sysfs-names.tsv")) do
      local _ <close> = events.sysfs(needs.shared_data("sysfs/" .. row[1]))
      check_row(row[2], row[3])
    end
  end)

  it("holds for vendor names, through perf", function()
    needs.program("perf")
    check_vendor_rows(vendor_cases(function(name) return name end), "")
  end)

  it("holds without perf, wherever libpfm4 agrees with the vendor", function()
    needs.that(core.has_libpfm(), "libpfm4")
    check_vendor_rows(vendor_cases(function(name, agreement)
      local spelling = agreement:match("libpfm4%[(.*)%]=same")
      return agreement:find("libpfm4=same") and name or spelling and spelling .. (name:match(":p+$") or "")
    end), "PATH=/none")
  end)
end)
