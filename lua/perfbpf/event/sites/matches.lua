-- What all globs of probes share: their limit, the refusal of one that matches nothing, and the note on
-- what one leaves out.
local errno = require "perfbpf.util.errno"
local format = require "perfbpf.util.format"
local glob = require "perfbpf.event.glob"
local suggest = require "perfbpf.util.suggest"
local text = require "perfbpf.util.text"

local matches = {}

matches.MOST_SITES = 10000

local MOST_NAMED, MOST_REASONS = 8, 6

--- One name that a glob matches.
---@class perfbpf.event.Match
---@field name string what follows the file, or the kind, in its probe's name
---@field aliases? string[] other matching names of the same code

---@class perfbpf.event.Omission
---@field name string
---@field reason string

---@param count integer
---@return nil, string, integer
function matches.refuse_many(count)
  return nil, ("it matches at least %d sites, and a glob may have %d; narrow it")
    :format(count, matches.MOST_SITES), errno.E2BIG
end

--- The end of a refusal: the names nearest to what a pattern spells out.
---@param pattern string
---@param names string[]
---@return string hint starts with "; ", or is empty
function matches.hint(pattern, names)
  local spelt, is_like = pattern:gsub("[*?]", ""), glob.compile("*" .. pattern .. "*")
  for _, name in ipairs(names) do
    if is_like(name) then
      return "; " .. suggest.phrase { name }
    end
  end
  if pattern:find("^[^*]+%*$") then -- a misspelt beginning is far from any whole name
    local beginnings = {}
    for _, name in ipairs(names) do
      beginnings[name:sub(1, #spelt) .. "*"] = true
    end
    return suggest.hint(pattern, suggest.keys(beginnings))
  end
  return suggest.hint(spelt, names)
end

---@param pattern string
---@param names string[] of which it matches none
---@param what string such as "raw tracepoint"
---@return nil, string, integer
function matches.refuse_none(pattern, names, what)
  return nil, ("no %s matches '%s'%s"):format(what, pattern, matches.hint(pattern, names)), errno.ENOENT
end

--- The names that a pattern matches, sorted, and each once.
---@param pattern string
---@param names string[]
---@param what string such as "raw tracepoint"
---@return string[]?, string?, integer?
function matches.select(pattern, names, what)
  local is_match, found = glob.compile_symbol(pattern), {}
  for _, name in ipairs(names) do
    if is_match(name) then
      found[name] = true
    end
  end
  local sorted = suggest.keys(found)
  if not sorted[1] then
    return matches.refuse_none(pattern, names, what)
  elseif #sorted > matches.MOST_SITES then
    return matches.refuse_many(#sorted)
  end
  return sorted
end

--- The names, by their reasons.
---@param omissions perfbpf.event.Omission[]
---@return string
function matches.describe(omissions)
  local reasons, names_of, others = {}, {}, {}
  for _, omission in ipairs(omissions) do
    local reason = omission.reason
    if not names_of[reason] and #reasons < MOST_REASONS then
      reasons[#reasons + 1], names_of[reason] = reason, {}
    end
    table.insert(names_of[reason] or others, omission.name)
  end
  local parts = {}
  for index, reason in ipairs(reasons) do
    parts[index] = ("%s (%s)"):format(format.some_of(names_of[reason], MOST_NAMED), reason)
  end
  if others[1] then
    parts[#parts + 1] = format.some_of(others, MOST_NAMED) .. " (probe one by its name to see why)"
  end
  return table.concat(parts, "; ")
end

--- The one note on all that a glob leaves out.
---@param written string the probe's whole name
---@param omissions perfbpf.event.Omission[]
---@return string? sentence nil if there are none
function matches.note(written, omissions)
  return omissions[1] and text.printable(("%s leaves out %s"):format(written, matches.describe(omissions)))
end

return matches
