-- The state of one compilation, and what every operation and builtin needs from it.
local Causes = require "perfbpf.compiler.causes"
local Graph = require "perfbpf.compiler.graph"
local boxed = require "perfbpf.compiler.boxed"
local paths = require "perfbpf.compiler.front.paths"
local source = require "perfbpf.compiler.source"
local suggest = require "perfbpf.util.suggest"
local undump = require "perfbpf.compiler.front.undump"
local values = require "perfbpf.compiler.values"

--- One inlined call.
---@class perfbpf.compiler.Frame
---@field prototype perfbpf.compiler.Prototype
---@field callee perfbpf.compiler.Value
---@field caller? perfbpf.compiler.Frame
---@field called_at perfbpf.compiler.Site
---@field depth integer
---@field varargs perfbpf.compiler.Value[]
---@field roots table[] the tables and cells that callers may hold
---@field copies integer how many times the callers' unrolled loops repeat it
---@field waiting table<integer, perfbpf.compiler.Path[]> by the operation that they have reached
---@field returns perfbpf.compiler.Outcome[]

---@alias perfbpf.compiler.Outcome { path: perfbpf.compiler.Path, [integer]: perfbpf.compiler.Value }

--- An operation being lowered on one path.
---@class perfbpf.compiler.Step
---@field frame perfbpf.compiler.Frame
---@field pc integer
---@field path perfbpf.compiler.Path
---@field again perfbpf.compiler.Path[] a path that is added to these takes the step from its start
---@field outcomes perfbpf.compiler.Outcome[]
---@field shared table common to all the paths that take this step together

--- A use that tells something of the types of an aggregation or a pb.table. `review` runs once the whole
--- function is known, may refuse it, and gives true if the function must be compiled again.
---@alias perfbpf.compiler.Use { site: perfbpf.compiler.Site, review: fun(lowering: table): boolean? }

---@class perfbpf.compiler.Lowering
---@field graph perfbpf.compiler.Graph
---@field options perfbpf.compiler.Options
---@field context perfbpf.compiler.Context
---@field ctx perfbpf.compiler.Variable the pointer that the kernel passes to the program
---@field builtins table<function, perfbpf.compiler.Builtin>
---@field step perfbpf.compiler.Step
---@field steps integer
---@field inline fun(self, callee: any, arguments: any[], heap: table): perfbpf.compiler.Outcome[]
---@field imported table<any, perfbpf.compiler.Value>
---@field strings perfbpf.compiler.String[]
---@field lengths perfbpf.compiler.Length[]
---@field constants { map: perfbpf.compiler.Map, size: integer, tables: table, [integer]: string }
---@field searched_keys integer of the script's tables, each of which takes instructions
---@field causes perfbpf.compiler.Causes
---@field drop_counters table<perfbpf.compiler.Map, perfbpf.compiler.Map> by ring buffer
---@field absence_hint? string a remedy for one of the ways in which a value may be absent
---@field site_keys table<perfbpf.compiler.SiteKey, true> as in the result
---@field companions function[] as in the result
---@field uses perfbpf.compiler.Use[] none is left of a loop's abandoned attempts
---@field drafts { shapes: table, are_final: boolean } what the reviews have learnt of each pb.table
---@field is_provisional? boolean the code leaves something out until the drafts are final
---@field first_uses table<table, any> for the reviews of this attempt, by the script's object
---@field printer? perfbpf.compiler.Printer
---@field private caches table<any, table>
---@field prologue? fun(lowering: perfbpf.compiler.Lowering) lowered last, but runs first after the filter
---@field needs_event? boolean the refusal would go if the event were known
---@field failures table<perfbpf.compiler.Cause, perfbpf.compiler.Block> where the runs that fail end
local Lowering = {}
Lowering.__index = Lowering

--- Raised to give up the rest of a step, when every run that gets there ends in an error.
Lowering.ABANDONED = {}

local USE_OF_ABSENT = "%s is nil, from an index out of range or a read that failed%s"
--- Tables nested deeper than this do not count as constants, which stops the search of a cyclic one.
local DEEPEST_EXPORT = 32
local kind_of = values.kind

---@param options perfbpf.compiler.Options
---@param site perfbpf.compiler.Site
---@param drafts table
---@return perfbpf.compiler.Lowering
function Lowering.new(options, site, drafts)
  local graph = Graph.new(site)
  return setmetatable({
    graph = graph, options = options, context = options.context, ctx = graph:pointer { op = "context" },
    steps = 0, imported = {}, strings = {}, drop_counters = {}, causes = Causes.new(), failures = {},
    lengths = {}, searched_keys = 0, site_keys = {}, companions = {}, uses = {},
    drafts = drafts, first_uses = {}, caches = {},
    constants = { size = 0, tables = {}, map = { type = "array", name = "constants", max_entries = 1 } },
  }, Lowering)
end

--- A table that lasts as long as this attempt at compiling.
---@param owner any tells it from those of others
---@return table
function Lowering:cache(owner)
  self.caches[owner] = self.caches[owner] or {}
  return self.caches[owner]
end

--- Says that the code is right only at sites for which `key` gives what it gives for this one.
---@param key perfbpf.compiler.SiteKey
function Lowering:depends_on(key)
  self.site_keys[key] = true
end

---@param review fun(lowering: perfbpf.compiler.Lowering): boolean?
function Lowering:add_use(review)
  table.insert(self.uses, { site = self.graph.site, review = review })
end

--- The current line, and then the other lines whose calls led to it.
---@param lowering perfbpf.compiler.Lowering
---@return perfbpf.compiler.Site[]
local function sites_of(lowering)
  local sites, frame = { lowering.graph.site }, lowering.step and lowering.step.frame
  while frame and frame.caller do
    local last, call = sites[#sites], frame.called_at
    if call.line ~= last.line or call.source ~= last.source then
      sites[#sites + 1] = call
    end
    frame = frame.caller
  end
  return sites
end

--- Stops the compilation with a message about the current line.
---@param format string
---@param ... any
---@return any never
function Lowering:refuse(format, ...)
  local sites = sites_of(self)
  local message = source.where(sites[1]) .. ": " .. format:format(...)
  for depth = 2, #sites do
    message = message .. "\n  called from " .. source.where(sites[depth])
  end
  error({ refusal = message }, 0)
end

--- The compiler's view of a value of the script's.
---@param value any
---@return perfbpf.compiler.Value
function Lowering:import(value)
  local lua_type = math.type(value) or type(value)
  if lua_type == "integer" or lua_type == "string" or lua_type == "boolean" then
    return value
  elseif lua_type == "nil" then
    return values.NIL
  elseif lua_type == "float" then
    local whole = math.tointeger(value)
    self:refuse("the kernel has no floats, and %s is one; %s", value,
      whole and "write " .. whole or "scale to integers, as in x * 3 // 2")
  end
  if not self.imported[value] then
    local map, class = self.options.describe_map(value), rawget(debug.getmetatable(value) or {}, "__kernel")
    if class then
      self.imported[value] = { kind = "boxed", class = class, value = value }
    else
      self.imported[value] = { kind = map and "map" or "host", value = value, map = map }
    end
  end
  return self.imported[value]
end

--- The Lua value behind a constant.
---@param value perfbpf.compiler.Value
---@param depth? integer
---@return boolean is_constant
---@return any value
function Lowering:export(value, depth)
  if type(value) ~= "table" then
    return true, value
  elseif value.kind == "host" or value.kind == "map" then
    return true, value.value
  elseif value.kind == "nil" then
    return value.tag == values.NIL.tag, nil
  elseif value.kind ~= "table" or (depth or 0) > DEEPEST_EXPORT then
    return false, nil
  end
  local copy = {}
  for key, field in pairs(self.step.path.heap[value]) do
    local is_constant
    is_constant, copy[key] = self:export(field, (depth or 0) + 1)
    if not is_constant then
      return false, nil
    end
  end
  return true, copy
end

--- Runs some of the script's own code, such as a metamethod, while compiling.
---@param fn function
---@param ... any
---@return any ...
function Lowering:evaluate(fn, ...)
  local results = table.pack(pcall(fn, ...))
  if not results[1] then
    self:refuse("%s", (tostring(results[2]):gsub("^[^\n]-:%d+: ", "")))
  end
  return table.unpack(results, 2, results.n)
end

---@param operand perfbpf.compiler.Input
---@return perfbpf.compiler.Value
function Lowering:read(operand)
  local step = self.step
  local value
  if type(operand) == "number" then
    value = step.path.registers[operand]
  elseif not operand.upvalue then
    return self:import(operand.value)
  elseif step.frame.callee.upvalues then
    value = step.frame.callee.upvalues[operand.upvalue]
  else
    return self:import((select(2, debug.getupvalue(step.frame.callee.value, operand.upvalue))))
  end
  if type(value) == "table" then
    if value.kind == "cell" then
      value = step.path.heap[value][1]
    elseif value.kind == "upvalue" then
      value = self:import((select(2, debug.getupvalue(value.owner, value.index))))
    end
  end
  return paths.resolve(step.path, values.or_nil(value))
end

---@param path perfbpf.compiler.Path
---@param register integer
---@param value perfbpf.compiler.Value
function Lowering.write(path, register, value)
  local held = path.registers[register]
  if type(held) == "table" and held.kind == "cell" then
    paths.set_field(path, held, 1, value)
  else
    path.registers[register] = value
  end
end

--- Forks the path: besides what the operation returns, the step also ends in `block` with these results.
---@param block perfbpf.compiler.Block
---@param ... perfbpf.compiler.Value
---@return perfbpf.compiler.Path
function Lowering:also(block, ...)
  local path = paths.fork(self.step.path, block)
  table.insert(self.step.outcomes, { path = path, ... })
  return path
end

--- Queues a path at an operation of the current function.
---@param path perfbpf.compiler.Path
---@param pc integer
function Lowering:proceed(path, pc)
  local waiting = self.step.frame.waiting
  if not path.block.dead then
    waiting[pc] = waiting[pc] or {}
    table.insert(waiting[pc], path)
  end
end

---@param lowering perfbpf.compiler.Lowering
---@param cause perfbpf.compiler.Cause
---@param status? perfbpf.compiler.Operand
local function count(lowering, cause, status)
  local graph = lowering.graph
  graph.block.rare = true
  local counters = graph:pointer { op = "map_value", map = lowering.causes.map }
  if status then
    graph:emit { op = "store", size = 4, offset = cause.offset + Causes.STATUS_OFFSET, counters, status }
  end
  graph:emit { op = "atomic_add", size = 8, offset = cause.offset, counters, 1 }
end

--- Counts the runs in the current block as having dropped something. They go on.
---@param reason perfbpf.compiler.Map|string the map that refused a write, or else a clause for the note
---@param status? perfbpf.compiler.Operand what the helper returned, which tells why
function Lowering:count_drop(reason, status)
  if not self.graph.block.dead then
    count(self, self.causes:at("dropped", reason, sites_of(self)), status)
  end
end

--- Gives a function that counts the runs in the then current block as having failed to read a string
--- on the line that is current now. They go on.
---@param reason string a clause for the note
---@return fun()
function Lowering:counter_of_unread(reason)
  local sites = sites_of(self)
  return function()
    if not self.graph.block.dead then
      count(self, self.causes:at("unread", reason, sites))
    end
  end
end

--- Ends the runs that reach `block`, and counts them as errors.
---@param block perfbpf.compiler.Block
---@param reason string a clause for the note, such as "the divisor of // is 0"
function Lowering:fail_at(block, reason)
  local graph = self.graph
  local current = graph.block
  if block.dead then
    return
  end
  local cause = self.causes:at("errors", reason, sites_of(self))
  if not self.failures[cause] then
    graph.block = graph:new_block(graph.entry)
    graph.block.weight, self.failures[cause] = 1, graph.block
    count(self, cause)
    graph:exit(self.context.default_result)
  end
  graph.block = block
  graph:jump(self.failures[cause])
  if current ~= block then
    graph.block = current
  end
end

--- Ends every run that gets here, and gives up the step.
---@param reason string as for `fail_at`
function Lowering:abandon(reason)
  self:fail_at(self.graph.block, reason)
  error(Lowering.ABANDONED, 0)
end

--- Ends the runs in which a condition does not hold.
---@param x perfbpf.compiler.Operand
---@param condition string
---@param y perfbpf.compiler.Operand
---@param reason string as for `fail_at`
function Lowering:check(x, condition, y, reason)
  self:fail_at(self.graph:assume(x, condition, y), reason)
  if self.graph.block.dead then
    self:abandon(reason)
  end
end

--- How a message names a value: by its variable, if the current operation has it in one.
---@param value perfbpf.compiler.Value
---@param what string
---@return string
function Lowering:name(value, what)
  local step, names = self.step, {}
  -- The variables of a function that runs on the script's behalf would mean nothing to its author.
  for register = 0, source.attributed(step.frame.callee.value) and -1 or 255 do
    local holds_value = step.path.registers[register] ~= nil and self:read(register) == value
    -- A constant is not named: an unrelated variable may hold an equal one.
    if holds_value and type(value) == "table" then
      local name = undump.local_name(step.frame.prototype, step.pc, register)
      -- Lua's hidden variables have names such as "(for state)".
      if name and name:find("^[%a_]") then
        names[#names + 1] = name
      end
    end
  end
  -- Unrelated variables share a nil, so it is any of them.
  if #names == 1 or names[1] and kind_of(value) ~= "nil" then
    return ("%s ('%s')"):format(what, names[1])
  elseif type(value) == "table" and value.name then
    return ("%s ('%s')"):format(what, value.name)
  end
  return what
end

--- A value that is about to be used, and so may not be nil.
---@param value perfbpf.compiler.Value
---@param what string
---@return perfbpf.compiler.Value
function Lowering:definite(value, what)
  local kind = kind_of(value)
  if value == values.ABSENT then
    self:abandon(USE_OF_ABSENT:format(what, self.absence_hint or ""))
  elseif kind == "nil" and value.tag == values.NIL.tag then
    if value.owner then
      local hint = suggest.hint(value.name, suggest.keys(value.owner))
      if value.owner == _G and self.graph.site.source == "=stdin" then
        hint = hint .. "; at the REPL a local lasts only for the line that declares it, so leave out 'local'"
      end
      self:refuse("%s is nil%s", self:name(value, what), hint)
    end
    self:refuse("%s may be nil; give it a value on every path, or test it with 'if'", self:name(value, what))
  elseif kind == "mixed" then
    local tags = value.tags & ~(1 << values.ABSENT.tag)
    if tags == 1 << values.INTEGER_TAG or tags == 1 << values.BOOLEAN_TAG then
      self:check(value.tag, "~=", values.ABSENT.tag, USE_OF_ABSENT:format(what, self.absence_hint or ""))
      return tags == 1 << values.INTEGER_TAG and value.bits or values.boolean(value.bits)
    end
  elseif kind ~= "nil" then
    if kind == "int" and type(value) == "table" and value.length then
      value.length.is_needed = true
    end
    return value
  end
  self:refuse("%s may be nil%s; test it with 'if' first, or give a default as in (x or 0)",
    self:name(value, what), kind == "mixed" and " or a boolean" or "")
end

---@param value perfbpf.compiler.Value
---@param what string
---@param kind string
---@param expected string
---@return perfbpf.compiler.Value
function Lowering:expect(value, what, kind, expected)
  value = self:definite(values.or_nil(value), what)
  if kind == "int" and boxed.operation(value, "integer") then
    return value.class.integer(self, value)
  elseif kind_of(value) ~= kind then
    self:refuse("%s must be %s, but may be %s here", self:name(value, what), expected,
      values.describe(value))
  end
  return value
end

---@param value perfbpf.compiler.Value
---@param what string
---@return perfbpf.compiler.Operand
function Lowering:integer(value, what)
  return self:expect(value, what, "int", "an integer")
end

--- As `integer`, but a string that C points to stands for its address.
---@param value perfbpf.compiler.Value
---@param what string
---@return perfbpf.compiler.Operand
function Lowering:address(value, what)
  return type(value) == "table" and value.kind == "string" and value.address or self:integer(value, what)
end

---@param value perfbpf.compiler.Value
---@param what string
---@param min integer
---@param max integer
---@return integer
function Lowering:constant(value, what, min, max)
  value = self:integer(value, what)
  if type(value) ~= "number" or value < min or value > max then
    self:refuse("%s must be a constant from %d to %d", what, min, max)
  end
  return value --[[@as integer]]
end

return Lowering
