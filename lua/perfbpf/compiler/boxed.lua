-- Boxed values: a few integers in the kernel, with a class that says what they mean. A pointer, a stack
-- and a name are boxed, and so is an object of the script's whose metatable has `__kernel`.
local Graph = require "perfbpf.compiler.graph"

local boxed = {}

--- What Lua's operations do to the values of one class. One that has no function here is refused.
--- Paths join only where their boxed values have the very same class.
---@class perfbpf.compiler.Class
---@field description string for messages, such as "a stack"
---@field lua_type string what `type` gives
---@field code? perfbpf.compiler.Code for a value that only the script can spell out
---@field zero_is_nil? boolean a value whose one word is 0 is nil, so a null pointer needs no path of its own
---@field copy? fun(lowering: table, value: table, as: perfbpf.Type): perfbpf.compiler.View for a map to store
---@field index? fun(lowering: perfbpf.compiler.Lowering, value: perfbpf.compiler.Boxed, key: any): any
---@field assign? fun(lowering: perfbpf.compiler.Lowering, value: perfbpf.compiler.Boxed, key: any, item: any)
---@field add? fun(lowering: table, value: table, key: any, amount: any) for `k.add`
---@field text? { format: string, parts: any[] } of what `string.format` gave
---@field length? fun(lowering: perfbpf.compiler.Lowering, value: perfbpf.compiler.Boxed): any
---@field integer? fun(lowering: perfbpf.compiler.Lowering, value: perfbpf.compiler.Boxed): any as an integer
---@field assume_equal? fun(lowering: table, value: table, other: any): perfbpf.compiler.Block as Graph:assume

--- How the script turns a value's words back into a name or a stack: see bpf/decoders.
---@class perfbpf.compiler.Code
---@field category "name"|"stack"
---@field kind string such as "errno", or "user_stack"
---@field words integer how many it has

---@class perfbpf.compiler.Boxed
---@field kind "boxed"
---@field class perfbpf.compiler.Class
---@field [integer] perfbpf.compiler.Operand its words
---@field is_present? boolean it is not nil, although its class allows that
---@field value? any the script's object, if it stands for one

---@param class perfbpf.compiler.Class
---@param ... perfbpf.compiler.Operand
---@return perfbpf.compiler.Boxed
function boxed.new(class, ...)
  return { kind = "boxed", class = class, ... }
end

---@param choices perfbpf.compiler.Boxed[]
---@param key any
---@return boolean
local function all_have_flag(choices, key)
  for _, choice in ipairs(choices) do
    if choice[key] ~= true then
      return false
    end
  end
  return true
end

--- Graph:choose for boxed values of one class. It keeps the flags that they all have.
---@param graph perfbpf.compiler.Graph
---@param blocks perfbpf.compiler.Block[]
---@param choices perfbpf.compiler.Boxed[]
---@return perfbpf.compiler.Boxed
function boxed.choose(graph, blocks, choices)
  local chosen = boxed.new(choices[1].class)
  for position = 1, #choices[1] do
    local words = {}
    for index, choice in ipairs(choices) do
      words[index] = choice[position]
    end
    chosen[position] = graph:choose(blocks, words)
  end
  for key in pairs(choices[1]) do
    if all_have_flag(choices, key) then
      chosen[key] = true
    end
  end
  return chosen
end

--- One of the class's fields, if the value is boxed and has it. The type of a struct in a pb.table has
--- `operations` in the same form.
---@param value perfbpf.compiler.Value
---@param name string
---@return any
function boxed.operation(value, name)
  local kind = type(value) == "table" and value.kind
  local class = kind == "boxed" and value.class or kind == "memory" and value.type.operations
  return class and class[name] or nil
end

---@param value perfbpf.compiler.Value
---@return boolean
function boxed.may_be_nil(value)
  return boxed.operation(value, "zero_is_nil") ~= nil and not value.is_present
end

--- Goes on unless the value is a null pointer, and gives the block where it is one.
---@param graph perfbpf.compiler.Graph
---@param value perfbpf.compiler.Value
---@return perfbpf.compiler.Block otherwise
function boxed.assume_present(graph, value)
  if not boxed.may_be_nil(value) then
    return Graph.dead_block()
  end
  local block = graph.block ---@type perfbpf.compiler.Block?
  while block do
    local test = block.branch
    if test and test.yes == block and test.condition == "~=" and test[1] == value[1] and test[2] == 0 then
      return Graph.dead_block()
    end
    block = block.dominator
  end
  return graph:assume(value[1], "~=", 0)
end

return boxed
