-- Splits an event string into groups and members. Every scan moves forward, so the time is linear.
--
--   list   = item { "," item }
--   item   = member | [ name ] "{" member { "," member } "}" [ ":" modifiers ]
--   member = head [ "/" terms "/" [ modifiers ] ]
local grammar = {}

---@class perfbpf.event.Member
---@field text string as written, trimmed
---@field head string what precedes the terms
---@field terms? string what lies between the slashes
---@field tail? string what follows them
---@field probe_kind? string if it is a probe
---@field is_perfs? boolean perf wrote it, in a formula, and so its terms mean what they mean to perf

--- Tells whether a word, followed by a colon, starts a probe, and whether a file comes next.
---@alias perfbpf.event.ProbeTest fun(word: string): boolean, boolean

---@class perfbpf.event.Item
---@field members perfbpf.event.Member[]
---@field is_group? boolean
---@field modifiers? string the group's

local NESTING = {
  ["("] = 1, [")"] = -1, ["<"] = 1, [">"] = -1, ["["] = 1, ["]"] = -1, ["{"] = 1, ["}"] = -1,
}

---@param text string
---@return string
function grammar.trim(text)
  local first = text:find("%S")
  return first and text:match(".*%S", first) or ""
end

--- Finds the next character of a set, outside single quotes.
---@param text string
---@param set string such as "[/']"; it must include the quote
---@param position integer
---@return integer?
function grammar.find_unquoted(text, set, position)
  local found = text:find(set, position)
  while found and text:sub(found, found) == "'" do
    local closing = text:find("'", found + 1, true)
    found = closing and text:find(set, closing + 1)
  end
  return found
end

--- A probe's file may hold anything up to its colon, and its function may hold commas within brackets, as
--- in C++, Rust and Go, or an operator, or the arrow before a return type.
---@param text string
---@param position integer after the colon of its kind
---@param has_file boolean
---@return integer stop
local function skip_probe(text, position, has_file)
  local depth = 0
  local stop = has_file and text:find(":", position, true) or position ---@type integer?
  while true do
    stop = text:find("[][,{}()<>]", stop)
    if not stop then
      return #text + 1
    end
    local character = text:sub(stop, stop)
    local operator = text:sub(math.max(1, stop - 8), stop - 1) == "operator"
      and (text:match("^[<>=]+", stop) or text:match("^,%f[(]", stop))
      or text:match("^%-(>)", stop - 1)
    if not operator and depth == 0 and (character == "," or character == "}") then
      return stop
    end
    depth = math.max(0, depth + (not operator and NESTING[character] or 0))
    stop = stop + #(operator or character)
  end
end

---@param text string
---@param position integer
---@param is_probe perfbpf.event.ProbeTest
---@return perfbpf.event.Member? member
---@return integer|string stop the position after it, or what is wrong
local function read_member(text, position, is_probe)
  local prefix = (text:match("^([%a_]+)%s*:", position) or ""):lower()
  local is_one, has_file = is_probe(prefix)
  if is_one then
    local stop = skip_probe(text, text:find(":", position, true) + 1, has_file)
    local written = grammar.trim(text:sub(position, stop - 1))
    return { text = written, head = prefix .. written:match(":.*"), probe_kind = prefix }, stop
  end
  local stop = text:find("[,{}/]", position) or #text + 1
  if prefix == "mem" and text:find("^/%s*%d", stop) then -- a breakpoint's length
    stop = text:find("[,{}/]", stop + 1) or #text + 1
  end
  local member = { head = grammar.trim(text:sub(position, stop - 1)) }
  if text:sub(stop, stop) == "/" then
    local closing = grammar.find_unquoted(text, "[/']", stop + 1)
    if not closing then
      return nil, "a '/' is not closed; write terms as 'cpu/event=0x3c/', and a tracepoint as "
        .. "'sched:sched_switch'"
    end
    member.terms = text:sub(stop + 1, closing - 1)
    stop = text:find("[,{}]", closing) or #text + 1
    member.tail = text:sub(closing + 1, stop - 1)
  end
  member.text = grammar.trim(text:sub(position, stop - 1))
  return member, stop
end

---@param text string
---@param position integer
---@return integer
local function skip_spaces(text, position)
  return text:find("%S", position) or #text + 1
end

---@param text string
---@param position integer of the opening brace
---@param is_probe perfbpf.event.ProbeTest
---@return perfbpf.event.Item? item
---@return integer|string stop
local function read_group(text, position, is_probe)
  local members = {}
  repeat
    local member, stop = read_member(text, skip_spaces(text, position + 1), is_probe)
    if not member then
      return nil, stop
    end
    members[#members + 1] = member
    position = stop --[[@as integer]]
  until text:sub(position, position) ~= ","
  if text:sub(position, position) ~= "}" then
    return nil, position > #text and "a '{' has no '}'" or "groups cannot be nested"
  end
  local stop = text:find("[,{}]", position + 1) or #text + 1
  local tail = text:sub(position + 1, stop - 1):gsub("%s", "")
  if tail ~= "" and not tail:find("^:.") then
    return nil, "only ',' or modifiers such as ':u' may follow a '}'"
  end
  return { members = members, is_group = true, modifiers = tail:sub(2) }, stop
end

---@param text string
---@param position integer
---@param is_probe perfbpf.event.ProbeTest
---@return perfbpf.event.Item? item
---@return integer|string stop
local function read_item(text, position, is_probe)
  local after_name = skip_spaces(text, text:match("^[%w_]*()", position))
  if text:sub(after_name, after_name) == "{" then
    return read_group(text, after_name, is_probe)
  end
  local member, stop = read_member(text, position, is_probe)
  return member and { members = { member } }, stop
end

---@param text string
---@param is_probe perfbpf.event.ProbeTest
---@return perfbpf.event.Item[]? items
---@return string? problem
function grammar.split(text, is_probe)
  local items, position = {}, 0
  repeat
    local item, stop = read_item(text, skip_spaces(text, position + 1), is_probe)
    if not item then
      return nil, stop --[[@as string]]
    end
    for _, member in ipairs(item.members) do
      if member.text == "" then
        return nil, "an event's name is missing"
      end
    end
    items[#items + 1] = item
    position = stop --[[@as integer]]
  until text:sub(position, position) ~= ","
  if position <= #text then
    return nil, ("unexpected '%s' at character %d"):format(text:sub(position, position), position)
  end
  return items
end

return grammar
