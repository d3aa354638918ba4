-- Works out what is public: the names in `pb`, and every type that can be reached from them.
local api = {}

--- A name in `pb`, or a function of a public class.
---@class reference.Member
---@field name string as a script writes it: "pb.stat", "set:read" or "k.log2"
---@field description string
---@field block reference.Block? nil if it is not a function
---@field types reference.Type[] those that are described with it, and not among the other types

---@class reference.Type
---@field name string without "perfbpf."
---@field block reference.Block
---@field members reference.Member[]
---@field users table<reference.Member|reference.Type, true> what mentions it
---@field makers reference.Member[] the functions that return it
---@field is_placed boolean? whether it is among the `types` of a member

---@class reference.Api
---@field members table<string, reference.Member> by their names in `pb`
---@field types table<string, reference.Type> by their names without "perfbpf."

--- Matches a type's name in an annotation, and captures it without "perfbpf.".
api.TYPE_NAME = "perfbpf%.([%w_.]*%w)"

local DECLARATIONS = "lua/perfbpf/meta/public.lua"

--- `pb` wraps most of its functions in a C closure, whose first upvalue is the Lua function.
---@param fn function
---@return string place "path:line"
local function place_of(fn)
  if debug.getinfo(fn, "S").what == "C" then
    fn = select(2, debug.getupvalue(fn, 1))
  end
  local info = debug.getinfo(fn, "S")
  return info.source:match(".*(lua/perfbpf/.*)") .. ":" .. info.linedefined
end

--- What DECLARATIONS says of each name. Only the values that are not functions are described there.
---@return table<string, { description: string?, class: string? }>
local function read_declarations()
  local declarations, pending = {}, {}
  for line in io.lines(DECLARATIONS) do
    local name, text = line:match("^pb%.([%w_]+) ="), line:match("^%-%-%- (.*)")
    if name then
      declarations[name], pending = pending, {}
    elseif text then
      pending.description = pending.description and pending.description .. " " .. text or text
    else
      pending.class = line:match("^%-%-%-@type " .. api.TYPE_NAME)
    end
  end
  return declarations
end

---@param class reference.Type
---@param prefix string? what a script calls the class's own table; without it only methods are public
---@return reference.Member[]
local function members_of(class, prefix)
  local members, instance = {}, class.name:gsub("(%l)(%u)", "%1_%2"):lower()
  for _, block in ipairs(class.block.functions) do
    if block.is_method or prefix then
      local name = (prefix or instance) .. (block.is_method and ":" or ".") .. block.name
      members[#members + 1] = { name = name, description = block.description, block = block, types = {} }
    end
  end
  return members
end

--- Only a name with a capital after "perfbpf." is public; `perfbpf.event.Spec` is not.
---@param found reference.Annotations
---@param types table<string, reference.Type> gains each public type that is reached
---@param user reference.Member|reference.Type
local function add_types_of(found, types, user)
  local function reach(text, is_result)
    for name in text:gmatch(api.TYPE_NAME) do
      local block = name:find("^%u") and found.types["perfbpf." .. name]
      if block and not types[name] then
        types[name] = { name = name, block = block, users = {}, makers = {} }
        types[name].members = members_of(types[name], name == "Kernel" and "k" or nil)
        add_types_of(found, types, types[name])
      end
      if block then
        types[name].users[user] = true
        if is_result then
          table.insert(types[name].makers, user)
        end
      end
    end
  end
  local block = user.block
  reach(block.type or "")
  for _, entries in ipairs { block.fields, block.parameters, block.results } do
    for _, entry in ipairs(entries) do
      reach(entry.type, entries == block.results)
    end
  end
  for _, member in ipairs(user.members or {}) do
    add_types_of(found, types, member)
  end
end

--- An options table that only one function of `pb` takes is described with that function.
---@param public reference.Api
local function place_options(public)
  for _, member in pairs(public.members) do
    for _, parameter in ipairs(member.block and member.block.parameters or {}) do
      local options = public.types[parameter.type:match("^perfbpf%.(%w+Options)%??$")]
      if options and next(options.users) == member and not next(options.users, member) then
        options.is_placed = true
        table.insert(member.types, options)
      end
    end
  end
end

---@param pb table
---@param found reference.Annotations
---@return reference.Api
function api.collect(pb, found)
  local public, declarations = { members = {}, types = {} }, read_declarations()
  for name, value in pairs(pb) do
    local declared = assert(declarations[name], ("%s lacks pb.%s"):format(DECLARATIONS, name))
    local member = { name = "pb." .. name, description = declared.description, types = {} }
    public.members[name] = member
    if type(value) == "function" then
      member.block = assert(found.functions[place_of(value)], member.name .. " has no annotations")
      member.description = member.block.description
      add_types_of(found, public.types, member)
    elseif declared.class then
      local block = { type = "perfbpf." .. declared.class, fields = {}, parameters = {}, results = {} }
      add_types_of(found, public.types, { block = block })
      member.types[1] = public.types[declared.class]
      member.types[1].is_placed = true
    end
    assert((member.description or "") ~= "", member.name .. " has no description")
  end
  place_options(public)
  return public
end

return api
