-- The forms that events take in Lua: strings, attrs, tables of fields, and lists of all these.
local abi = require "perfbpf.event.abi"
local check = require "perfbpf.util.check"
local core = require "perfbpf.native"
local event_text = require "perfbpf.event.text"
local specs = require "perfbpf.event.spec"

local forms = {}

local DEEPEST_NESTING = 16

-- Fields that share their storage, by the union that holds them.
local UNIONS = {
  sample_period = "period", sample_freq = "period",
  wakeup_events = "wakeup", wakeup_watermark = "wakeup",
  config1 = "config1", bp_addr = "config1", kprobe_func = "config1", uprobe_path = "config1",
  config2 = "config2", bp_len = "config2", kprobe_addr = "config2", probe_offset = "config2",
}

-- Bits that say how to read a union, and so belong to whoever set it.
local SELECTORS = { freq = "period", watermark = "wakeup" }

-- The kernel takes these from a group's leader for the whole group, and refuses them on a member.
local LEADER_ONLY = { pinned = true, exclusive = true }

---@class perfbpf.event.Table
---@field items any[]
---@field fields string[] in the order in which to set them
---@field values table<string, any>
---@field name? string
---@field group? boolean

--- Setting a period or a frequency changes `freq`, so an explicit `freq` must come after both.
---@param a string
---@param b string
---@return boolean
local function setting_order(a, b)
  return a ~= "freq" and (b == "freq" or a < b)
end

--- `type` may also be any PMU's name in sysfs.
---@param value any
---@param context perfbpf.event.Context
---@return any
local function type_number(value, context)
  if type(value) ~= "string" or abi.TYPE[value] then
    return value
  end
  local pmu = require("perfbpf.event.sysfs").find(value, context)
  return pmu and pmu.type or value
end

--- Checks every field, even if no member comes to use it.
---@param parts perfbpf.event.Table
local function check_fields(parts)
  local scratch, users = core.attr(), {}
  table.sort(parts.fields, setting_order)
  for _, field in ipairs(parts.fields) do
    scratch[field] = parts.values[field]
    local union = UNIONS[field] or field
    if users[union] then
      check.raise("%s and %s share one place in the attr: give only one", users[union], field)
    end
    users[union] = field
  end
end

---@param given table
---@param context perfbpf.event.Context
---@return perfbpf.event.Table
local function take_apart(given, context)
  local parts = { items = {}, fields = {}, values = {} }
  for key, value in pairs(given) do
    if key == "name" then
      parts.name = check.text(value, "an event's name")
    elseif key == "group" then
      parts.group = check.type(value, "group", "boolean")
    elseif type(key) == "string" then
      table.insert(parts.fields, key)
      parts.values[key] = value
    else
      parts.items[key] = value
    end
  end
  parts.values.type = type_number(parts.values.type, context)
  check.list(parts.items, "a list of events")
  check_fields(parts)
  return parts
end

---@param spec perfbpf.event.Spec
---@return table<string, boolean> places the fields and unions that the event itself has set
local function places_taken(spec)
  local places = {}
  for field in pairs(spec.given) do
    places[UNIONS[field] or field] = true
  end
  return places
end

---@param spec perfbpf.event.Spec
---@param parts perfbpf.event.Table
---@param overrides boolean whether the table wins over what the event itself says
---@param is_follower boolean
local function apply_fields(spec, parts, overrides, is_follower)
  local taken = overrides and {} or places_taken(spec)
  for _, field in ipairs(parts.fields) do
    local yields = taken[UNIONS[field] or field] or taken[SELECTORS[field]]
    if not yields and not (is_follower and LEADER_ONLY[field]) then
      specs.set(spec, field, parts.values[field])
    end
  end
  if spec.sample_bits then
    specs.add_samples(spec)
  end
end

---@param attr perfbpf.Attr
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec
local function spec_of(attr, context)
  local spec = require("perfbpf.event.describe").spec_of(attr, context)
  spec.is_unnamed = true
  return spec
end

--- A table may supply what identifies its members, as in `{ { config = 1 }, type = "software" }`.
---@param spec perfbpf.event.Spec
---@param former_type integer
---@param context perfbpf.event.Context
local function describe_again(spec, former_type, context)
  if spec.is_unnamed or spec.attr.type ~= former_type then
    local fresh = spec_of(spec.attr, context)
    spec.kind, spec.variants, spec.notes = fresh.kind, fresh.variants, fresh.notes
    spec.on_one_core_type = fresh.on_one_core_type
    spec.name, spec.tracepoint = spec.is_unnamed and fresh.name or spec.name, fresh.tracepoint
  end
end

---@param list perfbpf.event.Spec[]
---@param parts perfbpf.event.Table
---@param context perfbpf.event.Context
local function apply_table(list, parts, context)
  local is_one_event = #parts.items == 1 and type(parts.items[1]) ~= "table" and #list == 1
  local group, led = parts.group and context:new_group(), {}
  for _, spec in ipairs(list) do
    if spec.kind ~= "tool" and parts.group ~= nil then
      spec.group = group or spec.group
    end
    if parts.fields[1] and spec.attr then
      local type = spec.attr.type
      apply_fields(spec, parts, is_one_event and not group, led[spec.group] == true)
      led[spec.group or false] = spec.group ~= nil
      describe_again(spec, type, context)
    elseif parts.fields[1] then
      specs.check_takes_fields(spec)
    end
  end
end

---@param parts perfbpf.event.Table
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec
local function from_fields(parts, context)
  local attr = core.attr()
  for _, field in ipairs(parts.fields) do
    attr[field] = parts.values[field]
  end
  local spec = spec_of(attr, context)
  spec.given, spec.is_from_fields = {}, true
  for _, field in ipairs(parts.fields) do
    spec.given[field] = true
  end
  return spec
end

local expand

---@param given table
---@param context perfbpf.event.Context
---@param depth integer
---@return perfbpf.event.Spec[]?, string?, integer?
local function expand_table(given, context, depth)
  if depth > DEEPEST_NESTING then
    check.raise("a list of events nests more than %d deep, or contains itself", DEEPEST_NESTING)
  end
  local parts, list = take_apart(given, context), {}
  for _, item in ipairs(parts.items) do
    local members, message, code = expand(item, context, depth + 1)
    if not members then
      return nil, message, code
    end
    table.move(members, 1, #members, #list + 1, list)
  end
  apply_table(list, parts, context)
  list[1] = list[1] or from_fields(parts, context)
  if parts.name and list[1].is_operand then
    check.raise("name = %s fits an event; a metric keeps its own", check.describe(parts.name))
  elseif parts.name and #list > 1 then
    check.raise("name = %s fits one event, but there are %d", check.describe(parts.name), #list)
  end
  if parts.name then
    list[1].name, list[1].is_unnamed = parts.name, nil
  end
  return list
end

---@param given any
---@param context perfbpf.event.Context
---@param depth integer
---@return perfbpf.event.Spec[]?, string?, integer?
function expand(given, context, depth)
  if type(given) == "string" then
    return event_text.expand(given, context)
  end
  local is_counted, message, code = context:count(1)
  if not is_counted then
    return nil, message, code
  elseif core.is_attr(given) then
    return { spec_of(given:clone(), context) }
  elseif math.type(given) == "integer" then
    check.raise('an event cannot be a bare number: write a raw code as "r%x"', given)
  elseif check.describe(given) ~= "table" then
    check.wrong_type(given, "an event", "a string, a table or an attr")
  end
  return expand_table(given, context, depth)
end

---@param events any
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec[]? specs
---@return string? message
---@return integer? errno
function forms.expand(events, context)
  return expand(events, context, 1)
end

return forms
