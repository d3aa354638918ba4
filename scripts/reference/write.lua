-- write.lua FILE...: prints the reference manual from the annotations in the files. Its parts are the
-- contents, the names in `pb` as groups.lua orders them, the types, and environment.md.
local Page = require "scripts.reference.page"
local annotations = require "scripts.reference.annotations"
local api = require "scripts.reference.api"
local groups = require "scripts.reference.groups"
local pb = require "perfbpf"

local INTRODUCTION = [[
# Reference

<!-- `make reference` writes this page from the annotations in lua/, so make corrections there. -->

`pb` is `require "perfbpf"`.

- A `?` marks an argument or a field that may be left out, or a value that may be `nil`. `A|B` is either
  type, `A[]` is a list, and a field named `[string]` or `[integer]` stands for every key of that type.
- A *refusal* is `nil, message, errno`: the kernel, or something else outside the script, said no. A
  mistake in the call itself raises an error.
- A *fallback* is a substitute for something that is not available, such as a clock for `cycles`. A *note*
  is a sentence that reports a fallback, or a gap in a result. Notes go to [`pb.on_note`](#pbon_note), and
  are kept in the `notes` of the handle or the result. See [errors and notes](errors.md).
- A *target* is what is measured: a command, processes, a thread, a cgroup or CPUs. See
  [targets](targets.md).
- A *held* child has been forked by [`pb.spawn`](#pbspawn), and waits to be started before it calls `exec`.
- A *kernel-side function* is a Lua function that perfbpf compiles to BPF and runs in the kernel.
- A *ring* is a ring buffer through which the kernel delivers records.
]]

local HANDLES, RESULTS = "Types: handles", "Types: results and other objects"
local OPTIONS, UNIONS = "Types: option tables", "Types: unions"
local ENVIRONMENT = "Environment variables"

local function check_groups()
  local is_grouped = {}
  for _, group in ipairs(groups) do
    for _, name in ipairs(group) do
      assert(pb[name], ("scripts/reference/groups.lua lists pb.%s, which does not exist"):format(name))
      assert(not is_grouped[name], ("scripts/reference/groups.lua lists pb.%s twice"):format(name))
      is_grouped[name] = true
    end
  end
  for name in pairs(pb) do
    assert(is_grouped[name], ("pb.%s is in no group: add it to scripts/reference/groups.lua"):format(name))
  end
end

check_groups()
local public = api.collect(pb, annotations.read(arg))
local page = Page.new(public)

---@param class reference.Type
---@param pattern string
---@return boolean # whether its name matches, or that of a class that it inherits from
local function descends_from(class, pattern)
  for parent in class.block.type:gmatch(api.TYPE_NAME) do
    if public.types[parent] and descends_from(public.types[parent], pattern) then
      return true
    end
  end
  return class.name:find(pattern) ~= nil
end

---@param class reference.Type
---@return string title
local function section_of(class)
  if class.block.kind == "alias" then
    return UNIONS
  elseif descends_from(class, "^Handle$") then
    return HANDLES
  end
  return descends_from(class, "Options$") and OPTIONS or RESULTS
end

---@param title string
---@return string[] names sorted
local function types_in(title)
  local names = {}
  for name, class in pairs(public.types) do
    if not class.is_placed and section_of(class) == title then
      names[#names + 1] = name
    end
  end
  table.sort(names)
  return names
end

---@param title string
---@return string
local function section_link(title)
  return ("**[%s](#%s)**"):format(title, Page.anchor(title))
end

local TYPE_SECTIONS = { HANDLES, RESULTS, OPTIONS, UNIONS }

local function add_contents()
  page:add("## Contents\n")
  for _, group in ipairs(groups) do
    page:add("- %s", section_link(group.title))
    for _, name in ipairs(group) do
      local description = public.members[name].description
      local first_sentence = description:match("^(.-%.) ") or description
      page:add("  - %s: %s", page:link("pb." .. name), page:prose(first_sentence))
    end
  end
  for _, title in ipairs(TYPE_SECTIONS) do
    local links = {}
    for index, name in ipairs(types_in(title)) do
      links[index] = page:link(name)
    end
    page:add("- %s\n  - %s", section_link(title), table.concat(links, " · "))
  end
  page:add("- %s\n", section_link(ENVIRONMENT))
end

page:add("%s", INTRODUCTION)
add_contents()
for _, group in ipairs(groups) do
  page:add("## %s\n", group.title)
  for _, name in ipairs(group) do
    page:add_member(public.members[name], 3)
  end
end
for _, title in ipairs(TYPE_SECTIONS) do
  page:add("## %s\n", title)
  for _, name in ipairs(types_in(title)) do
    page:add_type(public.types[name], 3)
  end
end
local environment <close> = assert(io.open("scripts/reference/environment.md"))
page:add("## %s\n\n%s", ENVIRONMENT, page:linked(environment:read("a")))
io.write(table.concat(page.lines, "\n"))
