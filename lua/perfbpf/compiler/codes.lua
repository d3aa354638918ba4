-- The classes of names and stacks: boxed values that only the script can spell out (bpf/decoders).
local codes = {}

---@type table<string, perfbpf.compiler.Class>
local classes = {}

--- One kind has the very same class in every compilation.
---@param category "name"|"stack"
---@param kind string
---@param words integer
---@param description string
---@return perfbpf.compiler.Class
function codes.class(category, kind, words, description)
  classes[kind] = classes[kind] or {
    description = description, lua_type = category == "name" and "string" or "table",
    code = { category = category, kind = kind, words = words },
  }
  return classes[kind]
end

return codes
