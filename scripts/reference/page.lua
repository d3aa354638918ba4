-- Writes members and types as Markdown, with a link wherever one of them is mentioned.
local api = require "scripts.reference.api"

---@class reference.Page
---@field lines string[]
---@field types table<string, reference.Type>
---@field anchors table<string, string> by the name of each member and type
local Page = {}
Page.__index = Page

--- The word after a method keeps the anchor of `map:info()` apart from that of MapInfo.
---@param member reference.Member
---@return string
local function heading_of(member)
  if member.name:find("^pb%.") then
    return member.name
  end
  return ("`%s%s`%s"):format(member.name, member.block.arguments, member.block.is_method and " method" or "")
end

---@param heading string
---@return string anchor as GitHub makes it
function Page.anchor(heading)
  return (heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-"))
end

---@param public reference.Api
---@return reference.Page
function Page.new(public)
  local anchors = {}
  for _, member in pairs(public.members) do
    anchors[member.name] = Page.anchor(heading_of(member))
  end
  for name, class in pairs(public.types) do
    anchors[name] = Page.anchor(name)
    for _, member in ipairs(class.members) do
      anchors[member.name] = Page.anchor(heading_of(member))
    end
  end
  return setmetatable({ lines = {}, types = public.types, anchors = anchors }, Page)
end

---@param format string
---@param ... any
function Page:add(format, ...)
  table.insert(self.lines, format:format(...))
end

---@param name string a member's or a type's
---@return string
function Page:link(name)
  return ("[%s](#%s)"):format(name, self.anchors[name])
end

--- Links each `pb.stat`, `set:read()`, `Reader` and docs/sampling.md in a description.
---@param text string
---@return string
function Page:linked(text)
  return (text:gsub("`[^`]*`", function(code)
    local anchor = self.anchors[code:match("^`([%w_.:]+)%(?%)?`$")]
    return anchor and ("[%s](#%s)"):format(code, anchor)
  end):gsub("docs/([%w-]+%.md)", "[%1](%1)"))
end

---@param description string
---@return string sentences with a capital, a full stop and links
function Page:prose(description)
  return self:linked((description:gsub("^%l", string.upper):gsub("[^.:]$", "%0.")))
end

---@param annotation string
---@return string text in which a private type is only a "table"
function Page:type(annotation)
  return (annotation:gsub("[<>|*%[%]]", "\\%0"):gsub(api.TYPE_NAME, function(name)
    return self.types[name] and self:link(name) or "table"
  end))
end

---@param heading string of the first column
---@param entries reference.Entry[]
function Page:add_table(heading, entries)
  if #entries == 0 then
    return
  end
  self:add("| %s | Type | Description |\n| --- | --- | --- |", heading)
  for _, entry in ipairs(entries) do
    self:add("| `%s` | %s | %s |", entry.name:gsub("|", "\\|"), self:type(entry.type),
      (self:prose(entry.description):gsub("|", "\\|")))
  end
  self:add("")
end

--- A refusal's message and errno are annotated as further results, either apart or on one line.
---@param results reference.Entry[]
---@param index integer
---@return boolean
local function starts_refusal(results, index)
  local result, following = results[index], results[index + 1] or {}
  return index > 1 and (result.name == "message" or result.type:find("^string%?, ") ~= nil
    or result.type == "string?" and following.type == "integer?")
end

---@param results reference.Entry[]
function Page:add_results(results)
  local parts = {}
  for index, result in ipairs(results) do
    if starts_refusal(results, index) then
      parts[#parts + 1] = "or a refusal"
      break
    end
    local annotation, refusals = result.type:gsub(", string%?, integer%?.*", "")
    local part = self:type(annotation)
    if result.name ~= "" then
      part = ("%s `%s`"):format(part, result.name)
    end
    if result.description ~= "" then
      part = ("%s (%s)"):format(part, self:linked((result.description:gsub("%.$", ""))))
    end
    parts[#parts + 1] = part
    if refusals > 0 then
      parts[#parts + 1] = "or a refusal"
      break
    end
  end
  if #parts > 0 then
    self:add("Returns %s.\n", table.concat(parts, ", "))
  end
end

---@param member reference.Member
---@param depth integer of its heading
function Page:add_member(member, depth)
  local block, heading = member.block, heading_of(member)
  self:add("%s %s\n", ("#"):rep(depth), heading)
  if block and heading == member.name then
    self:add("`%s%s`\n", member.name, block.arguments)
  end
  if member.description ~= "" then
    self:add("%s\n", self:prose(member.description))
  end
  if block then
    self:add_table("Argument", block.parameters)
    self:add_results(block.results)
  end
  for _, class in ipairs(member.types) do
    self:add_type(class, depth + 1)
  end
end

---@param block reference.Block an alias
function Page:add_choices(block)
  if #block.fields == 0 then
    self:add("One of: %s.\n", self:type(block.type))
    return
  end
  self:add("One of:\n")
  if block.type ~= "" then
    self:add("- %s", self:type(block.type))
  end
  for _, choice in ipairs(block.fields) do
    self:add("- %s%s", self:type(choice.type), (self:prose(choice.description):gsub("^.", ": %0")))
  end
  self:add("")
end

---@param class reference.Type
function Page:add_makers(class)
  local links, is_listed = {}, {}
  for _, maker in ipairs(class.makers) do
    local is_chained = maker.block.results[1].name == "self"
    if not (is_listed[maker] or is_chained) then
      links[#links + 1], is_listed[maker] = self:link(maker.name), true
    end
  end
  table.sort(links)
  if #links > 0 then
    self:add("Returned by %s.\n", table.concat(links, ", "))
  end
end

---@param class reference.Type
---@param depth integer of its heading
function Page:add_type(class, depth)
  local block = class.block
  self:add("%s %s\n", ("#"):rep(depth), class.name)
  if block.description ~= "" then
    self:add("%s\n", self:prose(block.description))
  end
  self:add_makers(class)
  if block.kind == "alias" then
    self:add_choices(block)
    return
  end
  if block.type ~= "" then
    self:add("Also has all that is listed under %s.\n", (self:type(block.type):gsub("%), %[", ") and [")))
  end
  self:add_table("Field", block.fields)
  for _, member in ipairs(class.members) do
    self:add_member(member, depth + 1)
  end
end

return Page
