-- Reads what perf prints, in the forms that perf 5.10 to 7 have used.
local perf_output = {}

---@class perfbpf.event.Listed
---@field name string
---@field description string
---@field pmu? string for a row of like boxes, one of them or the name that they share
---@field unit? string the PMU as the vendor's table names it
---@field terms? string nil where perf lists no encoding
---@field exact_terms? string|false from `config_terms`, once asked
---@field formula? string a metric's
---@field threshold? string a formula that is true when the metric deserves a look
---@field scale_unit? string what to multiply the metric by, and then its unit, as in "100%"
---@field groups? string those that the metric is in, each followed by ";"
---@field members? string likewise the metrics of a group, which is an entry too

local NAME = "[%w_][%w_.-]*"

--- `body` is what stands indented under a name: "[description]", then "pmu/terms/" or "[formula]".
---@param heading string
---@param body string
---@return perfbpf.event.Listed?
local function entry_of_text(heading, body)
  local pmu, name = heading:match("^  (" .. NAME .. ")/(" .. NAME .. ")/")
  if not name then
    name, pmu = heading:match("^  (" .. NAME .. ")%f[%s\0]"), heading:match(" OR (" .. NAME .. ")/")
  end
  if not name then
    return nil
  end
  body = body:gsub("%s+", " ")
  -- Long terms may be wrapped after a comma.
  local before, encoded_on, terms =
    body:gsub("(=%w+,) ", "%1"):match("^(.*) (" .. NAME .. ")/(%S*)/ ?$")
  if terms then
    local description = before:match("%[(.*)%]") or ""
    local unit = description:match("Unit: ([%w_]+)")
    return { name = name, description = description, pmu = encoded_on, unit = unit, terms = terms }
  end
  local description, formula = body:match("^ %[(.*)%] %[([^][]*)%] ?$")
  description = description or body:match("%[(.*)%]") or ""
  if formula then
    pmu = description:match("Unit: ([%w_]+)")
  end
  return { name = name, description = description, pmu = pmu, formula = formula }
end

--- Reads `perf list --details`.
---@param output string
---@return perfbpf.event.Listed[]
function perf_output.text_listing(output)
  local entries, heading, body, topic = {}, "", {}, nil
  for line in (output .. "\n."):gmatch("[^\n]+") do
    if line:find("^   ") then
      body[#body + 1] = line
    else
      local entry = entry_of_text(heading, table.concat(body))
      if entry and entry.formula and topic ~= "Metrics" then
        entry.groups = topic
      end
      entries[#entries + 1] = entry
      heading, body, topic = line, {}, line:match("^(%S.*):$") or topic
    end
  end
  return entries
end

-- perf escapes nothing else. The quote stands aside as \1, so that every one left ends a string.
local ESCAPES = { n = " ", r = " ", ["\\"] = "\\", ['"'] = "\1" }

---@param fields table<string, string>
---@return perfbpf.event.Listed?
local function entry_of_json(fields)
  local description = (fields.BriefDescription or ""):gsub("%s+", " "):gsub("\1", '"')
  if fields.MetricName then
    return {
      name = fields.MetricName:gsub("%s", ""), description = description, pmu = fields.Unit,
      formula = fields.MetricExpr, threshold = fields.MetricThreshold, scale_unit = fields.ScaleUnit,
      groups = fields.MetricGroup,
    }
  end
  local written = fields.EventName or ""
  local name = written:match("^" .. NAME .. "/(" .. NAME .. ")/$") or written:match("^" .. NAME .. "$")
  local pmu, terms = (fields.Encoding or ""):match("^(" .. NAME .. ")/(.*)/$")
  return name and {
    name = name, description = description, pmu = pmu or fields.Unit, unit = fields.Unit, terms = terms,
  }
end

--- Reads `perf list --json`, which is a list of objects that hold only strings.
---@param output string
---@return perfbpf.event.Listed[]? nil if it is anything else, or is cut short
function perf_output.json_listing(output)
  output = output:gsub("\\(.)", ESCAPES)
  local entries, position = {}, output:match("^%s*%[()")
  while position and not output:find("^%s*%]%s*$", position) do
    local fields = {}
    position = output:match("^[%s,]*{()", position)
    while position and not output:find("^%s*}", position) do
      local key, value
      key, value, position = output:match('^[%s,]*"([^"]*)"%s*:%s*"([^"]*)"()', position)
      fields[key or ""] = value
    end
    position = position and output:match("}()", position)
    entries[#entries + 1] = entry_of_json(fields)
  end
  return position and entries
end

--- Reads the formulas that `perf stat -v -M` shows.
---@param output string
---@return table<string, string> by the metrics' names
function perf_output.shown_formulas(output)
  local formulas = {}
  for formula, name in ("\n" .. output):gmatch("\nmetric expr ([^\n]*) for ([^\n]*)") do
    formulas[name:gsub("%s", "")] = formula
  end
  return formulas
end

--- Gives a listed metric to each core type that has a formula for it. A metric of no one type stays as it
--- is: perf 7 lists it with no such unit, and earlier ones show no formula for it.
---@param entries perfbpf.event.Listed[]
---@param types { pmu: string, formulas: table<string, string> }[]
---@return perfbpf.event.Listed[]
function perf_output.for_each_core_type(entries, types)
  local names_types, list = false, {}
  for _, entry in ipairs(entries) do
    names_types = names_types or entry.pmu ~= nil
  end
  for _, entry in ipairs(entries) do
    local before, may_have_type = #list, not names_types or (entry.pmu or ""):find("^cpu_")
    for _, type in ipairs(types) do
      local formula = may_have_type and type.formulas[entry.name]
      local is_as_listed = formula == entry.formula and (entry.pmu or type.pmu) == type.pmu
      if formula then
        list[#list + 1] = {
          name = entry.name, description = entry.description, pmu = type.pmu, formula = formula,
          threshold = is_as_listed and entry.threshold or nil, scale_unit = entry.scale_unit,
          groups = entry.groups,
        }
      end
    end
    if #list == before then
      list[#list + 1] = entry
    end
  end
  return list
end

---@param list string in which each item is followed by ";"
---@param item string
---@return string
local function with_item(list, item)
  return (";" .. list):find(";" .. item .. ";", 1, true) and list or list .. item .. ";"
end

--- perf lists a metric once for each of its groups. This gives each metric once, and then the groups.
---@param entries perfbpf.event.Listed[]
---@return perfbpf.event.Listed[]
function perf_output.with_groups(entries)
  local metrics, groups, by_key, by_name = {}, {}, {}, {}
  for _, entry in ipairs(entries) do
    local key, listed_under = entry.name .. "/" .. (entry.pmu or ""), entry.groups or ""
    if entry.formula and not by_key[key] then
      metrics[#metrics + 1], by_key[key], entry.groups = entry, entry, ""
    end
    if by_key[key] then
      by_key[key].threshold = by_key[key].threshold or entry.threshold
    end
    for name in listed_under:gmatch(NAME) do
      if not by_name[name] then
        by_name[name] = { name = name, description = "", members = "" }
        groups[#groups + 1] = by_name[name]
      end
      if by_key[key] then
        by_key[key].groups = with_item(by_key[key].groups, name)
        by_name[name].members = with_item(by_name[name].members, entry.name)
      end
    end
  end
  return table.move(groups, 1, #groups, #metrics + 1, metrics)
end

--- Finds an event's encoding in the output of `perf stat -vv`.
---@param output string
---@param pmu_type integer
---@return string? terms
function perf_output.opened_terms(output, pmu_type)
  -- Where perf says this, it may also try other events while it is halfway through printing ours.
  local resolved = output:match("after resolving event: " .. NAME .. "/(%S*)/")
  if resolved then
    return resolved
  end
  for attr in output:gmatch("perf_event_attr:(.-)%-%-%-") do
    if attr:match("\n%s*type%s+(%d+)") == tostring(pmu_type) and attr:find("\n%s*config%s+0x") then
      local terms = {}
      for field, value in attr:gmatch("(config%d?)[ }]+(0x%x+)") do
        terms[#terms + 1] = field .. "=" .. value
      end
      return table.concat(terms, ",")
    end
  end
  return nil
end

return perf_output
