-- Event strings: splits one, resolves each member, and applies its group.
local PROBE_KINDS = require "perfbpf.event.probe_kinds"
local check = require "perfbpf.util.check"
local errno = require "perfbpf.util.errno"
local grammar = require "perfbpf.event.grammar"
local modifiers = require "perfbpf.event.modifiers"
local resolve = require "perfbpf.event.resolve"

local text = {}

local LONGEST_STRING = 64 * 1024

---@param written string
---@param problem string?
---@return nil, string, integer
local function malformed(written, problem)
  return nil, ("event %s: %s"):format(check.describe(written), problem), errno.EINVAL
end

--- Its own events, or else those of the metrics that it names.
---@param member perfbpf.event.Member
---@param inherited perfbpf.event.Modifiers the group's
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec[]?, string?, integer?
local function find_specs(member, inherited, context)
  local found, message, code = resolve.member(member, context)
  if found then
    for _, spec in ipairs(found.specs) do
      modifiers.apply(spec, found.modifiers, inherited)
      inherited = modifiers.for_followers(inherited)
    end
    return found.specs
  end
  local is_unknown = not code or code == errno.ENOENT and member.terms
  if context.options.metrics and is_unknown then
    local operands, problem = require("perfbpf.event.metrics").expand(member, inherited, context)
    if problem then
      return malformed(member.text, problem)
    elseif operands then
      return operands
    end
  end
  if code then
    return nil, message, code
  end
  return nil, require("perfbpf.event.unknown").explain(member, message, context), errno.ENOENT
end

---@param member perfbpf.event.Member
---@param inherited perfbpf.event.Modifiers the group's
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec[]?, string?, integer?
local function expand_member(member, inherited, context)
  local list, message, code = find_specs(member, inherited, context)
  if not list and context.options.keep_going then
    return { { name = member.text, error = message, errno = code, variants = {}, given = {} } }
  end
  return list, message, code
end

---@param item perfbpf.event.Item
---@param list perfbpf.event.Spec[] receives the item's events
---@param context perfbpf.event.Context
---@return true?, string?, integer?
local function expand_item(item, list, context)
  local inherited, problem = modifiers.parse(item.modifiers or "")
  if not inherited then
    return malformed("{...}:" .. item.modifiers, problem)
  end
  local group = item.is_group and context:new_group() or nil
  for _, member in ipairs(item.members) do
    local found, message, code = expand_member(member, inherited, context)
    if not found then
      return nil, message, code
    end
    local is_counted, excess, excess_code = context:count(#found)
    if not is_counted then
      return nil, excess, excess_code
    end
    for _, spec in ipairs(found) do
      spec.group = spec.kind ~= "tool" and group or nil
      list[#list + 1] = spec
    end
    if group and found[1].attr then -- the group has its leader now
      inherited = modifiers.for_followers(inherited)
    end
  end
  return true
end

---@param written string
---@param context perfbpf.event.Context
---@return perfbpf.event.Spec[]? specs
---@return string? message
---@return integer? errno
function text.expand(written, context)
  if #written > LONGEST_STRING then
    local message = "an event string of %d bytes is over the limit of 64 KiB; pass a list instead"
    return nil, message:format(#written), errno.E2BIG
  elseif written:find("\0", 1, true) then
    return malformed(written, "it holds a NUL byte")
  end
  local parsers = context.options.parsers or {}
  local items, problem = grammar.split(written, function(word)
    local kind = PROBE_KINDS[word]
    return kind ~= nil or parsers[word] ~= nil, kind ~= nil and not kind.in_kernel
  end)
  if not items then
    return malformed(written, problem)
  end
  local list = {}
  for _, item in ipairs(items) do
    local expanded, message, code = expand_item(item, list, context)
    if not expanded then
      return nil, message, code
    end
  end
  return list
end

return text
