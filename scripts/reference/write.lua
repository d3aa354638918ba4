-- write.lua FILE...: prints the reference manual from the annotations in the files. It holds what
-- meta/public.lua lists, each name followed by the classes that it is the first to mention.
local annotations = require "scripts.reference.annotations"
local pb = require "perfbpf"

local PUBLIC = "lua/perfbpf/meta/public.lua"

local found = annotations.read(arg)
local body, contents, mentioned, queue = {}, {}, {}, {}

local function add(format, ...)
  body[#body + 1] = format:format(...)
end

local function sentence(text)
  return (text:gsub("^%l", string.upper):gsub("[^.:]$", "%0."))
end

local function is_public(name)
  return name:find("^perfbpf%.%u") and found.types[name]
end

local function show_type(text)
  local shown = text:gsub("[<>|*%[%]]", "\\%0"):gsub("perfbpf%.([%w_.]*%w)", function(short)
    local name = "perfbpf." .. short
    if not is_public(name) then
      return "table"
    end
    queue[#queue + 1] = not mentioned[name] and name or nil
    mentioned[name] = true
    return ("[%s](#%s)"):format(short, short:lower():gsub("%.", ""))
  end)
  return shown
end

local function add_table(heading, entries)
  if #entries > 0 then
    add("| %s | Type | |\n| --- | --- | --- |", heading)
    for _, entry in ipairs(entries) do
      add("| %s | %s | %s |", entry.name == "" and "" or "`" .. entry.name:gsub("|", "\\|") .. "`",
        show_type(entry.type), sentence(entry.description):gsub("|", "\\|"))
    end
    add("")
  end
end

local function add_results(results)
  local parts = {}
  for index, result in ipairs(results) do
    local is_refusal = index > 1 and (result.name == "message" or result.type:find("^string%?, "))
      or result.type == "string?" and (results[index + 1] or {}).type == "integer?" and index > 1
    local kind, refusals = result.type:gsub(", string%?, integer%?.*", "")
    if not is_refusal then
      local name = result.name ~= "" and (" `%s`"):format(result.name) or ""
      local description = result.description ~= "" and (" (%s)"):format(result.description) or ""
      parts[#parts + 1] = show_type(kind) .. name .. description:gsub("%.%)$", ")")
    end
    if is_refusal or refusals > 0 then
      parts[#parts + 1] = "or a refusal"
      break
    end
  end
  if #parts > 0 then
    add("Returns %s.\n", table.concat(parts, ", "))
  end
end

local function add_function(heading, name, block)
  add("%s`%s%s`\n", heading, name, block.arguments)
  if block.description ~= "" then
    add("%s\n", sentence(block.description))
  end
  add_table("Argument", block.parameters)
  add_results(block.results)
end

local function add_functions(class, owner)
  for _, block in ipairs(class.functions) do
    if block.is_method or owner then
      local prefix = owner or class.name:match("(%u%w*)$"):gsub("(%l)(%u)", "%1_%2"):lower()
      add_function("#### ", prefix .. (block.is_method and ":" or ".") .. block.name, block)
    end
  end
end

local function add_class(class)
  add("### %s\n", class.name:match("^perfbpf%.(.*)"))
  local relation = class.kind == "alias" and "One of: %s." or "Has all that %s has."
  local related = class.type ~= "" and relation:format(show_type(class.type)) or ""
  local text = (sentence(class.description) .. " " .. related):match("^ *(.-) *$")
  if text ~= "" then
    add("%s\n", text)
  end
  add_table(class.kind == "alias" and "" or "Field", class.fields)
  add_functions(class)
end

local function add_name(name, description, class)
  local value = pb[name]
  add("## pb.%s\n", name)
  contents[#contents + 1] = ("[%s](#pb%s)"):format(name, name:lower())
  if type(value) == "function" then
    local is_enclosed = debug.getinfo(value, "S").what == "C"
    local info = debug.getinfo(is_enclosed and select(2, debug.getupvalue(value, 1)) or value, "S")
    local place = info.source:match(".*(lua/perfbpf/.*)") .. ":" .. info.linedefined
    add_function("", "pb." .. name, assert(found.functions[place], place .. " has no annotations"))
  else
    add("%s\n", assert(description, "pb." .. name .. " has no description"))
  end
  if class then
    add_table("Field", found.types[class].fields)
    add_functions(found.types[class], "k")
  end
  while #queue > 0 do
    add_class(found.types[table.remove(queue, 1)])
  end
end

local listed, description, class = {}, nil, nil
for line in io.lines(PUBLIC) do
  local name = line:match("^pb%.([%w_]+) =")
  if name then
    listed[name] = true
    add_name(name, description, class)
  end
  description = not name and (line:match("^%-%-%- (.*)") or description) or nil
  class = line:match("^%-%-%-@type (perfbpf%S+)")
end
for name in pairs(pb) do
  assert(listed[name], ("%s lacks pb.%s"):format(PUBLIC, name))
end

io.write([[
# Reference

`pb` is `require "perfbpf"`. `make reference` writes this page from the annotations that editors
read, so make corrections there.

A *refusal* is `nil, message, errno`: the kernel, or something else outside the script, said no. A
mistake in the call itself raises an error. A `?` marks what may be `nil`.

]], table.concat(contents, " · "), "\n\n", (table.concat(body, "\n"):gsub("\n*$", "\n")))
