-- perf's language of formulas (tools/perf/util/expr.y), as pure functions: text to a tree, and a tree to a
-- value. Where perf would go on with NaN, a value is nil, and comes with the reason.
local formula = {}

--- A node's operands are its items. "name", "constant" and "query" are what `bind` replaces.
---@class perfbpf.metrics.Node
---@field [integer] perfbpf.metrics.Node
---@field op string "number", "name", "constant", "query", "event", "if", or a key of OPERATIONS
---@field value? number of a number
---@field name? string an event's or a metric's, as perf's -e takes it; or a constant's, without its "#"
---@field query? string the function that asks about `name`
---@field spec? perfbpf.event.Spec of an event

local DEEPEST = 200

formula.DIVIDES_BY_ZERO = "the formula divides by zero"
local NOT_A_NUMBER = "the formula gives no number on this machine"

local PRECEDENCE = {
  ["|"] = 1, ["^"] = 2, ["&"] = 3, ["<"] = 4, [">"] = 4, ["+"] = 5, ["-"] = 5,
  ["*"] = 6, ["/"] = 6, ["%"] = 6,
}
local NEGATION = 7
local FUNCTIONS = { d_ratio = true, min = true, max = true }
local QUERIES = { source_count = true, aggr_nr = true, has_event = true, strcmp_cpuid_str = true }

---@param holds boolean
---@return number
local function truth(holds)
  return holds and 1.0 or 0.0
end

---@param value number
---@return number
local function truncate(value)
  return (math.modf(value)) + 0.0
end

--- Each gives nil for a division by zero.
---@type table<string, fun(a: number, b: number): number?>
local OPERATIONS = {
  ["|"] = function(a, b) return truth(a ~= 0 or b ~= 0) end,
  ["^"] = function(a, b) return truth((a ~= 0) ~= (b ~= 0)) end,
  ["&"] = function(a, b) return truth(a ~= 0 and b ~= 0) end,
  ["<"] = function(a, b) return truth(a < b) end,
  [">"] = function(a, b) return truth(a > b) end,
  ["+"] = function(a, b) return a + b end,
  ["-"] = function(a, b) return a - b end,
  ["*"] = function(a, b) return a * b end,
  ["/"] = function(a, b) return b ~= 0 and a / b or nil end,
  ["%"] = function(a, b) return truncate(b) ~= 0 and math.fmod(truncate(a), truncate(b)) or nil end,
  d_ratio = function(a, b) return b ~= 0 and a / b or 0.0 end,
  min = math.min,
  max = math.max,
}

-- One operand with this truth settles the result, even if the other has no value.
local SETTLED_BY = { ["|"] = true, ["&"] = false }

---@param value number
---@return perfbpf.metrics.Node
function formula.number(value)
  return { op = "number", value = value + 0.0 }
end

--- A backslash escapes a "-", a "," or a "=" in a name.
---@param text string
---@param at integer
---@return integer after
local function skip_name(text, at)
  repeat
    at = text:match("^[%w_.:@?]*()", at)
    local escaped = text:match("^\\[-,=]()", at)
    at = escaped or at
  until not escaped
  return at
end

--- The longest match wins, so "4K_aliasing" is a name, and "1e-3" a number.
---@param text string
---@return (string|number)[]
local function tokenize(text)
  local tokens, at = {}, text:find("%S")
  while at do
    local digits_end = text:match("^%d+%.?%d*()", at) or text:match("^%.%d+()", at)
    local number_end = digits_end and (text:match("^e[-+]?%d+()", digits_end) or digits_end) or at
    local after = math.max(number_end, skip_name(text, at), text:match("^#[%w_]+()", at) or at + 1)
    local word = text:sub(at, after - 1)
    tokens[#tokens + 1] = after == number_end and tonumber(word) or word
    at = text:find("%S", after)
  end
  return tokens
end

---@class perfbpf.metrics.Parser
---@field tokens (string|number)[]
---@field at integer
---@field depth integer
---@field problem? string the first; the rest of the text is then skipped
local Parser = {}
Parser.__index = Parser

---@return string|number|nil
function Parser:take()
  self.at = self.at + 1
  return not self.problem and self.tokens[self.at - 1] or nil
end

---@param wanted string
---@param token string|number|nil
---@return perfbpf.metrics.Node placeholder
function Parser:fail(wanted, token)
  self.problem = self.problem
    or ("expected %s, found %s"):format(wanted, token and "'" .. token .. "'" or "the end")
  return formula.number(0)
end

---@param wanted string
function Parser:expect(wanted)
  local token = self:take()
  if token ~= wanted then
    self:fail("'" .. wanted .. "'", token)
  end
end

--- A formula writes "@" for the slashes of an event's name.
---@param token string|number|nil
---@return perfbpf.metrics.Node
function Parser:name(token)
  if type(token) ~= "string" or not token:find("^[%w_]") or token == "if" or token == "else" then
    return self:fail("a number or a name", token)
  end
  return { op = "name", name = (token:gsub("[@\\]", { ["@"] = "/", ["\\"] = "" })) }
end

---@param callee string
---@return perfbpf.metrics.Node
function Parser:call(callee)
  self:expect("(")
  local node
  if QUERIES[callee] then
    node = { op = "query", query = callee, name = self:name(self:take()).name }
  else
    node = { op = callee, self:conditional() }
    self:expect(",")
    node[2] = self:conditional()
  end
  self:expect(")")
  return node
end

---@return perfbpf.metrics.Node
function Parser:operand()
  local token = self:take()
  if type(token) == "number" or token == "NaN" then
    return formula.number(tonumber(token) or (0 / 0))
  elseif token == "-" then
    return { op = "-", formula.number(0), self:binary(NEGATION) }
  elseif token == "(" then
    local inner = self:conditional()
    self:expect(")")
    return inner
  elseif FUNCTIONS[token] or QUERIES[token] then
    return self:call(token --[[@as string]])
  elseif token and token:find("^#.") then
    return { op = "constant", name = token:sub(2) }
  end
  return self:name(token)
end

---@param least integer the lowest precedence of an operator that belongs to it
---@return perfbpf.metrics.Node
function Parser:binary(least)
  self.depth = self.depth + 1
  if self.depth > DEEPEST then
    self.problem = self.problem or ("it nests more than %d deep"):format(DEEPEST)
  end
  local left = self:operand()
  while not self.problem and (PRECEDENCE[self.tokens[self.at]] or 0) >= least do
    local op = self:take() --[[@as string]]
    left = { op = op, left, self:binary(PRECEDENCE[op] + 1) }
  end
  self.depth = self.depth - 1
  return left
end

--- "a if condition else b", whose operands are the condition, a and b.
---@return perfbpf.metrics.Node
function Parser:conditional()
  local chosen = self:binary(1)
  if self.problem or self.tokens[self.at] ~= "if" then
    return chosen
  end
  self:take()
  self.depth = self.depth + 1
  local condition = self:binary(1)
  self:expect("else")
  local node = { op = "if", condition, chosen, self:conditional() }
  self.depth = self.depth - 1
  return node
end

---@param text string
---@return perfbpf.metrics.Node? tree
---@return string? problem
function formula.parse(text)
  local parser = setmetatable({ tokens = tokenize(text), at = 1, depth = 0 }, Parser)
  local tree, rest = parser:conditional(), parser:take()
  if rest then
    parser:fail("an operator", rest)
  end
  return not parser.problem and tree or nil, parser.problem
end

---@param node perfbpf.metrics.Node
---@param count_of fun(event: perfbpf.metrics.Node): number?, string?
---@param known table<perfbpf.metrics.Node, table>
---@return number? value
---@return string? reason
local function compute(node, count_of, known)
  if node.op == "number" then
    return node.value
  elseif node.op == "event" then
    return count_of(node)
  end
  local first, first_reason = formula.evaluate(node[1], count_of, known)
  if node.op == "if" then
    if not first then
      return nil, first_reason
    end
    return formula.evaluate(node[first ~= 0 and 2 or 3], count_of, known)
  end
  local second, second_reason = formula.evaluate(node[2], count_of, known)
  if first and second then
    local value = OPERATIONS[node.op](first, second)
    return value, not value and formula.DIVIDES_BY_ZERO or nil
  end
  local only = first or second
  if only and SETTLED_BY[node.op] == (only ~= 0) then
    return truth(only ~= 0)
  end
  return nil, first_reason or second_reason
end

--- The value of a tree that has been bound.
---@param node perfbpf.metrics.Node
---@param count_of fun(event: perfbpf.metrics.Node): number?, string? gives a float, or why there is none
---@param known? table<perfbpf.metrics.Node, table> for the same counts, as metrics share parts of their trees
---@return number? value
---@return string? reason
function formula.evaluate(node, count_of, known)
  known = known or {}
  if not known[node] then
    local value, reason = compute(node, count_of, known)
    if value and value - value ~= 0 then
      value, reason = nil, NOT_A_NUMBER
    end
    known[node] = { value = value, reason = reason }
  end
  return known[node].value, known[node].reason
end

--- As much of a `perfbpf.Detail` as a metric needs.
---@class perfbpf.metrics.Reading
---@field count integer?
---@field multiplexed boolean?
---@field time_enabled integer?

---@alias perfbpf.metrics.Readings table<string, perfbpf.metrics.Reading>|perfbpf.Details

--- Gives a function for `evaluate`. As in perf, times that are no kernel events are in seconds.
---@param readings perfbpf.metrics.Readings by the events' names
---@param elapsed number? seconds, for `duration_time` where that has no reading
---@return fun(event: perfbpf.metrics.Node): number?, string?
function formula.reader(readings, elapsed)
  return function(event)
    local spec = event.spec --[[@as perfbpf.event.Spec]]
    local reading = readings[spec.name]
    if reading and reading.count then
      return reading.count / (spec.tool and 1e9 or 1)
    elseif spec.tool == "duration_time" and elapsed then
      return elapsed
    end
    return nil, ("the event '%s' never ran"):format(spec.name)
  end
end

--- A tree in which each name, constant and query is what `replace` gives for it, and all that is constant is
--- worked out. `replace` hears nothing of a branch that a constant condition rules out.
---@param node perfbpf.metrics.Node
---@param replace fun(leaf: perfbpf.metrics.Node): perfbpf.metrics.Node?, string?
---@return perfbpf.metrics.Node? tree
---@return string? problem
function formula.bind(node, replace)
  if node.name then
    return replace(node)
  end
  local bound = { op = node.op, value = node.value }
  for index, operand in ipairs(node) do
    local part, problem = formula.bind(operand, replace)
    if not part then
      return nil, problem
    elseif node.op == "if" and index == 1 and part.value then
      return formula.bind(node[part.value ~= 0 and 2 or 3], replace)
    end
    bound[index] = part
  end
  local is_constant = #bound == 2 and bound[1].value and bound[2].value
  local value = is_constant and formula.evaluate(bound, error)
  return value and formula.number(value) or bound
end

--- The events of some trees that have been bound, each once.
---@param ... perfbpf.metrics.Node?
---@return perfbpf.metrics.Node[]
function formula.events(...)
  local events, seen = {}, {}
  local function visit(node)
    if not seen[node] then
      seen[node] = true
      events[#events + 1] = node.op == "event" and node or nil
      for _, operand in ipairs(node) do
        visit(operand)
      end
    end
  end
  visit { ... }
  return events
end

return formula
