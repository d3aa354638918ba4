-- Whether C++ passes a class as it would a struct of C's, or by the address of a copy. clang says which.
-- gcc does not, so it is worked out by the Itanium ABI's rule: "non-trivial for the purposes of calls".
local classes = {}

local BY_REFERENCE, BY_VALUE = 4, 5 -- DW_CC_pass_*
local DEFAULTED_IN_CLASS = 1
local DEEPEST = 32
local IS_CLASS = { struct = true, class = true, union = true }
local IS_REFERENCE = { reference = true, rvalue_reference = true }

--- Whether a method is a constructor that may copy or move. DWARF does not tell default arguments, so for
--- one that has further parameters it is nil.
---@param tree perfbpf.types.DwarfTree
---@param class perfbpf.types.Entry
---@param method perfbpf.types.Entry
---@return boolean?
local function copies(tree, class, method)
  if not class.name or method.name ~= class.name:match("^[^<]*") then
    return false
  end
  local given = {}
  for _, parameter in ipairs((tree:parameters(method))) do
    given[#given + 1] = not parameter.is_artificial and parameter or nil
  end
  local first = given[1] and tree:plain(given[1].type)
  if not (first and IS_REFERENCE[first.tag]) then
    return false
  elseif tree:qualified_name(tree:plain(first.type)) ~= tree:qualified_name(class) then
    return false
  end
  return #given == 1 or nil
end

---@param method perfbpf.types.Entry
---@return boolean
local function is_written_by_hand(method)
  return not (method.is_artificial or method.is_deleted or method.defaulted == DEFAULTED_IN_CLASS)
end

--- A class that declares a move assignment and no constructor has its copy constructor deleted.
---@param tree perfbpf.types.DwarfTree
---@param class perfbpf.types.Entry
---@param method perfbpf.types.Entry
---@return boolean
local function assigns_by_moving(tree, class, method)
  local source = method.name == "operator=" and not method.is_artificial and tree:parameters(method)[2]
  local reference = source and tree:plain(source.type)
  return reference and reference.tag == "rvalue_reference" and tree:plain(reference.type).name == class.name
    or false
end

---@alias perfbpf.types.Passing "value"|"reference"|"unknown"

---@param tree perfbpf.types.DwarfTree
---@param class perfbpf.types.Entry
---@return perfbpf.types.Passing
local function by_methods(tree, class)
  local passing, can_copy, forbids_copies = "value", false, false
  for _, child in ipairs(tree:children(class)) do
    if (child.virtuality or 0) ~= 0 then
      return "reference"
    elseif child.tag == "function" and child.name then
      local is_copier = copies(tree, class, child)
      if (is_copier or child.name:find("^~")) and is_written_by_hand(child) then
        return "reference"
      elseif is_copier == nil then
        passing = "unknown"
      end
      can_copy = can_copy or is_copier and not child.is_deleted or false
      forbids_copies = forbids_copies or is_copier and child.is_deleted
        or assigns_by_moving(tree, class, child)
    end
  end
  return forbids_copies and not can_copy and "reference" or passing
end

---@param types perfbpf.types.DwarfTypes
---@param entry perfbpf.types.Entry
---@param known table<integer, perfbpf.types.Passing>
---@param depth integer
---@return perfbpf.types.Passing
local function passing_of(types, entry, known, depth)
  local tree = types.tree
  if depth > DEEPEST then
    return "unknown"
  elseif entry.tag == "array" then
    return passing_of(types, tree:plain(entry.type), known, depth + 1)
  elseif not IS_CLASS[entry.tag] or entry.convention == BY_VALUE or tree:language(entry) == "C" then
    return "value"
  elseif entry.convention == BY_REFERENCE then
    return "reference"
  elseif known[entry.id] then
    return known[entry.id]
  end
  known[entry.id] = "unknown"
  local class = types:definition(entry)
  local passing = class.is_declaration and "unknown" or by_methods(tree, class)
  for _, child in ipairs(tree:children(class)) do
    local is_part = child.tag == "inheritance" or child.tag == "member" and not child.is_declaration
    if is_part and passing ~= "reference" then
      local of_part = passing_of(types, tree:plain(child.type), known, depth + 1)
      passing = of_part == "value" and passing or of_part
    end
  end
  known[entry.id] = passing
  return passing
end

---@param types perfbpf.types.DwarfTypes
---@param entry perfbpf.types.Entry
---@return perfbpf.types.Passing
function classes.passing(types, entry)
  return passing_of(types, entry, {}, 1)
end

return classes
